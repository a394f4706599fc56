"""A job's metrics over time, thinned so that they stay small enough for XCom."""

import json
from typing import Any

import msgspec
from msgspec import Struct

from airflow_mltrain.launcher.protocol.curves import (
    MOST_CURVES,
    ROWS,
    Stretch,
    counters_in,
    extend,
    is_drawable,
    is_number,
    main_axis,
)
from airflow_mltrain.model.formats import Finite

Points = dict[str, list[tuple[Finite, Finite]]]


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

    @property
    def last_values(self) -> dict[str, float]:
        return {name: curve[-1][1] for name, curve in self.points.items() if curve}

    def add(self, line: str) -> None:
        """Take a launcher's line. The command can print one too, with anything in it."""
        try:
            news = json.loads(line)
            stretches = [] if isinstance(news, dict) else msgspec.convert(news, list[Stretch])
        except (ValueError, RecursionError, msgspec.ValidationError):
            return
        self.rows += 1
        if isinstance(news, dict):
            self._add_row(news)
        for stretch in stretches:
            self._add_stretch(stretch)

    def _add_stretch(self, new: Stretch) -> None:
        points = [(x, y) for x, y in new.points if abs(x) < 2**64 and is_number(y)]
        if not points or not self._has_room_for(new.name):
            return
        axes = {name: self.axes.get(name, self.axis or ROWS) for name in self.points}
        self.axis, self.axes = main_axis({**axes, new.name: new.axis})
        curve = self.points.setdefault(new.name, [])
        if new.starts_anew:
            curve.clear()
        for x, y in points:
            extend(curve, x, y)
        self.resumes.pop(new.name, None)
        if resumes := list(filter(is_number, new.resumes)):
            self.resumes[new.name] = resumes

    def _add_row(self, row: dict[str, Any]) -> None:
        """Earlier launchers print some of the script's rows as they are."""
        counters = counters_in(row)
        if not self.points:
            self.axis = next(iter(counters), None)
        self.position = counters.get(self.axis, self.position) if self.axis else self.rows
        for name, value in row.items():
            if name != self.axis and is_number(value) and self._has_room_for(name):
                extend(self.points.setdefault(name, []), self.position, value)

    def _has_room_for(self, name: str) -> bool:
        return name in self.points or (is_drawable(name) and len(self.points) < MOST_CURVES)
