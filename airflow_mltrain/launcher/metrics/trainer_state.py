"""Reads Hugging Face's `trainer_state.json`. Each holds the whole history up to its checkpoint."""

from __future__ import annotations

import json
import re
import time
from contextlib import suppress
from typing import Iterator

from .board import Row
from .tail import LONGEST_LINE, read_at

_BLOCK = 2**16
_HISTORY = re.compile(r'"log_history"\s*:\s*\[')
_BETWEEN = re.compile(r"[\s,]*")


class TrainerState:
    def __init__(self) -> None:
        self._newest = 0, 0, ""
        self._unread: Iterator[list[Row]] = iter(())
        self._count = 0
        self._latest = ""

    @property
    def is_blank(self) -> bool:
        return not self._newest[-1]

    def note(self, path: str, modified: int, size: int) -> None:
        if (modified, size, path) > self._newest:
            self._newest = modified, size, path
            self._unread = self._news(path)

    def pass_over(self, seconds: float) -> None:
        """A restored history goes on in the next checkpoint, and only the rest of that is new."""
        give_up = time.monotonic() + seconds
        with suppress(OSError):
            all(time.monotonic() < give_up for _ in self.read())

    def read(self) -> Iterator[list[Row]]:
        # Not `yield from`, which would close it when the caller stops for now.
        while (rows := next(self._unread, None)) is not None:
            yield rows

    def _news(self, path: str) -> Iterator[list[Row]]:
        seen = 0
        for entries, is_last in _history(path):
            known = self._count - seen
            seen += len(entries)
            differs = 0 < known <= len(entries) and repr(entries[known - 1]) != self._latest
            if differs or (is_last and seen < self._count):  # It is of another training.
                self._count = 0
                yield from self._news(path)
                return
            if new := entries[known:]:
                self._count, self._latest = seen, repr(new[-1])
            yield [each for each in new if isinstance(each, dict) and "step" in each]


def _history(path: str) -> Iterator[tuple[list[Row], bool]]:
    """Give its entries a block at a time, and whether the list ends there. A torn one does not."""
    decode = json.JSONDecoder().raw_decode
    text = read_at(path, 0, _BLOCK).decode("latin-1")  # Its JSON is ASCII.
    if not (start := _HISTORY.search(text)):
        return
    offset, text = len(text), text[start.end() :]
    while True:
        entries, at = [], 0
        while True:
            at = _BETWEEN.match(text, at).end()  # type: ignore[union-attr]
            try:
                entry, at = decode(text, at)
            except (ValueError, RecursionError):
                break
            entries.append(entry)
        yield entries, text.startswith("]", at)
        more = read_at(path, offset, _BLOCK)
        if text.startswith("]", at) or not more or len(text) - at > LONGEST_LINE:
            return
        offset, text = offset + len(more), text[at:] + more.decode("latin-1")
