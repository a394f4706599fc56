"""Replays traces of spot capacity through `Train`'s own choice of a target.

A job of 48 h is due in 60 h. Each start takes 12 paid minutes, a checkpoint is stored every 10
minutes, and on-demand costs three times spot. The choice never sees a trace. It takes 5 unpaid
minutes to find a zone empty, and a job that waits there is tried again until `try_for` has passed.
"""

import argparse
import json
import random
import statistics
import sys
from bisect import bisect_right
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path

from airflow_mltrain.lifecycle.failover.placement import Go, Offer, Rest, Terms, choose
from airflow_mltrain.lifecycle.failover.turns import Outcome, Standing, Turn
from airflow_mltrain.model.errors import Reason
from airflow_mltrain.model.spec import TargetName
from airflow_mltrain.model.status import Failure
from benchmarks.table import Row, markdown

WORK, DUE = 48 * 3600, 60 * 3600
START, CHECKPOINT_EVERY, TO_FIND_EMPTY = 720, 600, 300
SPOT, ON_DEMAND = 1.0, 3.0
STARTS, ZONES, SEED = 300, 3, 0
TRACES_OF_THE_TARGET = "aws-02-15-2023"

_SURE = Offer("on-demand", per_hour=ON_DEMAND)
_EMPTY, _TAKEN = Failure(Reason.NO_CAPACITY, ""), Failure(Reason.PREEMPTED, "")


@dataclass(frozen=True)
class Zone:
    name: str
    changes: list[float]
    """When it gains capacity, loses it, gains it, and so on."""
    length: float

    @classmethod
    def of(cls, name, ticks, gap):
        has = [False, *(count > 0 for count in ticks)]
        changes = [at * gap for at in range(len(ticks)) if has[at] != has[at + 1]]
        return cls(name, changes, len(ticks) * gap)

    def has_room(self, at):
        return bisect_right(self.changes, at) % 2 == 1

    def next_change(self, after):
        index = bisect_right(self.changes, after)
        return self.changes[index] if index < len(self.changes) else inf


@dataclass(frozen=True)
class Run:
    seconds: float
    cost: float
    """As a share of one undisturbed job on demand."""
    starts: int


def replay(zones, began, has_sure_target):
    offers = (*(Offer(zone.name, per_hour=SPOT) for zone in zones), *[_SURE] * has_sure_target)
    terms = Terms(offers=offers, finish_within=DUE, expected_runtime=WORK)
    by_name = {zone.name: zone for zone in zones}
    standing, now, cost = Standing(began=began, waiting_since=began), began, 0.0
    while standing.saved < WORK:
        choice = choose(terms, standing, now)
        if isinstance(choice, Rest):
            now = choice.until
            continue
        if not isinstance(choice, Go):
            return Run(inf, cost, standing.history.attempts)
        outcome, paid = _turn(by_name.get(choice.offer.id), choice, terms, standing, now)
        turn = Turn(
            number=0,
            generation="0",
            began=now,
            target_id=choice.offer.id,
            target=TargetName(offers.index(choice.offer), ""),
            standing=standing,
        )
        standing, now = turn.standing_after(outcome), outcome.ended
        cost += choice.offer.per_hour * paid / (ON_DEMAND * (START + WORK))
    return Run(now - began, cost, standing.history.attempts)


def _turn(zone, go, terms, standing, now):
    """Play the service and the trainer. Give what the record gets, and the seconds paid for."""
    gives_way = min(now + (go.try_for or terms.queue_limit), go.leave_at or inf)
    while zone and not zone.has_room(now):
        now += TO_FIND_EMPTY
        if now >= gives_way:
            return Outcome(ended=now, sequel="move", failure=_EMPTY), 0.0
    history = replace(standing.history, attempts=standing.history.attempts + 1)
    needed, held = START + WORK - standing.saved, zone.next_change(now) - now if zone else inf
    if needed <= held:
        return Outcome(ended=now + needed, sequel="stop", history=history, saved=WORK), needed
    saved = standing.saved + max(0.0, held - START) // CHECKPOINT_EVERY * CHECKPOINT_EVERY
    ending = Outcome(ended=now + held, sequel="stay", failure=_TAKEN, history=history, saved=saved)
    return ending, held


def measure(zones, starts=STARTS, seed=SEED):
    """Give the runs with three zones and a sure target, and those that wait in the first zone."""
    dice, moving, waiting = random.Random(seed), [], []
    for _ in range(starts):
        drawn = dice.sample(zones, min(ZONES, len(zones)))
        began = dice.uniform(0, min(zone.length for zone in drawn) - DUE)
        moving.append(replay(drawn, began, has_sure_target=True))
        waiting.append(replay(drawn[:1], began, has_sure_target=False))
    return moving, waiting


def rows(folder=None, seed=SEED):
    moving, waiting = measure(read_zones(folder) if folder else made_up_zones(), seed=seed)
    on_time = [run for run in waiting if run.seconds <= DUE]

    def late(runs):
        return 100 * sum(run.seconds > DUE for run in runs) / len(runs)

    def cost(runs):
        return 100 * statistics.mean(run.cost for run in runs) if runs else None

    def starts(runs):
        return statistics.mean(run.starts for run in runs) if runs else None

    beside, of_those = "waiting in one zone", "waiting in one zone, of those on time"
    target = ("at most 45%", 45) if folder and folder.name == TRACES_OF_THE_TARGET else ()
    return [
        Row("Spot: runs that are late", "%", late(moving), late(waiting), beside, "none", 0),
        Row("Spot: mean cost, of on-demand", "%", cost(moving), cost(on_time), of_those, *target),
        Row("Spot: mean starts of a run", "", starts(moving), starts(on_time), of_those),
        Row("Spot: longest run", "h", max(run.seconds for run in moving) / 3600),
    ]


def made_up_zones():
    """Nine zones over 45 days, from seldom free to mostly free, in spells of minutes to days."""
    dice, zones = random.Random(SEED), []
    for number in range(9):
        share, ticks = 0.15 + 0.09 * number, []
        while len(ticks) < 20_000:
            ticks += [1] * round(dice.lognormvariate(3, 1.5) * share)
            ticks += [0] * round(dice.lognormvariate(3, 1.5) * (1 - share))
        zones.append(Zone.of(f"zone-{number}", ticks[:20_000], 195))
    return zones


def read_zones(folder):
    """Each JSON file is a zone: `metadata.gap_seconds`, and in `data` the nodes at each tick."""
    zones = []
    for file in sorted(folder.glob("*.json")):
        try:
            trace = json.loads(file.read_bytes())
            zones.append(Zone.of(file.stem, trace["data"], trace["metadata"]["gap_seconds"]))
        except (ValueError, LookupError, TypeError) as error:
            sys.exit(f"{file} is not a trace, with metadata.gap_seconds and data: {error!r}")
        if zones[-1].length <= DUE:
            sys.exit(f"{file} covers less than the {DUE // 3600} h that a run may take.")
    return zones or sys.exit(f"{folder} holds no *.json file. Name the folder with the zones.")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.spot", description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="default: seeded traces of its own")
    parser.add_argument("--seed", type=int, default=SEED, help="for the zones and the starts")
    options = parser.parse_args()
    found = rows(options.folder, options.seed)
    print(f"{STARTS} starts, on {options.folder or 'made-up traces'}.\n\n{markdown(found)}")
    sys.exit(any(row.is_met is False for row in found))


if __name__ == "__main__":
    main()
