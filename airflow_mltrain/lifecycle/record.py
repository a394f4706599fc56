"""Airflow's side of a task's record. It only informs, so nothing here can fail a training."""

import logging
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, TypeVar

import msgspec

from airflow_mltrain.backends.base import JobBackend, OpensRecords
from airflow_mltrain.config.lookups import NotFound, doubting
from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.launcher.protocol.activity import Activity
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import Refused, Unavailable
from airflow_mltrain.model.formats import Format, OtherVersion, Unreadable
from airflow_mltrain.model.status import JobRef

from . import sharing
from .task_note import TaskNote
from .timeline import JobEntry

if TYPE_CHECKING:
    from airflow_mltrain.storage.store import Objects

log = logging.getLogger(__name__)
T = TypeVar("T")

_PAUSE_AFTER_A_FAULT = 60.0


class JobList(Format, frozen=True):
    jobs: list[JobEntry]


class TaskRecord:
    """Each method gives None where the record is out of reach, or was a moment ago."""

    def __init__(self, open_backend: Callable[[], JobBackend], job: JobRef) -> None:
        self._open_backend = open_backend
        self._job = job
        self._failed_at = 0.0

    def jobs(self) -> list[JobEntry] | None:
        return self._use(_listed)

    def update(self, change: Callable[[list[JobEntry]], list[JobEntry]]) -> list[JobEntry] | None:
        """Give the list as `change` leaves it, even if that cannot be written."""
        if (before := self.jobs()) is None:
            return None
        if (after := change(before)) != before:
            self._use(lambda store: store.write(paths.JOBS, JobList(after).to_text().encode()))
        return after

    def leave(self, note: TaskNote) -> None:
        name = paths.task_note(self._job.identity.generation.token)
        self._use(lambda store: store.write(name, note.to_text().encode()))

    def activity(self) -> Activity | None:
        return self._use(lambda store: read_activity(store.read(paths.ACTIVITY) or b""))

    def _use(self, act: Callable[["Objects"], T]) -> T | None:
        outages: dict[str | None, float] = {}
        bucket = None  # Until it is open, a fault is one of signing in.

        def is_paused() -> bool:
            failed_at = max(self._failed_at, outages.get(bucket, 0.0))
            return 0 <= clock.now() - failed_at < _PAUSE_AFTER_A_FAULT

        try:
            with doubting():
                backend = self._open_backend()
                outages = sharing.record_outages.setdefault(backend, {})
                if is_paused() or not isinstance(backend, OpensRecords):
                    return None
                if not (store := backend.record(self._job)):
                    return None
                bucket = store.url.bucket or os.path.dirname(store.url.path)
                return None if is_paused() else act(store)
        except (Refused, Unavailable, OtherVersion) as error:
            if not self._failed_at:
                log.info(
                    "Airflow cannot use the task's record now, which does the training no harm. "
                    "Curves come through the log, and the cost may lack earlier jobs. %s",
                    error,
                )
            self._failed_at = clock.now()
            if isinstance(error, Unavailable) and not isinstance(error, NotFound):
                outages[bucket] = self._failed_at
            return None


def read_activity(text: str | bytes) -> Activity | None:
    try:
        return msgspec.json.decode(text, type=Activity)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None


def with_entries(jobs: Iterable[JobEntry], *new: JobEntry) -> list[JobEntry]:
    """A job that is listed keeps its place, and a new one comes last."""
    return list({each.key: each for each in (*jobs, *new)}.values())


def _listed(store: "Objects") -> list[JobEntry]:
    try:
        return JobList.read(store.read(paths.JOBS)).jobs
    except OtherVersion:
        raise  # A later release's list is not written over.
    except Unreadable:
        return []
