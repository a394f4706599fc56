"""A storage as `clean` sees it: one folder at a time, with the time of each file."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from stat import S_ISREG
from typing import NamedTuple, TypeVar

from airflow_mltrain.launcher.protocol.selection import folders_of
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.urls import Url
from airflow_mltrain.storage.credentials import storage_credentials
from airflow_mltrain.storage.staging.bucket import Bucket
from airflow_mltrain.storage.staging.disk import Disk

T = TypeVar("T")
R = TypeVar("R")


class Stored(NamedTuple):
    size: int
    time: float
    is_plain: bool = True
    """False for a link, or for anything else that is no regular file."""
    arrived: float = 0.0
    """On a disk, where a file that is moved or copied may keep its `time`."""


Listing = dict[str, Stored]


class _Disk(Disk):
    def top(self) -> list[str]:
        with self._errors("list", ""), os.scandir(self._root) as scan:
            return [entry.name for entry in scan if not entry.is_symlink()]

    def listing(self, folder: str) -> Listing:
        return dict(self._under(folder, ""))

    def _under(self, folder: str, prefix: str) -> Iterator[tuple[str, Stored]]:
        gone = suppress(FileNotFoundError, NotADirectoryError)
        with self._errors("list", folder), gone, os.scandir(self._path(folder)) as scan:
            for entry in scan:
                if entry.is_dir(follow_symlinks=False):
                    yield from self._under(f"{folder}/{entry.name}", f"{prefix}{entry.name}/")
                    continue
                with gone:
                    at = entry.stat(follow_symlinks=False)
                    stored = Stored(at.st_size, at.st_mtime, S_ISREG(at.st_mode), at.st_ctime)
                    yield prefix + entry.name, stored


class _Bucket(Bucket):
    def top(self) -> list[str]:
        with self._errors("list", ""):
            found = self._client.list_with_delimiter(self.url.path or None)
        paths = [*found["common_prefixes"], *(each["path"] for each in found["objects"])]
        return sorted({path.rpartition("/")[2] for path in paths})

    def listing(self, folder: str) -> Listing:
        prefix = self._key(folder)
        with self._errors("list", folder):
            found = {
                each["path"][len(prefix) + 1 :]: Stored(
                    each["size"], each["last_modified"].timestamp()
                )
                for each in self._whole_listing(prefix)
            }
        folders = folders_of(found)
        return {name: each for name, each in found.items() if each.size or name not in folders}


Storage = _Disk | _Bucket


def open_storage(url: Url, conn_id: str | None) -> Storage:
    if url.is_bucket:
        return _Bucket(url, storage_credentials(url, conn_id))
    if url.kind != "file":
        fix = "Name a bucket, or the folder at which it is mounted on this machine."
        raise BadArgument("storage", str(url), "is no storage that Airflow can list.", fix)
    if not os.path.isdir(url.path):
        fix = "Give the storage= of your tasks."
        raise BadArgument("storage", str(url), "is no folder on this machine.", fix)
    return _Disk(url)


def same_for_all_spellings(url: Url) -> tuple[str, str, str]:
    return url.kind, url.bucket, os.path.realpath(url.path) if url.kind == "file" else url.path


def in_threads(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(function, items))
