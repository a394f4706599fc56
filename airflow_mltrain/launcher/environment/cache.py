"""Folders that are built once for each node, and that its jobs then share."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import shutil
import time
from contextlib import suppress
from typing import Callable

from ..files import try_flock
from ..process.halt import wait_until

_VERSION = 1
_PRIVATE = "own-"
_KEPT_FOR = 7 * 86400


class Cache:
    """Beside each folder are `.ready`, and two locks: one to build it, one to keep it."""

    def __init__(
        self, root: str, wait: Callable[[Callable[[], bool]], object] = wait_until
    ) -> None:
        # The jobs of a node may run as several users, who cannot write in each other's folders.
        self.root = f"{root}-{os.getuid()}"
        os.makedirs(self.root, exist_ok=True)
        self._wait = wait
        self._held: dict[str, int] = {}

    def keep(self, key: object) -> bool:
        """Say whether it has been built, and save it from eviction."""
        self._hold(folder := self._folder(key))
        return os.path.exists(f"{folder}.ready")

    def private(self) -> str:
        """A new folder on the same disk. It is never ready, so it goes once this process has."""
        self.evict_until(lambda: True)
        self._hold(folder := os.path.join(self.root, f"{_PRIVATE}{os.urandom(8).hex()}"))
        os.mkdir(folder)
        return folder

    def get(
        self,
        key: object,
        build: Callable[[str], None],
        is_intact: Callable[[str], bool] = lambda folder: True,
    ) -> str:
        """The folder stays for as long as this process lives."""
        folder = self._folder(key)
        if self.keep(key) and not is_intact(folder):
            # Other jobs may be using it, so it is left to be evicted.
            os.close(self._held.pop(folder))
            return self.get([key], build, is_intact)
        building = _open_lock(f"{folder}.build")
        try:
            self._wait(lambda: try_flock(building))
            if not (os.path.exists(f"{folder}.ready") and os.path.isdir(folder)):
                _remove(folder)
                self.evict_until(lambda: True)
                os.mkdir(folder)
                try:
                    build(folder)
                except BaseException:
                    _remove(folder)
                    raise
            # Its date is that of the latest use.
            open(f"{folder}.ready", "wb").close()
        finally:
            os.close(building)
        return folder

    def evict_until(self, is_enough: Callable[[], bool]) -> None:
        """Remove folders that no job is using, the longest unused first, and all old ones."""
        folders = [entry.path for entry in os.scandir(self.root) if entry.is_dir()]
        for folder in sorted(folders, key=_last_used):
            if time.time() - _last_used(folder) < _KEPT_FOR and is_enough():
                return
            with suppress(OSError):
                lock = _open_lock(f"{folder}.use")
                try:
                    if try_flock(lock):
                        _remove(folder)
                        if os.path.basename(folder).startswith(_PRIVATE):
                            os.unlink(f"{folder}.use")
                finally:
                    os.close(lock)

    def _folder(self, key: object) -> str:
        name = hashlib.sha256(json.dumps([_VERSION, key]).encode()).hexdigest()[:24]
        return os.path.join(self.root, name)

    def _hold(self, folder: str) -> None:
        if folder not in self._held:
            self._held[folder] = _open_lock(f"{folder}.use")
            fcntl.flock(self._held[folder], fcntl.LOCK_SH)


def _open_lock(path: str) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o666)


def _last_used(folder: str) -> float:
    try:
        return os.path.getmtime(f"{folder}.ready")
    except OSError:
        return 0.0


def _remove(folder: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(f"{folder}.ready")
    shutil.rmtree(folder, ignore_errors=True)
