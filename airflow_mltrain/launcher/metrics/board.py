"""Puts the rows of all sources together: one last value and one curve for each name."""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from typing import Any, Dict, Mapping, Sequence

from ..protocol.curves import (
    LONGEST_NAME,
    MOST_CURVES,
    Stretch,
    counters_in,
    is_drawable,
    is_number,
    main_axis,
)
from .reports import Reports, as_report
from .track import Cut, Track, rounded

Row = Dict[str, Any]

FILE, PRINTED = "file", "printed"
"""The sources that a user has asked for. They win a name from those that were only found."""
HYPERPARAMETERS = "hyperparameters"
"""A value that came with them is often a stand-in, so any other source wins its name."""
RESULTS = "results"
"""A summary, which may repeat the last values."""
START, CLOCK = MARKS = "start", "clock"
"""Not sources. The `time` in their row is when the checkpoint that the command starts from was
saved, if it has one, and when the rows that follow were printed."""
MOST_NAMES = 1000
LONGEST_VALUE = 1000
_RANKS = {FILE: 2, PRINTED: 1, HYPERPARAMETERS: -1}
_MOST_CURVES_ALIKE = MOST_CURVES // 2
_MOST_NAMED = 5
_SUMMARY_OF_VALUES = 25_000


class Board:
    def __init__(self, cuts: Mapping[str, Sequence[Cut]] | None = None, counted: str = "") -> None:
        """With the `cuts` of a board that took the same rows, no range holds a replaced value."""
        self.reports: Reports | None = None
        """Of the metric that is `counted`."""
        self._counted = counted
        self.last: Row = {}
        self.tracks: dict[str, Track] = {}
        self.rows = 0
        self.left_out: set[str] = set()
        """Some of the names that `last` had no room for."""
        self._cuts = cuts or {}
        self._drawn: dict[str, Track] = {}
        self._ranks: dict[str, int] = {}
        self._fronts: dict[str, tuple[str, float, Counter[str]]] = {}
        self._counters: dict[str, dict[str, float]] = {}
        self._times: dict[str, float | None] = dict.fromkeys(MARKS)

    def add(self, source: str, row: Row) -> Row:
        """Give what of the row is not known already from another source."""
        if source in MARKS:
            self._times[source] = row["time"] if is_number(row.get("time")) else None
            if source == START:
                self._start()
            return row
        rank, own = _RANKS.get(source, 0), counters_in(row)
        if rank > 0:  # A script may tell the step in one row, and the values in the next.
            counters = self._counters[source] = own or self._counters.get(source, {})
        else:  # Frameworks count through the whole training, so the finest counter is enough.
            counters = dict(list(own.items())[:1])
        count = next(iter(counters.values()), 0)
        new = {
            name: value
            for name, value in row.items()
            if name in own or self._is_news(name, value, source, count)
        }
        if len(own) == len(new) < len(row):
            return {}
        self.rows += 1
        for name, value in new.items():
            if not self._keep(name, value, rank) or name in own:
                continue
            if is_number(value):
                track = self.tracks.get(name) or self._new_track(name, counters)
                self._extend(track, source, counters, value)
            is_counted = name == self._counted and source not in (HYPERPARAMETERS, RESULTS)
            if is_counted and (report := as_report(value)) is not None:
                self.reports = self.reports or Reports(next(iter(counters), None))
                self._extend(self.reports, source, counters, report)
        return new

    def recall(self, source: str, row: Row) -> None:
        """Take a row that `add` once gave. Those that it left out are not there to compare."""
        self._fronts.clear()
        self.add(source, row)

    @property
    def ranges(self) -> dict[str, list[float]]:
        return {name: list(each.range) for name, each in self.tracks.items() if is_drawable(name)}

    @property
    def not_drawn(self) -> list[str]:
        return [name for name in self.tracks if name not in self._drawn]

    def summary(self) -> tuple[Row, Row]:
        drawn = {name: track for name, track in self._drawn.items() if track.points}
        axis, axes = main_axis({name: track.axis.name for name, track in drawn.items()})
        curves = {
            "axis": axis,
            "rows": self.rows,
            "points": {name: rounded(track.points) for name, track in drawn.items()},
            "axes": axes,
            "resumes": {name: track.resumes for name, track in drawn.items() if track.resumes},
        }
        values, room = {}, _SUMMARY_OF_VALUES
        for name in {**drawn, **self.last}:
            room -= len(json.dumps([name, self.last[name]]))
            if room > 0 and is_drawable(name):
                values[name] = self.last[name]
        return values, curves

    def take_news(self) -> list[Stretch]:
        return [new for name, track in self._drawn.items() if (new := track.take_news(name))]

    def _extend(self, track: Track, source: str, counters: dict[str, float], value: float) -> None:
        if source == PRINTED:
            track.add_printed(counters, value, self._times[CLOCK] or 0, self._times[START])
        else:
            track.add(counters, value)

    def _start(self) -> None:
        self._fronts.clear()
        self._counters.clear()
        for track in filter(None, [*self.tracks.values(), self.reports]):
            track.is_new_start = True

    def _is_news(self, name: str, value: Any, source: str, count: float) -> bool:
        rank = _RANKS.get(source, 0)
        if rank < self._ranks.get(name, rank):
            return False
        if source == RESULTS:  # An event file has only seven digits.
            last: Any = self.last.get(name)
            return not (
                is_number(last) and is_number(value) and math.isclose(last, value, rel_tol=1e-6)
            )
        return bool(rank) or self._is_ahead(name, source, count)

    def _is_ahead(self, name: str, source: str, count: float) -> bool:
        """Of the files that a framework fills with the same values, each may be ahead at times.

        A step may have several values, as when the best model is evaluated after the last step.
        """
        ahead, reached, values = self._fronts.get(name) or (source, count, Counter())
        if ahead != source and count < reached:
            return False
        values = values if count == reached else Counter()
        values[source] += 1
        if ahead != source and values[source] <= values[ahead]:
            return False
        if name in self.last or len(self.last) < MOST_NAMES:
            self._fronts[name] = source, count, values
        return True

    def _keep(self, name: str, value: object, rank: int) -> bool:
        """Whether it belongs in a result, which Airflow keeps in its database."""
        has_room = name in self.last or (len(self.last) < MOST_NAMES and len(name) <= LONGEST_NAME)
        if not has_room or not (is_number(value) or len(json.dumps(value)) <= LONGEST_VALUE):
            if len(self.left_out) < _MOST_NAMED:
                self.left_out.add(name[:LONGEST_NAME])
            return False
        owner = self._ranks.setdefault(name, rank)
        if rank > owner:
            self._ranks[name] = rank
            self.tracks.pop(name, None)
            self.reports = None if name == self._counted else self.reports
        if rank >= owner:
            self.last[name] = value
        return rank >= owner

    def _new_track(self, name: str, counters: Mapping[str, float]) -> Track:
        is_drawn = name in self._drawn or self._has_room_to_draw(name)
        track = Track(next(iter(counters), None), is_drawn, self._cuts.get(name, ()))
        track.replaces_another = name in self._drawn
        self.tracks[name] = track
        if is_drawn:
            self._drawn[name] = track
        return track

    def _has_room_to_draw(self, name: str) -> bool:
        """One metric for each class must leave room for those that come after."""
        if len(self._drawn) >= MOST_CURVES or not is_drawable(name):
            return False
        alike = sum(_family(other) == _family(name) for other in self._drawn)
        return alike < _MOST_CURVES_ALIKE


def _family(name: str) -> str:
    return re.sub(r"\d+", "", name)
