"""Reads files one after the other, so that a later fold's values never precede an earlier one's."""

from __future__ import annotations

from collections import deque
from typing import Callable, Iterable, Iterator, Tuple

from .board import Row

Batch = Tuple[str, Iterable[Row]]
"""Some rows, and their source."""


class Rounds:
    def __init__(self, readers: Callable[[], Iterable[Iterator[Batch]]]) -> None:
        self.error: OSError | None = None
        self._readers = readers
        self._unread: deque[Iterator[Batch]] = deque()

    def read(self) -> Iterator[Batch]:
        """End the round that the last caller left, and make one more."""
        yield from self._rest()
        self._unread.extend(self._readers())
        yield from self._rest()

    def _rest(self) -> Iterator[Batch]:
        while self._unread:
            try:
                batch = next(self._unread[0], None)
            except OSError as error:
                self.error, batch = error, None
            if batch:
                yield batch
            else:
                self._unread.popleft()
