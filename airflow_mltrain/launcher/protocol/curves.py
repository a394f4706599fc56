"""What a curve is, and how it is thinned, on the node and where Airflow reads it from the log."""

from __future__ import annotations

import math
from itertools import groupby
from operator import itemgetter
from typing import List, Mapping, NamedTuple, Sequence, Tuple

Point = Tuple[float, float]

MOST_POINTS = 240
MOST_CURVES = 24
LONGEST_NAME = 200
ROWS = "row"
"""The axis of a curve whose x is only a count."""
COUNTERS = ("step", "global_step", "iteration", "iter", "batch", "batch_idx", "epoch")
_WITHIN_AN_EPOCH = ("batch", "batch_idx")
"""Without an epoch beside it, such a name is as likely a size."""


class Stretch(NamedTuple):
    """What is new in one curve. A log line holds a list of these."""

    name: str
    axis: str
    starts_anew: bool
    resumes: List[float]  # noqa: UP006
    points: List[Point]  # noqa: UP006


def is_number(value: object) -> bool:
    if type(value) is float:
        return math.isfinite(value)
    return type(value) is int and abs(value) < 2**63


def is_drawable(name: str) -> bool:
    # Airflow's serializer takes a key like `__type` for its own.
    return name.isprintable() and len(name) <= LONGEST_NAME and not name.startswith("__")


def counters_in(row: Mapping[str, object]) -> dict[str, float]:
    """What tells the row's place in the training, the finest first."""
    return {
        name: value
        for name in COUNTERS
        if isinstance(value := row.get(name), (int, float))
        and is_number(value)
        and abs(value) < 2**52  # Past that, a float cannot tell two steps apart.
        and (name not in _WITHIN_AN_EPOCH or "epoch" in row)
    }


def extend(curve: list[Point], x: float, y: float) -> None:
    """The point replaces those from its x on, as when a resume goes over some steps again."""
    while curve and curve[-1][0] >= x:
        curve.pop()
    curve.append((x, y))
    if len(curve) > MOST_POINTS:
        curve[1:] = thinned(curve[1:], span=x - curve[0][0])


def thinned(points: Sequence[Point], span: float) -> list[Point]:
    """Keep the last, and the lowest and the highest in each slice of a curve as long as `span`."""
    # Widths that are powers of two nest, so thinning again and again leaves no gaps.
    width = 2.0 ** math.frexp(span / (MOST_POINTS // 3))[1]
    kept, height = set(points[-1:]), itemgetter(1)
    for _, group in groupby(points, lambda point: point[0] // width):
        within = list(group)
        kept.update((min(within, key=height), max(within, key=height)))
    return sorted(kept)


def main_axis(axes: Mapping[str, str]) -> tuple[str | None, dict[str, str]]:
    """The first curve's axis, and the axis of each curve that has another."""
    main = next(iter(axes.values()), ROWS)
    return None if main == ROWS else main, {name: at for name, at in axes.items() if at != main}
