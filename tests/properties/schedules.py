"""A schedule is one line of text: `"launcher | retry, reach 0, step 0 1, crash 0"`.

Before the bar are the traits of the task and its service. After it, each step names a method of
`Simulation` and its numbers. Any step may be left out, so a failing schedule can be shrunk.
"""

import random
from dataclasses import dataclass, replace

TRAITS = {
    "launcher": 0.4,
    "deferred": 0.3,
    # The trainer catches SIGTERM and exits with 0.
    "polite": 0.5,
    # Vertex AI, or Kubernetes with the launcher, restarts a preempted job. Batch always does.
    "restarts": 0.3,
    # On Batch, the task has the name of a pool, and so takes its own lease.
    "named": 0.4,
    # On Vertex AI, a new job stays out of lists for a while.
    "lagging": 0.4,
}


@dataclass(frozen=True)
class Schedule:
    traits: tuple[str, ...]
    steps: tuple[str, ...]

    @classmethod
    def parse(cls, text):
        traits, steps = text.split("|")
        return cls(tuple(traits.split()), tuple(filter(None, map(str.strip, steps.split(",")))))

    def __str__(self):
        return f"{' '.join(self.traits)} | {', '.join(self.steps)}".strip()

    def shrunk(self, fails):
        """Leave out whatever the failure does not need."""
        schedule = self
        for part in ("steps", "traits"):
            for index in reversed(range(len(getattr(schedule, part)))):
                items = getattr(schedule, part)
                shorter = replace(schedule, **{part: items[:index] + items[index + 1 :]})
                schedule = shorter if fails(shorter) else schedule
        return schedule


def generate(seed):
    dice = random.Random(seed)
    traits = tuple(name for name, odds in TRAITS.items() if dice.random() < odds)
    steps = []
    for number in range(dice.randint(2, 4)):
        steps += _begin(dice) if number else ["retry"]
        steps += _move(dice, 0) + _mishap(dice, 0) + _event(dice)
        if number and dice.random() < 0.6:
            older = dice.randint(1, 2)
            steps += _move(dice, older) + _mishap(dice, older) + _event(dice)
    if dice.random() < 0.25:
        steps.append("vanish")
    return Schedule(traits, tuple(steps))


def pick(dice, weights):
    (text,) = dice.choices(list(weights), list(weights.values()))
    return list(Schedule.parse(f"|{text}").steps)


def _begin(dice):
    change = ["change"] if dice.random() < 0.25 else []
    return change + pick(dice, {"retry": 5, "double": 3, "clear, retry": 2, "rerun, retry": 1})


def _move(dice, worker):
    """Most of what can go wrong is near a write, so stop there more often than chance would."""
    reach, step = f"reach {worker}", f"step {worker}"
    race = ", ".join(f"step {dice.randint(0, 1)} {dice.randint(1, 4)}" for _ in range(8))
    ways = {
        reach: 3,
        f"{reach}, {step} 1": 3,
        f"{reach}, {step} 1, {reach}, {step} {dice.randint(0, 2)}": 3,
        f"{step} {dice.randint(1, 24)}": 2,
        f"poll {worker}": 3,
        f"poll {worker}, {step} {dice.randint(1, 12)}": 2,
        f"train {worker} {dice.randint(10, 60)}": 1,
        race: 1,
    }
    return pick(dice, ways)


def _mishap(dice, worker):
    lose, poll = f"lose {worker}", f"poll {worker}"
    ways = {
        "": 6,
        f"crash {worker}": 5,
        f"{lose}, {poll}": 1,
        f"{lose}, {poll}, {poll}": 2,
        f"terminate {worker}, step {worker} {dice.randint(2, 14)}": 1.5,
        f"outage, {poll}": 0.3,
    }
    return pick(dice, ways)


def _event(dice):
    notice = f"step 0 {dice.randint(2, 40)}"
    ways = {"": 10, "succeed": 2, "fail": 2, "preempt": 2, f"preempt, {notice}": 2, "wait 25": 1}
    return pick(dice, ways)
