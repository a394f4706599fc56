"""How often to look, to store and to speak, so that keeping checkpoints costs little."""

from __future__ import annotations

import time
from contextlib import contextmanager
from typing import Iterator

_SHARE_OF_A_CORE = 0.025
_BURST = 20
_LONGEST_SILENCE = 60.0
_UNSTORED_FOR = 120.0


class Pace:
    def __init__(self, quiet: float) -> None:
        self.interval = min(0.25, quiet / 4)
        self._quiet = quiet
        self._next_look = self._last_cost = 0.0
        self._allowance = float(_BURST)
        self._counted = self._spoke = self._unhindered = time.monotonic()
        self._explained: set[str] = set()

    @contextmanager
    def looking(self) -> Iterator[bool]:
        """Gives whether a look is due. The more a folder costs to look at, the rarer that is."""
        is_due, began = time.monotonic() >= self._next_look, time.thread_time()
        try:
            yield is_due
        finally:
            if is_due:
                cost = time.thread_time() - began
                # A new file is read once, which says nothing of the next look.
                usual, self._last_cost = min(cost, self._last_cost), cost
                self._next_look = time.monotonic() + usual / _SHARE_OF_A_CORE

    def allows_snapshot(self) -> bool:
        """After a burst, one in each quiet time: each costs several requests."""
        now = time.monotonic()
        self._allowance = min(_BURST, self._allowance + (now - self._counted) / self._quiet)
        self._counted = self._unhindered = now
        if self._allowance < 1:
            return False
        self._allowance -= 1
        return True

    def is_news(self) -> bool:
        """Whether a snapshot is worth a line of the log."""
        if self._allowance < 1 and time.monotonic() - self._spoke < _LONGEST_SILENCE:
            return False
        self._spoke = time.monotonic()
        return True

    def is_time_to_explain(self, objection: str | None) -> bool:
        now = time.monotonic()
        if not objection or objection in self._explained:
            self._unhindered = now
        elif now - self._unhindered > _UNSTORED_FOR + self._quiet:
            self._explained.add(objection)
            return True
        return False
