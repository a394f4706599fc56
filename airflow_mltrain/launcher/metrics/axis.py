"""Gives each value of one metric its x. Only steps that are done again get an x a second time."""

from __future__ import annotations

from collections import deque
from typing import Mapping, Tuple

from ..protocol.curves import ROWS

_Place = Tuple[float, float]
"""An epoch, and the counter's value."""
_MOST_SHIFTS = 100


class Axis:
    """The x is the script's counter, shifted where that begins again or stands still."""

    def __init__(self, counter: str | None) -> None:
        self.name = counter or ROWS
        self.x = float("-inf")
        self._counter = counter
        self._first: _Place | None = None
        self._latest: _Place = (0, 0)
        self._lap = 0.0
        self._stride = 1.0
        self._shifts: deque[tuple[_Place, float]] = deque(maxlen=_MOST_SHIFTS)

    @property
    def next_x(self) -> float:
        return self.x + self._stride

    def advance(
        self, counters: Mapping[str, float], is_new_start: bool, goes_on_at: float | None
    ) -> float:
        """`goes_on_at` is for a new start that counts its own steps, and not the training's."""
        if self._counter is None:
            self.x = max(self.x, 0) + 1 if goes_on_at is None else goes_on_at
            return self.x
        count = counters.get(self._counter, self._latest[1])
        place = counters.get("epoch", self._latest[0]), count
        if self._first is None:
            self._first, x = place, count
        elif goes_on_at is not None and place <= self._first and count <= 1:
            self._lap, x = goes_on_at - count, goes_on_at
        elif place > self._latest or (place == self._latest and not is_new_start):
            x = self._onward(place)
        elif place <= self._first and not is_new_start:
            x = self._next_lap(count)
        else:
            x = self._back_to(place)
        if not self._shifts or (place != self._latest and x - count != self._shifts[-1][1]):
            self._shifts.append((place, x - count))
        self._latest, self.x = place, x
        self.name = self._counter if abs(x - count - self._lap) <= 1 else ROWS
        return x

    def _onward(self, place: _Place) -> float:
        count, before = place[1], self._latest[1]
        if count <= before and place != self._latest:
            return self._next_lap(count)
        self._stride = count - before or self._stride
        x = count + self._lap
        return x if x > self.x else self.x + min(1, self._stride)

    def _next_lap(self, count: float) -> float:
        self._lap = self.next_x - count
        return count + self._lap

    def _back_to(self, place: _Place) -> float:
        """Before all that is remembered, the oldest shift is the best that is known."""
        while len(self._shifts) > 1 and self._shifts[-1][0] > place:
            self._shifts.pop()
        shift = self._shifts[-1][1]
        self._lap = min(self._lap, shift)
        return place[1] + shift
