"""What the watcher saw of each start, and whether that keeps the promises."""

import json
from collections import defaultdict
from dataclasses import dataclass, field

from tests.trainers.moments import FRESH


@dataclass
class Save:
    finished: float = 0
    files: dict = field(default_factory=dict)
    """The digest of each file, from all ranks."""


@dataclass
class Start:
    killed: float | None = None
    paths: dict = field(default_factory=dict)
    """By rank, like the next two."""
    found: dict = field(default_factory=dict)
    """The files of checkpoints that were there before the script ran."""
    resumed: dict = field(default_factory=dict)
    saves: dict = field(default_factory=lambda: defaultdict(Save))
    """By step."""
    half_written: dict | None = None
    """The files of the save that was paused."""
    reported: dict = field(default_factory=dict)
    """The curves that its framework gave at the end."""

    @property
    def owed(self):
        """The newest step that it saved long enough before its kill."""
        if self.killed is None:
            return 0
        old = (step for step, save in self.saves.items() if save.finished <= self.killed - FRESH)
        return max(old, default=0)


def events(file):
    *whole, _ = file.read_text().split("\n")
    return [json.loads(line) for line in whole]


def starts_in(file):
    starts = defaultdict(Start)
    for event in events(file):
        start, rank = starts[event["start"]], event.get("rank")
        match event["kind"]:
            case "started":
                start.paths[rank], start.found[rank] = event["paths"], event["files"]
            case "trains":
                start.resumed[rank] = event["step"]
            case "paused":
                start.half_written = event["files"]
            case "saved":
                start.saves[event["step"]].finished = event["time"]
                start.saves[event["step"]].files.update(event["files"])
            case "reported":
                start.reported = event["curves"]
            case "killed":
                start.killed = event["time"]
    return list(starts.values())


def oldest_loss(starts):
    """The age, at its kill, of the oldest finished save that the next start did not get."""
    ages = [0]
    for number, start in enumerate(starts[:-1]):
        resumed = next(
            min(later.resumed.values()) for later in starts[number + 1 :] if later.resumed
        )
        ages += [start.killed - at.finished for step, at in start.saves.items() if step > resumed]
    return max(ages)


def broken_promises(starts):
    """Give a sentence for each."""
    saves, owed = defaultdict(list), 0
    for number, start in enumerate(starts):
        whole = {item for each in saves.values() for save in each for item in save.files.items()}
        for rank, found in start.found.items():
            who = f"Rank {rank} of start {number}"
            if start.paths[rank] != starts[0].paths[rank]:
                yield f"{who} moved from {starts[0].paths[rank]} to {start.paths[rank]}."
            if torn := sorted(name for name, _ in found.items() - whole):
                yield f"{who} was given files of no finished save: {torn}."
            if (step := start.resumed.get(rank)) is None:
                continue
            if step < owed:
                yield f"{who} resumed from step {step}, and was owed step {owed}."
            if step and not any(save.files.items() <= found.items() for save in saves[step]):
                yield f"{who} resumed from step {step} without all of its files: {sorted(found)}."
        owed = max(owed, start.owed, *start.resumed.values())
        for step, save in start.saves.items():
            saves[step].append(save)
