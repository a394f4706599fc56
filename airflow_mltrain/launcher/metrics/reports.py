"""Counts the reports of the metric by which a sweep stops its trials."""

from __future__ import annotations

import math
from array import array
from bisect import bisect_left
from typing import Mapping, Sequence

from ..protocol.activity import Rung
from ..protocol.curves import is_number
from .track import Track

_NOT_FINITE = ("none", "nan", "inf", "-inf", "infinity", "-infinity")


class Reports(Track):
    """Unlike a curve it is not thinned, and has NaN. A step that a resume repeats counts once."""

    def __init__(self, counter: str | None) -> None:
        super().__init__(counter, is_drawn=False)
        self._xs, self.values = array("d"), array("d")

    def add(
        self, counters: Mapping[str, float], value: float, goes_on_at: float | None = None
    ) -> None:
        super().add(counters, value, goes_on_at)
        kept = bisect_left(self._xs, self.axis.x)
        del self._xs[kept:], self.values[kept:]
        self._xs.append(self.axis.x)
        self.values.append(value)

    def at(self, counts: Sequence[int]) -> list[Rung]:
        reached = ((n, self.values[n - 1]) for n in counts if n <= len(self.values))
        return [(count, None if math.isnan(value) else value) for count, value in reached]


def as_report(value: object) -> float | None:
    """What is not finite has become None by now, unless the script wrote it as text."""
    if isinstance(value, (int, float)) and is_number(value):
        return value
    return math.nan if str(value).strip().lower() in _NOT_FINITE else None
