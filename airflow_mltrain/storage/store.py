"""Small objects under one URL, read and written one call at a time."""

import contextlib
import copy
import fcntl
import os
import uuid
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, NamedTuple, Protocol, Self

from obstore import exceptions
from obstore.store import LocalStore

from airflow_mltrain.model.bundle import Content
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.urls import Url

from .clients import Client, open_client, storage_errors
from .credentials import Credentials, storage_credentials

_RETRIES = 2  # Few, since whoever polls a store tries again anyway.
_IN_ONE_PART = 8 * 2**20


class Tag(NamedTuple):
    """One content of an object. Cloud Storage goes by `version`, and the others by `e_tag`."""

    e_tag: str | None
    version: str | None


class Objects(Protocol):
    """What the code above the backends needs of a `Store`."""

    @property
    def url(self) -> Url: ...

    def at(self, url: Url) -> "Objects": ...

    def read(self, name: str = "", start: int = 0, length: int | None = None) -> bytes | None: ...

    def write(self, name: str, content: bytes) -> None: ...

    def create(self, name: str, content: bytes) -> bool: ...

    def delete(self, name: str) -> None: ...


class Store:
    """A bucket's prefix or a local folder. Names are relative to it, and `""` is the URL itself.

    Every call blocks, and may raise `Refused` or `Unavailable`. Threads may share a store.
    """

    def __init__(
        self,
        url: Url,
        access: Credentials | str | None,
        retries: int = _RETRIES,
        patience: timedelta | None = None,
    ) -> None:
        """`access` is a connection's id, or None for the usual one, or what was read from one."""
        self.url = url
        self.client: Client | LocalStore
        if url.kind == "file":
            self.client = LocalStore()
        else:
            found = access if isinstance(access, Credentials) else storage_credentials(url, access)
            self.client = open_client(url, found, retries, patience)

    def at(self, url: Url) -> Self:
        """Another place in the same bucket, through the same client."""
        other = copy.copy(self)
        other.url = url
        return other

    def read(self, name: str = "", start: int = 0, length: int | None = None) -> bytes | None:
        """The object's bytes from `start` on, or None if there is no such object."""
        with self._unless_absent("read", name) as key:
            if not start and length is None:
                return bytes(self.client.get(key).bytes())
            size = self.client.head(key)["size"]
            size = size if length is None else min(size, start + length)
            return bytes(self.client.get_range(key, start=start, end=size)) if size > start else b""
        return None

    def write(self, name: str, content: Content) -> None:
        """Readers see the old content or the new, never a part."""
        with storage_errors("write", self.url / name):
            if isinstance(content, bytes) or len(content) <= _IN_ONE_PART:
                self.client.put(self._key(name), bytes(content))
            else:
                self.client.put(self._key(name), iter(content), max_concurrency=4)

    def create(self, name: str, content: bytes) -> bool:
        """Write an object unless there is one, and say whether it was written."""
        with storage_errors("write", self.url / name):
            try:
                self.client.put(self._key(name), content, mode="create")
            except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
                return False
            except exceptions.GenericError as error:
                if "NotImplemented" not in str(error):  # Some S3 servers have no conditional put.
                    raise
                self.client.put(self._key(name), content)
        return True

    def read_tagged(self, name: str) -> tuple[bytes, Tag] | None:
        with self._unless_absent("read", name) as key:
            reply = self.client.get(key)
            tag, content = Tag(reply.meta["e_tag"], reply.meta["version"]), bytes(reply.bytes())
            # A disk may give a new file the number, the time and the size of an old one.
            return content, Tag(content.hex(), None) if self.url.kind == "file" else tag
        return None

    def replace(self, name: str, content: bytes, seen: Tag | None) -> bool:
        """Write an object only if it is as `seen`, or absent for None. Say whether it was."""
        if self.url.kind == "file":
            with self._alone():
                found = self.read_tagged(name)
                if is_as_seen := (found and found[1]) == seen:
                    self.write(name, content)
                return is_as_seen
        condition: Any = {k: it for k, it in seen._asdict().items() if it} if seen else "create"
        with storage_errors("write", self.url / name):
            try:
                self.client.put(self._key(name), content, mode=condition)
            except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
                return False
        return True

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        """The kernel lets go for a process that is killed."""
        with open((self.url / ".mltrain-lock").path, "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def delete(self, name: str) -> None:
        """Deleting what is absent is no error."""
        with self._unless_absent("delete", name) as key:
            self.client.delete(key)

    def _key(self, name: str) -> str:
        path = (self.url / name).path
        return os.path.abspath(path).lstrip("/") if self.url.kind == "file" else path

    @contextlib.contextmanager
    def _unless_absent(self, verb: str, name: str) -> Iterator[str]:
        with contextlib.suppress(FileNotFoundError), storage_errors(verb, self.url / name):
            yield self._key(name)


def probe(store: Objects) -> None:
    """Raise unless we may write, read and delete there."""
    store.create(name := f".mltrain-doctor-{uuid.uuid4().hex}", b"probe")
    try:
        store.read(name)
    finally:
        store.delete(name)


def require_conditional_put(store: Objects, name: str) -> None:
    """Some servers refuse the condition, and some ignore it. It leaves an object of this name."""
    if all(store.create(name, b"1") for _ in range(2)):
        raise BadArgument(
            "storage",
            str(store.url.parent),
            "cannot write a file only if it is absent, so two workers could each start a job.",
            "Use a server with conditional writes (If-None-Match), or a single target.",
        )
