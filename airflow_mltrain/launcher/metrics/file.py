"""Follows the file in which the command writes metrics. Nothing in that file can fail a job."""

from __future__ import annotations

import json
import math
import os
from typing import Iterator

from ..log.redaction import MASK, Redactor
from ..log.stream import Log
from ..protocol.report import PROGRESS_PREFIX

_LONGEST_LINE = 2**16
_LONGEST_NAME = 200
_LONGEST_VALUE = 1000
_MOST_NAMES = 1000
_DEEPEST = 8
_ROWS_SHOWN_SINGLY = 32


class MetricsFile:
    def __init__(self, folder: str, redactor: Redactor, log: Log) -> None:
        self.file = os.path.join(folder, "metrics.jsonl")
        self.series = os.path.join(folder, "series.jsonl")
        """Every good line, without secrets, after those of earlier starts."""
        self.last: dict[str, object] = {}
        self._redactor = redactor
        self._log = log
        self._offset = 0
        self._inode = 0
        self._unfinished = b""
        self._skipped = 0
        self.rows = self._next_shown = 0
        open(self.file, "wb").close()

    def continue_from(self, series: bytes) -> None:
        """A resumed training may have nothing left to do, and still has its metrics."""
        list(self._take(iter(series.splitlines())))
        self._skipped = self.rows = self._next_shown = 0

    def follow(self) -> None:
        """Print what is new in a few lines, however much that is."""
        self._print(self._take(self._new_lines()))

    def finish(self) -> None:
        def rest() -> Iterator[bytes]:
            yield from self._new_lines()
            yield self._unfinished

        try:
            self._print(self._take(rest()))
        except OSError as error:
            self._log.say(f"The metrics could not be read: {error}")
        if self._skipped:
            self._log.say(
                f"Skipped {self._skipped} line(s) of metrics. Each must be one JSON object of at "
                f"most {_LONGEST_LINE // 1024} KiB."
            )

    def _new_lines(self) -> Iterator[bytes]:
        if not os.path.isfile(self.file):
            return
        with open(self.file, "rb") as file:
            status = os.fstat(file.fileno())
            if status.st_ino != self._inode or status.st_size < self._offset:
                self._inode, self._offset, self._unfinished = status.st_ino, 0, b""
            file.seek(self._offset)
            while self._offset < status.st_size and (data := file.read(2**20)):
                self._offset += len(data)
                *lines, rest = (self._unfinished + data).split(b"\n")
                self._unfinished = rest[: _LONGEST_LINE + 1]
                yield from lines

    def _take(self, lines: Iterator[bytes]) -> Iterator[dict[str, object]]:
        """Merge rows, but less so early on: a training of a second or two still has a curve."""
        new: dict[str, object] = {}
        with open(self.series, "a", encoding="ascii") as series:
            for line in filter(bytes.strip, lines):
                point = self._parse(line)
                if point is None:
                    self._skipped += 1
                    continue
                series.write(json.dumps(point) + "\n")
                for name, value in point.items():
                    has_room = name in self.last or len(self.last) < _MOST_NAMES
                    if has_room and len(name) <= _LONGEST_NAME and _is_small(value):
                        self.last[name] = new[name] = value
                self.rows += 1
                if self.rows >= self._next_shown:
                    yield new
                    new = {}
                    self._next_shown = self.rows * 3 // 2 if self.rows >= _ROWS_SHOWN_SINGLY else 0
        yield new

    def _parse(self, line: bytes) -> dict[str, object] | None:
        if len(line) > _LONGEST_LINE:
            return None
        try:
            point = self._clean(json.loads(line.decode(errors="replace")), _DEEPEST)
        except (ValueError, RecursionError):
            return None
        return point if isinstance(point, dict) else None

    def _clean(self, value: object, depth: int) -> object:
        """Leave only what strict JSON and a database take, and no secret."""
        if depth < 0 or (isinstance(value, float) and not math.isfinite(value)):
            return None
        if isinstance(value, str):
            return self._redactor.hide_text(value).replace("\0", "")
        if isinstance(value, list):
            return [self._clean(each, depth - 1) for each in value]
        if isinstance(value, dict):
            name = self._redactor.hide_in_names
            return {name(k).replace("\0", ""): self._clean(v, depth - 1) for k, v in value.items()}
        return MASK.decode() if self._redactor.is_secret(str(value)) else value

    def _print(self, rows: Iterator[dict[str, object]]) -> None:
        for new in filter(None, rows):
            self._log.add_line(PROGRESS_PREFIX + json.dumps(new))


def _is_small(value: object) -> bool:
    """Whether it belongs in a result, which Airflow keeps in its database."""
    return isinstance(value, float) or len(json.dumps(value)) <= _LONGEST_VALUE
