"""Looks for files below some folders, with a bounded effort however large those are."""

from __future__ import annotations

import heapq
import os
import time
from contextlib import suppress
from itertools import islice
from typing import Callable, Iterable, NamedTuple

_MOST_FOLDERS = 2000
_MOST_ENTRIES = 100_000
_MOST_OF_A_FOLDER = 200
"""Of its subfolders, and of its wanted files. The newest are taken."""
_LARGE = 500
_SETTLED = 2.0
"""Seconds after which a folder's time tells of any further change."""
_OF_THE_SYSTEM = ("bin", "boot", "dev", "etc", "lib", "lib64", "proc", "sbin", "sys", "usr")
_OF_OTHERS = ("site-packages", "dist-packages", "node_modules", "__pycache__", "wandb")


class _Listing(NamedTuple):
    folders: list[str]
    files: list[str]


class Search:
    """It follows no link, and enters no other file system and no hidden folder."""

    def __init__(
        self, roots: Iterable[str], skipped: Iterable[str], is_wanted: Callable[[str], bool]
    ) -> None:
        self._roots = list(dict.fromkeys(map(os.path.realpath, roots)))
        self._skipped = {*map(os.path.realpath, skipped), *self._roots}
        self._skipped.update(f"/{name}" for name in _OF_THE_SYSTEM)
        self._is_wanted = is_wanted
        self._large: dict[str, tuple[float, _Listing]] = {}

    def files(self, since: float, seconds: float) -> dict[str, os.stat_result]:
        """Folders that changed after `since` come first, and of those the least deep."""
        give_up = time.monotonic() + seconds
        found: dict[str, os.stat_result] = {}
        waiting = [(False, 0, path, at) for path, at in _statuses(self._roots).items()]
        heapq.heapify(waiting)
        for _ in range(_MOST_FOLDERS):
            if not waiting or time.monotonic() > give_up:
                break
            _, depth, folder, status = heapq.heappop(waiting)
            listing = self._list(folder, status.st_mtime)
            found.update(_statuses(listing.files))
            for path, at in _statuses(listing.folders).items():
                if at.st_dev == status.st_dev:
                    heapq.heappush(waiting, (at.st_mtime < since, depth + 1, path, at))
        return found

    def _list(self, folder: str, modified: float) -> _Listing:
        if folder in self._large and self._large[folder][0] == modified:
            return self._large[folder][1]
        is_settled = time.time() - modified > _SETTLED
        folders, files, count = [], [], 0
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in islice(entries, _MOST_ENTRIES):
                count += 1
                if not entry.is_dir(follow_symlinks=False):
                    if self._is_wanted(entry.name):
                        files.append(entry.path)
                elif entry.name[0] != "." and entry.name not in _OF_OTHERS:
                    folders.append(entry.path)
        listing = _Listing(
            _newest([at for at in folders if at not in self._skipped]), _newest(files)
        )
        if count > _LARGE and is_settled and len(self._large) < _MOST_FOLDERS:
            self._large[folder] = modified, listing
        return listing


def _newest(paths: list[str]) -> list[str]:
    if len(paths) <= _MOST_OF_A_FOLDER:
        return paths
    times = {path: at.st_mtime for path in paths for at in _statuses([path]).values()}
    return heapq.nlargest(_MOST_OF_A_FOLDER, times, key=times.__getitem__)


def _statuses(paths: Iterable[str]) -> dict[str, os.stat_result]:
    found = {}
    for path in paths:
        with suppress(OSError):
            found[path] = os.lstat(path)
    return found
