"""Stores the log in pieces while the job runs.

Pieces wait on the node's disk, so slow storage costs no memory and never holds up the command.
"""

from __future__ import annotations

import os
import threading
import time
from typing import BinaryIO, Callable

from ..stores import Store
from ..threads import Periodic

_LARGEST_PIECE = 16 * 2**20


class LogArchive:
    def __init__(self, spool: str, say: Callable[[str], None]) -> None:
        os.makedirs(spool)
        self._spool = spool
        self._say = say
        self._lock = threading.Lock()
        self._piece: BinaryIO | None = None
        self._count = 0
        self._sealed: list[int] = []
        self._born = self._opened = time.monotonic()
        self._lost_bytes = 0
        self._destination: tuple[Store, str] | None = None
        self._uploads: Periodic | None = None

    def write(self, data: bytes) -> None:
        with self._lock:
            try:
                if not self._piece:
                    self._piece = open(self._path(self._count), "wb", buffering=0)  # noqa: SIM115
                    self._opened = time.monotonic()
                self._lost_bytes += len(data) - self._piece.write(data)
                if self._piece.tell() >= _LARGEST_PIECE:
                    self._seal()
            except OSError:
                self._lost_bytes += len(data)

    def store_in(self, store: Store, prefix: str) -> None:
        """Begin to upload. Only now is it known which start and rank this is."""
        self._destination = store, prefix
        self._uploads = Periodic(self._upload_due, 0.25, self._complain)

    def flush(self) -> None:
        """Store all that was written so far, and stop uploading in the background."""
        if self._uploads:
            self._uploads.stop()
        if self._lost_bytes:
            lost, self._lost_bytes = self._lost_bytes, 0
            self._say(f"The stored log lacks {lost} bytes, for which the node's disk had no room.")
        with self._lock:
            self._seal()
        try:
            self._upload_sealed()
        except Exception as error:
            self._complain(error)

    def _upload_due(self) -> None:
        with self._lock:
            now = time.monotonic()
            # Prompt while someone is likely to watch, and a few thousand pieces a day at most.
            if now - self._opened > min(30, 1 + (now - self._born) / 30):
                self._seal()
        self._upload_sealed()

    def _seal(self) -> None:
        if self._piece:
            self._piece.close()
            self._piece = None
            self._sealed.append(self._count)
            self._count += 1

    def _upload_sealed(self) -> None:
        while self._destination and self._sealed:
            store, prefix = self._destination
            number = self._sealed[0]
            store.move_file(self._path(number), f"{prefix}-{number:08d}.log")
            del self._sealed[0]

    def _path(self, number: int) -> str:
        return os.path.join(self._spool, str(number))

    def _complain(self, error: Exception) -> None:
        self._say(f"The log could not be stored: {error}")
