"""The job's log: what the commands print, and the launcher's own lines, without secrets."""

from __future__ import annotations

import fcntl
import os
import select
import sys
import threading
import time
from contextlib import suppress
from typing import Callable

from ..protocol.report import WARNING_PREFIX
from .redaction import Redactor

_PIPE_SIZE = 2**20
_F_SETPIPE_SZ = 1031
_TAIL_BYTES = 4000
_PATIENCE = 1.0
"""Seconds that a line of ours waits for the command to finish its own."""


class Log:
    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._copy: Callable[[bytes], None] = lambda data: None
        self._listeners: list[Callable[[bytes], None]] = []
        self._lock = threading.Lock()
        self._reading = threading.Lock()
        self._tail = b""
        self._is_mid_line = False
        self._waiting = b""
        self._waiting_since = 0.0
        self._give_up = float("inf")
        self._source, self.pipe = os.pipe()
        if sys.platform == "linux":
            with suppress(OSError):
                fcntl.fcntl(self.pipe, _F_SETPIPE_SZ, _PIPE_SIZE)
        self._pump = threading.Thread(target=self._read_pipe, daemon=True)
        self._pump.start()

    def copy_to(self, write: Callable[[bytes], None]) -> None:
        self._copy = write

    def listen(self, hear: Callable[[bytes], None]) -> None:
        """Pass on what the commands print from now on. They wait for `hear`, so be quick."""
        give_up = time.monotonic() + _PATIENCE
        while select.select([self._source], [], [], 0)[0] and time.monotonic() < give_up:
            time.sleep(0.002)
        with self._reading:
            self._listeners = [*self._listeners, hear]

    @property
    def tail(self) -> str:
        """The end of what the commands printed."""
        return self._tail.decode(errors="replace").replace("\0", "")

    def say(self, text: str) -> None:
        self.add_line(f"mltrain: {self._redactor.hide_in_names(text)}")

    def warn(self, text: str) -> None:
        self.add_line(WARNING_PREFIX + self._redactor.hide_in_names(text))

    def add_line(self, line: str) -> None:
        """Put a line between two of the command's. It must hold no secret."""
        with self._lock:
            if not self._waiting:
                self._waiting_since = time.monotonic()
            self._waiting += line.encode() + b"\n"
            if not self._is_mid_line or not self._pump.is_alive():
                self._write_waiting()

    def drain(self) -> None:
        """Read what the commands left in the pipe. Call it when they have all ended."""
        if self._give_up == float("inf"):
            # The limit is for a daemon that got away with the pipe still open.
            self._give_up = time.monotonic() + 2
            os.close(self.pipe)
        self._pump.join()
        with self._lock:
            self._write_waiting()

    def _read_pipe(self) -> None:
        while True:
            is_last = time.monotonic() > self._give_up
            is_ready = bool(select.select([self._source], [], [], 0.25)[0])
            with self._reading:
                data = os.read(self._source, _PIPE_SIZE) if is_ready else b""
                listeners = self._listeners
            self._pass_on(self._redactor.feed(data), listeners)
            if is_last or (is_ready and not data):
                self._pass_on(self._redactor.flush(), listeners)
                return
            if len(data) < 2**15:
                # Waking for each small write would slow the writer down several times over.
                time.sleep(0.002)

    def _pass_on(self, data: bytes, listeners: list[Callable[[bytes], None]]) -> None:
        for hear in listeners if data else ():
            hear(data)
        with self._lock:
            self._tail = (self._tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
            end = data.rfind(b"\n") + 1 if self._waiting else 0
            self._write(data[:end])
            if end or time.monotonic() - self._waiting_since > _PATIENCE:
                self._write_waiting()
            self._write(data[end:])

    def _write_waiting(self) -> None:
        if self._waiting:
            self._write(b"\n" * self._is_mid_line + self._waiting)
            self._waiting = b""

    def _write(self, data: bytes) -> None:
        if not data:
            return
        self._is_mid_line = not data.endswith(b"\n")
        self._copy(data)
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[os.write(1, rest) :]
            except BlockingIOError:
                select.select([], [1], [])
            except OSError:
                return  # A reader that went away is no reason to stop training.
