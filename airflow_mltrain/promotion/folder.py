"""A place in storage that serving reads: `versions/ID/`, `versions/ID.json` and `current.json`."""

import logging
from typing import TypeVar

from msgspec.structs import replace

from airflow_mltrain.launcher.protocol.selection import OURS
from airflow_mltrain.model.errors import BadArgument, Refused
from airflow_mltrain.model.formats import Format, Unreadable
from airflow_mltrain.model.urls import Url
from airflow_mltrain.storage.credentials import storage_credentials
from airflow_mltrain.storage.staging.lock import Lock
from airflow_mltrain.storage.staging.survey import open_place
from airflow_mltrain.storage.store import Store, Tag

from .formats import Current, Version
from .output import Output

log = logging.getLogger(__name__)
F = TypeVar("F", bound=Format)

CURRENT, VERSIONS = "current.json", "versions"


class Folder:
    def __init__(self, url: Url, conn_id: str | None) -> None:
        self._url, self._conn_id = url, conn_id
        access = storage_credentials(url, conn_id) if url.is_bucket else None
        self._store = Store(url, access, retries=8)
        self._seen: Tag | None = None

    def __str__(self) -> str:
        return str(self._url)

    def find(self, version_id: str) -> Version | None:
        stored = self._store.read(name := _record_of(version_id))
        return None if stored is None else self._parse(name, stored, Version)

    def files_of(self, version_id: str) -> Output:
        return Output(self._url / VERSIONS / version_id, self._conn_id, is_kept=True)

    def keep(self, version: Version, output: Output) -> None:
        if self.find(version.id):
            return
        versions = open_place(self._url / VERSIONS, self._conn_id, "storage_conn_id")
        # Two runs that share a cached model must not write to a folder that one has finished.
        (lock := Lock(versions, f"{OURS}lock-{version.id}")).acquire()
        try:
            if not self.find(version.id):
                log.info("Copying %s to %s.", output.url, versions.url / version.id)
                output.copy_to(versions / version.id, lock.check)
                lock.confirm()
                self._store.write(_record_of(version.id), version.to_text().encode())
        finally:
            lock.release()

    def current(self) -> Current | None:
        if (found := self._store.read_tagged(CURRENT)) is None:
            self._seen = None
            return None
        content, self._seen = found
        return self._parse(CURRENT, content, Current)

    def replace(self, new: Current) -> None:
        self._require_conditions(_record_of(new.id))
        new = replace(new, uri=str(self.files_of(new.id).url))
        self._store.replace(CURRENT, new.to_text().encode(), self._seen)

    def settle(self, own: Current) -> None:
        """A conditional write displaces nothing unseen."""

    def _require_conditions(self, name: str) -> None:
        """Some servers ignore them. Such a one only writes the record again, as it is."""
        record = self._store.read(name) or b""
        if any(self._store.replace(name, record, seen) for seen in (None, Tag('"0"', "1"))):
            fault = "is on a server that ignores conditions, so a worse model could win a race."
            fix = "Use a server with conditional writes (If-Match and If-None-Match)."
            raise BadArgument("to", self._url, fault, fix)

    def _parse(self, name: str, content: bytes, kind: type[F]) -> F:
        try:
            return kind.read(content)
        except Unreadable as error:
            fix = "If it is not ours, name another place. Otherwise mend or delete it."
            raise Refused(f"{self._url / name} cannot be read, since {error}.", fix) from None


def _record_of(version_id: str) -> str:
    return f"{VERSIONS}/{version_id}.json"
