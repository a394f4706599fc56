"""Holds a container's log open between two reads.

A new request sees only the node's current log file, and nothing of a pod that has been deleted.
An open stream crosses a rotation, and gets an evicted pod's last words.
"""

import contextlib
import threading
import time
from collections.abc import Generator

from airflow_mltrain.model.errors import Refused, Unavailable

from .api import NoLog
from .log_lines import Position, lines_after

_BUFFER_SIZE = 2 * 2**20
_ABANDONED_AFTER = 300.0
_LAST_LINES_TIMEOUT = 2.0


class Follower:
    def __init__(self, chunks: Generator[bytes], start: Position) -> None:
        self.position = start
        """Where the text that `take` gives next begins."""
        self._end = start
        self._buffer = bytearray()
        self._taken_at = time.monotonic()
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._follow, args=[chunks], daemon=True)
        self._thread.start()

    @property
    def is_open(self) -> bool:
        return self._thread.is_alive()

    @property
    def is_abandoned(self) -> bool:
        return time.monotonic() - self._taken_at > _ABANDONED_AFTER

    @property
    def is_full(self) -> bool:
        return len(self._buffer) >= _BUFFER_SIZE

    def await_last_lines(self) -> None:
        """Give the stream of a container that has ended a moment to end too."""
        if not self.is_full:
            self._thread.join(_LAST_LINES_TIMEOUT)

    def take(self) -> tuple[bytes, Position]:
        with self._changed:
            text, self.position = bytes(self._buffer), self._end
            self._buffer.clear()
            self._taken_at = time.monotonic()
            self._changed.notify()
            return text, self.position

    def _follow(self, chunks: Generator[bytes]) -> None:
        # However the stream ends, the next read asks again, and meets any lasting error itself.
        with contextlib.closing(chunks), contextlib.suppress(NoLog, Refused, Unavailable):
            for line in lines_after(self.position, chunks, is_whole=False):
                with self._changed:
                    has_room = self._changed.wait_for(lambda: not self.is_full, _ABANDONED_AFTER)
                    if not has_room or self.is_abandoned:
                        return
                    self._buffer += line.text
                    self._end = line.position
