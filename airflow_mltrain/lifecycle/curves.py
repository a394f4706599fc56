"""A job's metrics over time, thinned so that they stay small enough for XCom."""

import json
import math
import sys
from typing import Annotated

from msgspec import Meta, Struct

Finite = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
Points = dict[str, list[tuple[Finite, Finite]]]

MOST_POINTS = 240
MOST_CURVES = 24
_AXES = ("step", "global_step", "iteration", "epoch")


class Curves(Struct):
    axis: str | None = None
    """The metric that counts progress. With none, rows are counted."""
    rows: int = 0
    points: Points = {}
    position: float = 0
    axes: dict[str, str] = {}
    """By curve, what its x counts, where that is not `axis`."""
    resumes: dict[str, list[Finite]] = {}
    """By curve, each x from which a later start went on."""

    def add(self, line: str) -> None:
        try:
            row = json.loads(line)
        except (ValueError, RecursionError):
            return
        if not isinstance(row, dict):
            return
        numbers = {name: value for name, value in row.items() if _is_plottable(name, value)}
        if not self.points:
            self.axis = next((name for name in _AXES if name in numbers), None)
        self.rows += 1
        self.position = numbers.pop(self.axis, self.position) if self.axis else self.rows
        for name, value in numbers.items():
            if name in self.points or len(self.points) < MOST_CURVES:
                _extend(self.points.setdefault(name, []), self.position, value)


def _is_plottable(name: str, value: object) -> bool:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return False
    fits = abs(value) < 2**63 if isinstance(value, int) else math.isfinite(value)
    return fits and name.isprintable() and len(name) <= 200 and not name.startswith("__")


def _extend(curve: list[tuple[float, float]], x: float, y: float) -> None:
    # A training that resumes from a checkpoint goes over some steps again.
    while curve and curve[-1][0] >= x:
        curve.pop()
    if len(curve) >= MOST_POINTS:
        # Widths that are powers of two nest, so thinning again and again leaves no gaps.
        width = 2.0 ** math.frexp((x - curve[0][0]) / (MOST_POINTS // 2))[1]
        curve[1:] = {point[0] // width: point for point in curve[1:]}.values()
    curve.append((x, y))
