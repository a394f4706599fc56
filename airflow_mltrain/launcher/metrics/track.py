"""One metric over all starts of a training, in memory that does not grow."""

from __future__ import annotations

from collections import deque
from typing import Mapping, Sequence, Tuple

from ..protocol.curves import MOST_POINTS, Point, Stretch, extend, thinned
from .axis import Axis

Cut = Tuple[int, float]
"""The number of the value with which a resume replaced earlier ones, and from which x."""

_MOST_CUTS = 100
_MOST_RESUMES = 20
_MOST_PRINTED = 2000
_NEVER = float("inf")


class Track:
    def __init__(self, counter: str | None, is_drawn: bool, later_cuts: Sequence[Cut] = ()) -> None:
        """`later_cuts` are those of an earlier pass over the same values."""
        self.axis = Axis(counter)
        self.is_drawn = is_drawn
        self.is_new_start = False
        self.replaces_another = False
        self.points: list[Point] = []
        self.resumes: list[float] = []
        self.cuts: list[Cut] = []
        self.range = [_NEVER, -_NEVER]
        self.is_range_stale = False
        """Whether it holds a value that a resume has replaced."""
        self._later_cuts = later_cuts
        self._printed: deque[tuple[float, float, float]] = deque(maxlen=_MOST_PRINTED)
        self._count = 0
        self._first_x = self._unlogged = _NEVER
        self._x_of_range = [-_NEVER, -_NEVER]

    def add_printed(
        self, counters: Mapping[str, float], value: float, time: float, saved: float | None
    ) -> None:
        """A resumed script may print no step, or count from 0 again as XGBoost does.

        Its first value repeats a step if the same was printed after its checkpoint was `saved`.
        """
        goes_on_at = None
        if self.is_new_start and saved is not None:
            same = (x for x, y, at in reversed(self._printed) if y == value and at >= saved)
            goes_on_at = next(same, self.axis.next_x)
        self.add(counters, value, goes_on_at)
        while self._printed and self._printed[-1][0] >= self.axis.x:
            self._printed.pop()
        self._printed.append((self.axis.x, value, time))

    def add(
        self, counters: Mapping[str, float], value: float, goes_on_at: float | None = None
    ) -> None:
        before = self.axis.x
        x = self.axis.advance(counters, self.is_new_start, goes_on_at)
        self._count += 1
        if x <= before:
            self._cut(x)
        if self.is_new_start and x > self._first_x:
            self.resumes = [*self.resumes, x][-_MOST_RESUMES:]
        self.is_new_start = False
        self._first_x, self._unlogged = min(self._first_x, x), min(self._unlogged, x)
        if self.is_drawn:
            extend(self.points, x, value)
        if self._later_cuts and any(self._count < n and x >= at for n, at in self._later_cuts):
            return
        if value < self.range[0]:
            self.range[0], self._x_of_range[0] = value, x
        if value > self.range[1]:
            self.range[1], self._x_of_range[1] = value, x

    def take_news(self, name: str) -> Stretch | None:
        """What came since the last call, no finer than the whole curve is."""
        new = [point for point in self.points if point[0] >= self._unlogged]
        if not new:
            return None
        if self._count > MOST_POINTS and len(new) < len(self.points):
            new[1:] = thinned(new[1:], span=self.axis.x - self._first_x)
        stretch = Stretch(name, self.axis.name, self.replaces_another, self.resumes, rounded(new))
        self._unlogged, self.replaces_another = _NEVER, False
        return stretch

    def _cut(self, x: float) -> None:
        self.resumes = [at for at in self.resumes if at < x]
        if self.is_new_start:  # Within a start, a step that goes back may be of another count.
            self.cuts = [*(cut for cut in self.cuts if cut[1] < x), (self._count, x)][-_MOST_CUTS:]
            self.is_range_stale |= max(self._x_of_range) >= x


def rounded(points: Sequence[Point]) -> list[Point]:
    """More digits than a chart can show would double its size."""
    return [(int(x) if x == int(x) else x, float(f"{y:.7g}")) for x, y in points]
