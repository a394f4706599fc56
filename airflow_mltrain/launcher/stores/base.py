"""What every store can do. Names are relative to its location, and use `/`."""

from __future__ import annotations

import copy
import os
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Callable, Collection, Iterable, Mapping, NamedTuple, TypeVar

from ..failure import Failure
from ..protocol import replies, unsized
from ..protocol.plan import Location
from ..protocol.selection import OURS
from ..threads import check_wanted, in_parallel

T = TypeVar("T")
S = TypeVar("S", bound="Store")

_PAUSES = (0.1, 0.4, 1.5, 4.0, 8.0, 16.0)
_PATIENCE = 10.0
_listeners: list[Callable[[str], None]] = []


class StoreError(Failure):
    def __init__(self, message: str, *, retryable: bool = True) -> None:
        super().__init__("storage", message, retryable=retryable)


class Transient(StoreError):
    """A fault that may pass within seconds."""


class Archived(StoreError):
    def __init__(self, uri: str) -> None:
        super().__init__(f"{uri} is archived, and cannot be read.", retryable=False)
        self.advice = replies.RESTORE_IT


def report_delays_to(say: Callable[[str], None]) -> None:
    """Have it said when storage keeps the job waiting, at most once in a while for all threads."""
    latest = float("-inf")

    def report(text: str) -> None:
        nonlocal latest
        if time.monotonic() - latest > _PATIENCE:
            latest = time.monotonic()
            say(text)

    _listeners.append(report)


def with_retries(call: Callable[[], T]) -> T:
    began = time.monotonic()
    for number, pause in enumerate(_PAUSES, 1):
        check_wanted()
        try:
            return call()
        except Transient as error:
            for report in _listeners if time.monotonic() - began > _PATIENCE else ():
                report(f"Storage failed in try {number} of {len(_PAUSES) + 1}. {error}")
            time.sleep(pause * (0.75 + os.urandom(1)[0] / 512))
    return call()


class Entry(NamedTuple):
    size: int
    stamp: str
    """Changes when the content does."""
    time: float = 0.0
    """When it was written, as finely as both a listing and `stat` tell it."""
    encoding: str = ""
    """Its `Content-Encoding`. A listing need not tell."""


class Store(ABC):
    """Every method raises `StoreError`, after it has retried what may pass."""

    def __init__(self, location: Location) -> None:
        self.location = location

    def __truediv__(self: S, name: str) -> S:
        """The empty name is this place itself."""
        return self._at(self.location / name) if name else self

    def split(self: S) -> tuple[S, str]:
        """The folder that holds this location, and its name there."""
        address, _, name = self.location.address.rstrip("/").rpartition("/")
        uri = self.location.uri.rstrip("/").rpartition("/")[0]
        return self._at(Location(self.location.kind, address, uri, self.location.query_env)), name

    def _at(self: S, location: Location) -> S:
        other = copy.copy(self)
        other.location = location
        return other

    def from_top(self: S) -> tuple[S, str]:
        """The bucket or the mount that holds this location, and its path there."""
        store, path = self, ""
        while not store.is_top:
            store, name = store.split()
            path = f"{name}/{path}"
        return store, path.strip("/")

    @property
    @abstractmethod
    def is_top(self) -> bool: ...

    def as_file(self) -> Entry | None:
        """Describe the location itself, if it is a file that we may see."""
        top, path = self.from_top()
        return top.visible([path]).get(path) if path else None

    def visible(self, names: Collection[str]) -> dict[str, Entry]:
        """Like `stat`, less what we may not ask about: rights to a file open no neighbour."""
        try:
            return self.stat(names) if names else {}
        except StoreError as error:
            if error.retryable:
                raise
        found: dict[str, Entry] = {}
        if len(names) > 1:
            in_parallel(lambda name: found.update(self.visible([name])), names)
        return found

    @abstractmethod
    def stat(self, names: Collection[str]) -> dict[str, Entry]:
        """Describe those of them that are files. A folder's marker is none."""

    @abstractmethod
    def list(self) -> dict[str, Entry]:
        """Every file at any depth. A folder that does not exist is empty."""

    @abstractmethod
    def read(self, name: str) -> bytes:
        """A file that does not exist is empty."""

    @abstractmethod
    def write(self, name: str, content: bytes) -> None:
        """A reader sees all of the content or none of it."""

    @abstractmethod
    def delete(self, names: Iterable[str]) -> None:
        """A file that is already gone is no error."""

    @abstractmethod
    def download(self, files: Mapping[str, Entry], folder: str) -> None: ...

    @abstractmethod
    def upload(self, folder: str, names: Iterable[str]) -> None: ...

    @abstractmethod
    def upload_file(self, path: str, name: str) -> None: ...

    def fetch(self, files: Mapping[str, Entry], folder: str) -> None:
        """Download what others stored, and unpack what has `Content-Encoding: gzip`."""
        self.download(files, folder)
        suspects = [name for name in files if _may_be_wrapped(os.path.join(folder, name))]
        for name, entry in self.visible(suspects).items():
            if replies.is_wrapped(name, entry.encoding):
                unwrap(os.path.join(folder, name))

    def try_upload(self, path: str) -> None:
        """Raise unless this small file can be stored here, the way that a model would be."""
        name = f"{OURS}probe-{os.urandom(6).hex()}"
        self.upload_file(path, name)
        with suppress(StoreError):  # A place for outputs need not let us delete.
            self.delete([name])

    def move(self, folder: str, names: Iterable[str]) -> None:
        """Upload files that nothing will change again, so that the store may share them."""
        self.upload(folder, names)

    def move_file(self, path: str, name: str) -> None:
        self.upload_file(path, name)
        os.unlink(path)


def _may_be_wrapped(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(2) == replies.GZIP_START and replies.is_wrapped(path, "gzip")


def unwrap(path: str) -> None:
    import gzip
    import zlib

    name = os.path.basename(path)
    draft = os.path.join(os.path.dirname(path), f"{OURS}{os.urandom(6).hex()}")
    try:
        with gzip.open(path) as packed, open(draft, "wb") as file:
            chunks = iter(lambda: packed.read(2**20), b"")
            file.writelines(unsized.within_room(chunks, os.path.dirname(path)))
    except unsized.Endless as error:
        os.unlink(draft)
        raise StoreError(f"{name}, unpacked, {error}", retryable=False) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise StoreError(f"{name} has Content-Encoding: gzip, and is damaged: {error}") from None
    os.replace(draft, path)


def checked(name: str) -> str:
    """Pass a name that came from elsewhere, if it stays in its folder."""
    if name.startswith("/") or ".." in name.split("/") or "\0" in name:
        raise StoreError(f"The file name {name!r} leads out of its folder.", retryable=False)
    return name


def local_path(folder: str, name: str) -> str:
    """Make the folders that a file needs."""
    path = os.path.join(folder, checked(name))
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return path
