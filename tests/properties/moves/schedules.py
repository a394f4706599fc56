"""Generates schedules for a `Train`. The trait with a `+` in it names its targets, in order."""

import random

from tests.properties.schedules import Schedule, pick

FLEETS = {
    # Regions of Vertex AI, with one bucket.
    "us+europe": 58,
    "us+europe+asia": 14,
    # Batch stores in Blob Storage, and `unseen` is Batch with a share that Airflow cannot read.
    "batch+us": 7,
    "us+batch": 4,
    "unseen+us": 9,
    "us+unseen+europe": 7,
    "kubernetes+us": 1,
}
TRAITS = {
    "deferred": 0.4,
    # A triggerer reaches storage, and no service.
    "walled": 0.1,
    # Vertex AI restarts a preempted job. Batch and Kubernetes always do.
    "spot": 0.6,
    # With no capacity, Vertex AI fails a job and does not keep it queued.
    "refusing": 0.3,
    # A new job stays out of Vertex AI's lists for longer than we allow for.
    "lagging": 0.2,
    # The task's own storage is the bucket of its regions, and not a folder.
    "bucket": 0.15,
    "budget": 0.45,
    "deadline": 0.2,
}


def generate(seed):
    dice = random.Random(seed)
    (fleet,) = dice.choices(list(FLEETS), list(FLEETS.values()))
    traits = (fleet, *(name for name, odds in TRAITS.items() if dice.random() < odds))
    steps = pick(dice, {"": 4, "full 0": 4, "quota 0": 1, "dark 300": 0.5, "full 0, full 1": 0.5})
    for number in range(dice.choice([1, 1, 2, 2, 2, 3])):
        steps += _begin(dice) if number else ["retry"]
        steps += _trouble(dice) + _move(dice, 0) + _mishap(dice, 0)
        if number and dice.random() < 0.5:
            steps += _move(dice, 1) + _mishap(dice, 1)
    if dice.random() < 0.25:
        steps.append("vanish")
    return Schedule(traits, tuple(steps))


def _begin(dice):
    relist = f"relist {dice.randint(0, 2)} {dice.choice([1, 2, 3, 3])}"
    change = pick(dice, {"": 6, relist: 3, "change": 1})
    return change + pick(dice, {"retry": 5, "double": 3, "clear, retry": 2, "rerun, retry": 0.5})


def _trouble(dice):
    """Give the job a reason to move."""
    train = f"begin 0, wait {dice.choice([10, 100, 400, 700])}"
    dark, notice = f"dark {dice.choice([100, 400, 400, 9000])}", dice.randint(0, 1)
    ways = {
        "": 3,
        f"{train}, starve {notice}": 4,
        f"{train}, starve {notice}, begin 0, wait {dice.choice([700, 2500])}": 2,
        f"poll 0, crash 0, wait 700, starve {notice}, retry, begin 0, wait 2500": 0.7,
        f"{train}, {dark}, polls 0 4": 1.5,
        f"{train}, preempt {notice}": 1,
        f"{train}, {dark}, {dice.choice(['wait 0', 'succeed', 'fail', f'starve {notice}'])}": 3,
        f"poll 0, {dark}, polls 0 {dice.randint(2, 4)}, room {dice.randint(0, 1)}": 3,
        f"submit 0, step 0 {dice.randint(0, 1)}, {dark}": 1.5,
        f"submit 0, step 0 {dice.randint(0, 1)}, lose 0": 1,
        f"poll 0, away {dice.randint(0, 1)} {dice.choice([100, 400])}": 1.5,
        f"{train}, {dice.choice(['succeed', 'fail'])}": 1.5,
    }
    return pick(dice, ways)


def _move(dice, worker):
    race = ", ".join(f"step {dice.randint(0, 1)} {dice.randint(1, 16)}" for _ in range(8))
    ways = {
        f"writes {worker} {dice.randint(1, 10)}": 5,
        f"writes {worker} {dice.randint(0, 9)}, reach {worker}": 2,
        f"submit {worker}": 1.5,
        f"step {worker} {dice.randint(1, 120)}": 3,
        f"polls {worker} {dice.randint(1, 5)}": 2,
        f"train {worker} {dice.randint(10, 120)}": 1,
        race: 1.5,
    }
    return pick(dice, ways)


def _mishap(dice, worker):
    ways = {
        "": 5,
        f"crash {worker}": 5,
        f"lose {worker}, poll {worker}": 2,
        f"terminate {worker}, step {worker} {dice.randint(2, 30)}": 2,
        f"dark 400, polls {worker} 3": 1,
    }
    return pick(dice, ways)
