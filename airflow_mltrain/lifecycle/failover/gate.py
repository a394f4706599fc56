"""Airflow's side of `launcher/gate.py`: shuts a job out while its service cannot say anything."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar

import msgspec

from airflow_mltrain.backends.base import OpensRecords
from airflow_mltrain.config.lookups import doubting
from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.launcher.protocol.activity import Activity
from airflow_mltrain.launcher.protocol.report import Report
from airflow_mltrain.model.errors import Refused, Unavailable
from airflow_mltrain.model.status import Failure
from airflow_mltrain.model.urls import parse_url
from airflow_mltrain.storage.record import RecordStores, read_report
from airflow_mltrain.storage.store import Objects

from ..handle import JobHandle
from ..record import read_activity
from .turns import Turn, without_secrets

T = TypeVar("T")

_stores = RecordStores()


class Traces(NamedTuple):
    """What the launchers have left in a target's storage."""

    report: Report | None
    """The generation's latest, which may be from an earlier job."""
    activity: Activity


class Gate:
    """Each method gives None where the job's storage is out of reach.

    A closed gate also tells every waiter that the job is to stop, and why. So for a target whose
    storage only its nodes can reach, that note goes into the task's own.
    """

    def __init__(self, turn: Turn, handle: JobHandle) -> None:
        self._handle = handle
        self._is_shared = bool(turn.site and turn.site.record)
        """Whether the job sees what we write, and we what it writes."""
        self._site = turn.site if self._is_shared else turn.home

    def close(self, why: Failure | None = None) -> bool | None:
        """The first reason stays. A job that has ended by itself needs none."""
        note = msgspec.json.encode(why and without_secrets(why))
        return self._use(lambda store: store.create(self._path("closed"), note))

    def reason(self) -> Failure | None:
        with suppress(msgspec.DecodeError):
            note = self._use(lambda store: store.read(self._path("closed")))
            return msgspec.json.decode(note or b"", type=Failure)
        return None

    def shuts_out(self, why: Failure) -> bool | None:
        """Tell whether the job will never train again. One that is training keeps its gate open."""
        if not self._is_shared:
            return None
        if not (is_empty := self._is_empty()):
            return is_empty
        return None if self.close(why) is None else self._is_empty()

    def traces(self) -> Traces | None:
        def read(store: Objects) -> Traces:
            activity = read_activity(store.read(paths.ACTIVITY) or b"") or Activity()
            return Traces(read_report(store.read, self._handle.job.identity), activity)

        return self._use(read) if self._is_shared else None

    def _is_empty(self) -> bool | None:
        return self._use(lambda store: store.read(self._path("entered")) is None)

    def _path(self, name: str) -> str:
        job = self._handle.job.identity
        return paths.gate(job.generation.token, job.name, name)

    def _use(self, act: Callable[[Objects], T]) -> T | None:
        with suppress(Refused, Unavailable), doubting():
            if store := self._as_the_backend_opens_it() or self._open():
                return act(store)
        return None

    def _as_the_backend_opens_it(self) -> Objects | None:
        if not (self._is_shared and self._handle.job.notes):
            return None
        backend = self._handle.open_backend()
        return backend.record(self._handle.job) if isinstance(backend, OpensRecords) else None

    def _open(self) -> Objects | None:
        if not (self._site and self._site.record):
            return None
        conn_id = self._site.conn_id
        return _stores.open(parse_url("storage", self._site.record), conn_id, lambda: conn_id)
