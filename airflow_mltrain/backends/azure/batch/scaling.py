"""Sizes a pool of ours to its work at once, and not at the next five-minute tick."""

from collections.abc import Sequence
from math import ceil

from msgspec.structs import replace

from airflow_mltrain.model import clock
from airflow_mltrain.model.status import Pending

from .formula import Floors, Formula, floors_of, meter
from .labels import LeaseLabel, UnreadableLabel
from .resources import BatchJob, Node, Pool, Task
from .view import PoolView

LINGER = 60.0
"""Seconds to keep an idle node for the next task. A new one takes longer than that to start."""

_LONGEST_SHRINK = 180.0
_SAME_END = 120.0
_NOT_NOW = (
    *("TooManyEnableAutoScaleRequests", "OperationInvalidForCurrentState", "ConditionNotMet"),
    *("PoolBeingResized", "PoolBeingDeleted", "PoolNotFound"),
)


def nodes_for(tasks: Sequence[Task], slots: int) -> int:
    return ceil(sum(task.slots * task.nodes for task in tasks) / slots)


def worth_keeping(nodes: Sequence[Node], idle_after: float) -> int:
    return sum(
        node.state == "running" or (node.state == "idle" and node.since > idle_after)
        for node in nodes
    )


def is_ours_to_size(pool: Pool) -> bool:
    """Once a later release has written its label or its formula, that release sizes it."""
    try:
        Formula.of(pool)
        return bool(pool.label and pool.autoscales and pool.state == "active")
    except UnreadableLabel:
        return False


def floors_for(view: PoolView, last: Formula | None) -> Floors:
    """A lease whose label cannot be read keeps what the last formula kept for it."""

    def terms(lease: BatchJob) -> LeaseLabel:
        if lease.is_readable or last is None:
            return lease.terms
        # Batch's end for the job is a little after the one in its label.
        return replace(lease.terms, floor=last.floor_until(lease.terms.expires - _SAME_END))

    return floors_of(map(terms, view.leases))


def fit(view: PoolView, linger: float = LINGER) -> Pending | None:
    """Give None if the pool's formula is as its leases and tasks need it. Else, work toward that.

    Having written a formula it is pending too: another run may have come meanwhile.
    """
    pool = view.pool
    if not (pool and is_ours_to_size(pool) and pool.label):
        return None
    wanted = _wanted(view, pool, pool.label.settings["max_nodes"], linger)
    if _is_in_force(wanted, view, pool):
        return None
    if pool.allocation != "steady":
        if _is_in_the_way(pool, wanted):
            path = f"{pool.path}/stopresize"
            view.client.change(f"stop resizing {pool.id!r}", "POST", path, unless=_NOT_NOW)
        return Pending("Waiting for Batch to finish resizing the pool.")
    refusal = view.client.change(
        f"resize the pool {pool.id!r}",
        "POST",
        f"{pool.path}/enableautoscale",
        wanted.to_request(pool.label.settings),
        unless=_NOT_NOW,
        etag=pool.json["eTag"],
    )
    if refusal == "TooManyEnableAutoScaleRequests":
        return Pending("Batch lets a pool be resized once in 30 seconds.", after=2)
    return Pending(after=1 if refusal else 0)


def _wanted(view: PoolView, pool: Pool, most: int, linger: float) -> Formula:
    now = clock.now()
    tasks = [task for _, task in view.tasks]
    last = Formula.of(pool)
    floors = floors_for(view, last)
    nodes = max([nodes_for(tasks, pool.slots), *(count for until, count in floors if until > now)])
    if floors and nodes < pool.target:
        nodes = max(nodes, min(pool.target, worth_keeping(view.nodes, now - linger)))
    return Formula(
        written=int(now),
        nodes=min(nodes, most) if floors and floors[-1][0] > now else 0,
        floors=floors,
        width=max((task.nodes for task in tasks), default=last.width if last else 1),
        meter=round(meter(pool, int(now)), 1),
    )


def _is_in_force(wanted: Formula, view: PoolView, pool: Pool) -> bool:
    last = Formula.of(pool)
    if not last or (last.floors, last.width, last.nodes) != (
        wanted.floors,
        wanted.width,
        wanted.nodes,
    ):
        return False
    # Batch keeps the error of a resize long after its cause is gone, so new work gets a new try.
    newest = max((each.created for pair in view.tasks for each in pair), default=0.0)
    newest = max([newest, *(job.created for job in view.leases)])
    deserves_a_try = (
        pool.nodes < pool.target and max(pool.allocation_since, last.written + 1) < newest
    )
    return pool.target == wanted.nodes and not (deserves_a_try and pool.allocation == "steady")


def _is_in_the_way(pool: Pool, wanted: Formula) -> bool:
    """Batch takes no formula while it resizes, and a resize can last a quarter of an hour."""
    if pool.allocation != "resizing":
        return False
    if pool.nodes < pool.target:
        return wanted.nodes < pool.target
    return clock.now() - pool.allocation_since > _LONGEST_SHRINK
