"""Reads `MLTRAIN_METRICS_FILE`, in which the command writes one JSON object a line."""

from __future__ import annotations

import json
from typing import Iterator

from .board import Row
from .tail import LONGEST_LINE, Tail


class MetricsFile:
    def __init__(self, path: str) -> None:
        self.tail = Tail(path)
        self._skipped = 0

    def read(self) -> Iterator[list[Row]]:
        for lines in self.tail.blocks():
            rows = [row for row in map(parse_row, lines) if row is not None]
            self._skipped += len(lines) - len(rows)
            # `json.dump` ends no line.
            if (last := parse_row(self.tail.unfinished)) is not None:
                self.tail.unfinished = b""
                rows.append(last)
            yield rows

    def problems(self) -> list[str]:
        """Call it when the command has ended."""
        if skipped := self._skipped + bool(self.tail.unfinished.strip()):
            return [
                f"Skipped {skipped} line(s) of metrics. Each must be one JSON object of at "
                f"most {LONGEST_LINE // 1024} KiB, in UTF-8."
            ]
        return []


def parse_row(line: bytes) -> Row | None:
    try:
        row = json.loads(line.decode(errors="replace")) if len(line) <= LONGEST_LINE else None
    except (ValueError, RecursionError):
        return None
    return row if isinstance(row, dict) else None
