"""How many seconds of training a snapshot holds. A deadline rests on it, so doubt counts less."""

from __future__ import annotations

import time

from ..files import is_within
from ..names import is_log, is_note, is_weights
from .judge import Decision
from .look import RESTORED, Files, Look


def later_than(earlier: float) -> float:
    """The time now. Of two copies the later wins, even if one came from a node that is ahead."""
    return max(time.time(), earlier + 1e-3)


class TrainingTime:
    def __init__(self) -> None:
        self.earlier = 0.0
        """In the snapshot that this start went on from."""
        self.began = float("inf")
        """The Unix time of the command's start."""

    def of(self, decision: Decision, look: Look, stored: Files, last: float) -> float:
        """`stored` are the files of the snapshot before, and `last` is its figure."""
        if decision.resume_from is None:
            return 0.0
        inside = {
            name: file
            for name, file in decision.exact.items()
            if is_within(name, decision.resume_from) and not (is_log(name) or is_note(name))
        }
        state = [inside[name] for name in list(filter(is_weights, inside)) or inside]
        unchanged = {stored.get(name) for name in inside}
        times = [look.time(it) for it in state if it not in unchanged and it.rank != RESTORED]
        if not times:
            return last
        # A mount's clock may be ahead of the node's.
        return round(self.earlier + max(0.0, min(*times, look.now) - self.began), 2)
