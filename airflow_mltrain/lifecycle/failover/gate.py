"""Airflow's side of `launcher/gate.py`: shuts a job out while its service cannot say anything."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import msgspec

from airflow_mltrain.backends.base import OpensRecords
from airflow_mltrain.config.lookups import doubting
from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.launcher.protocol.report import Report
from airflow_mltrain.model.errors import Refused, Unavailable
from airflow_mltrain.model.status import Failure
from airflow_mltrain.model.urls import parse_url
from airflow_mltrain.storage.record import RecordStores, read_report
from airflow_mltrain.storage.store import Objects

from ..handle import JobHandle
from .turns import Site

T = TypeVar("T")

_stores = RecordStores()


class Gate:
    """Each method gives None where the job's storage is out of reach."""

    def __init__(self, handle: JobHandle, site: Site | None) -> None:
        self._handle, self._site = handle, site

    def close(self, why: Failure | None = None) -> None:
        """The first reason stays, for a waiter that only sees the job cancelled."""
        self._use(lambda store: store.create(self._path("closed"), msgspec.json.encode(why)))

    def is_closed(self) -> bool | None:
        return self._use(lambda store: store.read(self._path("closed")) is not None)

    def shuts_out(self) -> bool | None:
        """Tell whether the job will never train again. One that is training keeps its gate open."""

        def shut(store: Objects) -> bool:
            if store.read(self._path("entered")) is not None:
                return False
            store.create(self._path("closed"), msgspec.json.encode(None))
            return store.read(self._path("entered")) is None

        return self._use(shut)

    def reason(self) -> Failure | None:
        with suppress(msgspec.DecodeError):
            why = self._use(lambda store: store.read(self._path("closed")))
            return msgspec.json.decode(why or b"", type=Failure)
        return None

    def reports(self) -> list[Report] | None:
        """The generation's latest, if there is one."""

        def read(store: Objects) -> list[Report]:
            return list(filter(None, [read_report(store.read, self._handle.job.identity)]))

        return self._use(read)

    def _path(self, name: str) -> str:
        job = self._handle.job.identity
        return paths.gate(job.generation.token, job.name, name)

    def _use(self, act: Callable[[Objects], T]) -> T | None:
        with suppress(Refused, Unavailable), doubting():
            if store := self._open():
                return act(store)
        return None

    def _open(self) -> Objects | None:
        if not (self._site and self._site.record):
            return None
        backend, job, conn_id = self._handle.open_backend(), self._handle.job, self._site.conn_id
        own = backend.record(job) if isinstance(backend, OpensRecords) and job.notes else None
        return own or _stores.open(
            parse_url("storage", self._site.record), conn_id, lambda: conn_id
        )
