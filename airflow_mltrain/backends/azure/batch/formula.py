"""The autoscale formula: the one place where a named pool's end is enforced without us."""

from collections.abc import Iterable
from typing import Self

from msgspec import UNSET, Struct, UnsetType

from airflow_mltrain.model import clock
from airflow_mltrain.model.formats import Format, Json

from .labels import LeaseLabel, UnreadableLabel, decode
from .resources import Pool

INTERVAL = "PT5M"
"""The shortest that Batch allows."""

MOST_REPLACEMENTS = 3

_MARK = "// mltrain "
# Samples arrive a minute late, so for this long our own count is the better one.
_TRUST_OUR_COUNT = 150
_RECENT = "TimeInterval_Minute * 3"

Floors = tuple[tuple[int, int], ...]
"""Until when to keep how many nodes. The times rise and the counts fall."""


def floors_of(leases: Iterable[LeaseLabel]) -> Floors:
    """Leave out each lease that another outlasts with as many nodes, so the formula stays short."""
    kept: list[tuple[int, int]] = []
    for until, nodes in sorted(((int(each.expires), each.floor) for each in leases), reverse=True):
        if not kept or nodes > kept[-1][1]:
            kept.append((until, nodes))
    return tuple(reversed(kept))


class Repairs(Struct, frozen=True):
    """The broken nodes that have been removed since the newest lease began."""

    since: float
    count: int = 0
    latest: float = 0.0
    """When the last of them broke."""

    @property
    def unreplaced(self) -> int:
        """The pool stays so many nodes short of what it would have."""
        return max(0, self.count - MOST_REPLACEMENTS)


class Formula(Format, frozen=True, kw_only=True):
    """Its first line is a comment that holds these fields, so that it can be read back."""

    written: int
    nodes: int
    """How many were wanted then."""
    floors: Floors = ()
    width: int = 1
    """The most nodes that one task takes."""
    meter: float = 0.0
    """The pool's node seconds until then."""
    per_node: float | UnsetType = UNSET
    """How many tasks went on a node, if some take several slots. A formula can only count tasks."""
    repairs: Repairs | UnsetType = UNSET
    """Like `per_node` it is left out if unused, since the first release refuses what it lacks."""

    @classmethod
    def of(cls, pool: Pool) -> Self | None:
        first_line = pool.json.get("autoScaleFormula", "").partition("\n")[0]
        if not (pool.autoscales and first_line.startswith(_MARK)):
            return None
        return decode(f"formula of the pool {pool.id}", first_line.removeprefix(_MARK), cls)

    @property
    def expires(self) -> float:
        return self.floors[-1][0] if self.floors else 0

    def floor_until(self, moment: float) -> int:
        return max((nodes for until, nodes in self.floors if until >= moment), default=0)

    def covers(self, lease: LeaseLabel) -> bool:
        return any(until >= lease.expires and nodes >= lease.floor for until, nodes in self.floors)

    def to_request(self, settings: Json) -> Json:
        # Naming the interval restarts it, so that no tick falls in the time of our own count.
        return {"autoScaleFormula": self._text(settings), "autoScaleEvaluationInterval": INTERVAL}

    def _text(self, settings: Json) -> str:
        target = "$TargetLowPriorityNodes" if settings["spot"] else "$TargetDedicatedNodes"
        floor = "".join(f"{_before(until)} ? {nodes} : (" for until, nodes in self.floors)
        sampled = _sampled(self.per_node or settings["slots_per_node"], self.width)
        short = self.repairs.unreplaced if self.repairs else 0
        statements = [
            f"$sampled = $PendingTasks.GetSamplePercent({_RECENT}) < 30 ? {target} : {sampled}",
            f"$least = {floor}0{')' * len(self.floors)}",
            f"$full = min(max($sampled, $least), {settings['max_nodes']})",
            f"$needed = max($full - {short}, min($full, {self.width}))",
            f"$wanted = {_before(self.written + _TRUST_OUR_COUNT)} ? {self.nodes} : $needed",
            f"{target} = {_before(self.expires or self.written - 86400)} ? $wanted : 0",
            "$NodeDeallocationOption = taskcompletion",
        ]
        return f"{_MARK}{self.to_text()}\n" + "".join(f"{each};\n" for each in statements)


def is_ours_to_size(pool: Pool) -> bool:
    """Once a later release has written its label or its formula, that release sizes it."""
    try:
        Formula.of(pool)
        return (
            bool(pool.label and (pool.autoscales or pool.is_a_runs_own)) and pool.state == "active"
        )
    except UnreadableLabel:
        return False


def meter(pool: Pool, now: float) -> float:
    """The node seconds of a pool of ours so far, from the sizes that it has had.

    Batch keeps no such count. Changes between two formulas show only as the last of them.
    """
    last = Formula.of(pool) or Formula(written=int(pool.created), nodes=pool.target)
    # A node that it waits for does not bill, nor did one whose resize failed or was stopped.
    is_steady, is_short = pool.allocation == "steady", pool.nodes < min(pool.target, last.nodes)
    if not (is_steady or is_short) or last.nodes == pool.nodes:
        return last.meter + last.nodes * (now - last.written)
    changed = max(last.written, pool.allocation_since)
    fell_short = pool.resize_errors or (is_steady and is_short)
    before = min(last.nodes, pool.nodes) if fell_short else last.nodes
    return last.meter + before * (changed - last.written) + pool.nodes * (now - changed)


def _sampled(per_node: float, width: int) -> str:
    pending, queued, running = (
        f"max(${name}Tasks.GetSample({_RECENT}))" for name in ("Pending", "Active", "Running")
    )
    if width == 1:
        return f"{pending} / {per_node} + 0.999"  # Batch rounds down.
    # This gives a task all its nodes whether Batch counts it once or once for each.
    return f"max({pending}, {running} * {width}, {queued} > 0 ? {width} : 0)"


def _before(moment: float) -> str:
    return f'time() < time("{clock.to_iso(moment)}")'
