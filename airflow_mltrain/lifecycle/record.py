"""Airflow's side of a task's record. It only informs, so nothing here can fail a training."""

import logging
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, TypeVar

import msgspec

from airflow_mltrain.backends.base import JobBackend, OpensRecords
from airflow_mltrain.config.lookups import doubting
from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.launcher.protocol.activity import Activity
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import Refused, Unavailable
from airflow_mltrain.model.formats import Format, OtherVersion, Unreadable
from airflow_mltrain.model.status import JobRef

from .timeline import JobEntry

if TYPE_CHECKING:
    from airflow_mltrain.storage.store import Objects

log = logging.getLogger(__name__)
T = TypeVar("T")

_PAUSE_AFTER_A_FAULT = 60.0


class JobList(Format, frozen=True):
    jobs: list[JobEntry]


class TaskRecord:
    """Each method gives None where the record is out of reach."""

    def __init__(self, open_backend: Callable[[], JobBackend], job: JobRef) -> None:
        self._open_backend = open_backend
        self._job = job
        self._failed_at: float | None = None

    @property
    def has_just_failed(self) -> bool:
        failed = self._failed_at
        return failed is not None and clock.now() - failed < _PAUSE_AFTER_A_FAULT

    def jobs(self) -> list[JobEntry] | None:
        return self._use(_listed)

    def update(self, change: Callable[[list[JobEntry]], list[JobEntry]]) -> list[JobEntry] | None:
        """Give the list as `change` leaves it, even if that cannot be written."""
        if (before := self.jobs()) is None:
            return None
        if (after := change(before)) != before:
            self._use(lambda store: store.write(paths.JOBS, JobList(after).to_text().encode()))
        return after

    def activity(self) -> Activity | None:
        return self._use(lambda store: read_activity(store.read(paths.ACTIVITY) or b""))

    def _use(self, act: Callable[["Objects"], T]) -> T | None:
        try:
            with doubting():
                backend = self._open_backend()
                store = backend.record(self._job) if isinstance(backend, OpensRecords) else None
                return act(store) if store else None
        except (Refused, Unavailable, OtherVersion) as error:
            if self._failed_at is None:
                log.warning(
                    "The task's record cannot be used now, which does the training no harm. Its "
                    "curves and its cost may lack those of earlier jobs. %s",
                    error,
                )
            self._failed_at = clock.now()
            return None


def read_activity(text: str | bytes) -> Activity | None:
    try:
        return msgspec.json.decode(text, type=Activity)
    except (ValueError, RecursionError):
        return None


def with_entries(jobs: Iterable[JobEntry], *new: JobEntry) -> list[JobEntry]:
    by_key = {each.key: each for each in (*jobs, *new)}
    return sorted(by_key.values(), key=lambda each: each.submitted)


def _listed(store: "Objects") -> list[JobEntry]:
    try:
        return JobList.read(store.read(paths.JOBS)).jobs
    except OtherVersion:
        raise  # A later release's list is not written over.
    except Unreadable:
        return []
