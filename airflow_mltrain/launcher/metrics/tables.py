"""Reads the tables of Lightning's and Keras's `CSVLogger`, and no other table."""

from __future__ import annotations

import csv
import os
import re
import time
from contextlib import suppress
from typing import Iterator

from ..protocol.curves import COUNTERS
from .board import Row
from .tail import LONGEST_LINE, Tail, read_at
from .writers import HELD_OUT, Writers


class Table:
    def __init__(self, path: str, writers: Writers) -> None:
        self.is_foreign = False
        self._writers = writers
        self._began: float | None = None
        self._prefix = ""
        self._tail = Tail(path)
        self._columns: list[str] = []
        self._header = b""
        self._delimiter = ","
        self._counter = ""
        self._rewrites = self._rows = self._known_rows = 0

    def skip(self, size: int) -> None:
        """So many bytes are not of this start."""
        header, *rest = re.split(rb"[\r\n]", read_at(self._tail.path, 0, LONGEST_LINE), maxsplit=1)
        if rest:
            self._take_header(header)
            self._tail.skip_to(size)

    def read(self) -> Iterator[list[Row]]:
        for lines in self._tail.blocks():
            if self._rewrites != self._tail.rewrites:
                self._rewrites, self._header = self._tail.rewrites, b""
            if lines and not self._header:
                self._take_header(lines[0])
            self.is_foreign |= len(self._tail.unfinished) > LONGEST_LINE
            rows = [] if self.is_foreign else self._parse(lines)
            # A table with a row for each sample is of predictions, whatever its columns.
            if self._counter == "epoch" and self._rows == len(rows) > 2:
                self.is_foreign = len({row["epoch"] for row in rows[:3]}) == 1
            if self.is_foreign:
                return
            yield self._named(rows[max(0, len(rows) - (self._rows - self._known_rows)) :])

    def _named(self, rows: list[Row]) -> list[Row]:
        """A row has no time, so of two tables the one that began later keeps a name."""
        now, path = time.monotonic(), self._tail.path
        if rows and self._began is None:
            self._began = now
        run, began = os.path.splitext(path)[0], self._began or now
        names = {
            name: self._writers.name(self._prefix + name, path, run, began, began)
            for name in {name for row in rows for name in row}.difference(COUNTERS)
        }
        return [
            {names.get(name, name): at for name, at in row.items() if names.get(name, name)}
            for row in rows
        ]

    def _take_header(self, line: bytes) -> None:
        text = line.decode("utf-8-sig", errors="replace")
        self._delimiter = max(",;\t|", key=text.count)
        earlier, self._columns = set(self._columns), self._cells(text)
        self._header = line
        split = _split_in(os.path.basename(self._tail.path))
        self._prefix = f"{split}/" if split and not _split_in(text) else ""
        if "step" in self._columns and os.path.basename(self._tail.path) == "metrics.csv":
            self._counter = "step"
        elif self._columns[:1] == ["epoch"] and any("loss" in name for name in self._columns):
            self._counter = "epoch"
        else:
            self.is_foreign = True
        # Lightning writes all rows again when a column appears.
        is_widened = self._counter == "step" and earlier < set(self._columns)
        self._known_rows, self._rows = max(self._rows, self._known_rows) if is_widened else 0, 0

    def _parse(self, lines: list[bytes]) -> list[Row]:
        rows = []
        for line in lines:
            row: Row = {}
            cells = self._cells(line.decode(errors="replace"))
            for name, cell in zip(self._columns, cells) if len(cells) == len(self._columns) else ():
                with suppress(ValueError):
                    row[name] = int(cell) if cell.isdigit() else float(cell)
            if self._counter in row:
                rows.append(row)
        self._rows += len(rows)
        return rows

    def _cells(self, line: str) -> list[str]:
        try:
            return [cell.strip() for cell in next(csv.reader([line], delimiter=self._delimiter))]
        except csv.Error:
            return []


def _split_in(text: str) -> str | None:
    return next((word for word in re.findall("[a-z]+", text.lower()) if word in HELD_OUT), None)
