"""The service behind a connection, as a person sees it: every pool and job, and no one task."""

import json
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol, Self, TypeVar

from msgspec import structs

from airflow_mltrain import backends
from airflow_mltrain.backends.base import (
    FilesystemAdmin,
    JobBackend,
    JobSurvey,
    PoolAdmin,
    PoolBackend,
    PoolStatus,
)
from airflow_mltrain.backends.description import Description
from airflow_mltrain.config.connections import LOCAL
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import BadArgument, Refused, TrainingFailed, Unavailable
from airflow_mltrain.model.status import JobRef, JobStatus, Pending
from airflow_mltrain.model.units import show_duration

from .waiting import persist

T = TypeVar("T")

DEFAULT_TIMEOUT = 3600.0

_LONGEST_OUTAGE = 20.0


class _Jobs(JobBackend, JobSurvey, Protocol): ...


class _Pools(PoolBackend, PoolAdmin, Protocol): ...


class StillPending(Exception):
    """We stopped waiting for a change that the service is still making."""


PROBLEMS = (Refused, Unavailable, TrainingFailed, StillPending)
"""What `ask` may raise."""


@dataclass(frozen=True)
class Service:
    backend: str
    conn_id: str
    where: Mapping[str, str] = field(default_factory=dict)
    """The options of its description that were given."""

    @classmethod
    def behind(cls, conn_id: str, **options: Mapping[str, str] | str | None) -> Self:
        """Pick the backend by the connection's type. Options that are empty are left out."""
        where = {
            name: json.dumps(dict(value)) if isinstance(value, Mapping) else value
            for name, value in options.items()
            if value
        }
        service = cls(backends.name_by_connection(conn_id, where), conn_id, where)
        known = {*service.description.options, *service.description.storage_options}
        for name in sorted(service.where.keys() - known):
            fault = f"has no meaning on the connection {conn_id!r} ({service.backend})."
            chooser = service.description.chosen_by
            fix = f"Leave it out, or put it in {chooser}." if chooser in where else "Leave it out."
            raise BadArgument(name, service.where[name], fault, fix)
        backends.backend_class(service.backend)  # Says what to install.
        return service

    @property
    def description(self) -> Description:
        return backends.describe(self.backend)

    @property
    def filesystems(self) -> list[FilesystemAdmin]:
        """On this machine, folders play those of every backend."""
        among = backends.installed().values() if self.backend == LOCAL else [self.description]
        return [pkgutil.resolve_name(each.filesystems) for each in among if each.filesystems]

    @property
    def jobs(self) -> _Jobs:
        """Ask for it in each step, since an expired token makes a new one."""
        backend: _Jobs = backends.open_backend(self.backend, self.conn_id)
        return backend

    @property
    def pools(self) -> _Pools:
        if not self.description.has_pools:
            others = " or ".join(backends.describe(it).title for it in backends.clouds_with_pools())
            fault = f"leads to {self.backend}, which has no pools of ours. Only {others} has."
            raise BadArgument("conn_id", self.conn_id, fault)
        backend: _Pools = backends.open_backend(self.backend, self.conn_id)
        return backend

    def list_jobs(self) -> list[JobStatus]:
        """Give the newest first."""
        found = ask(lambda: self.jobs.jobs(self.where))
        return sorted(map(_with_caveat, found), key=lambda status: status.created, reverse=True)

    def list_pools(self) -> list[PoolStatus]:
        return sorted(ask(lambda: self.pools.pools()), key=lambda pool: pool.name)

    def find_pool(self, name: str) -> PoolStatus | None:
        fold = str.lower if self.description.pool_names_ignore_case else str
        return next((pool for pool in self.list_pools() if fold(pool.name) == fold(name)), None)

    def stop_job(self, job: JobRef, timeout: float) -> JobStatus | None:
        """Cancel the job, and give its last status."""

        def step() -> Pending | JobStatus | None:
            status = self.jobs.status(job)
            if status is None or not status.state.is_live:
                return status
            self.jobs.cancel(job)
            return Pending(f"Waiting for {job.identity.name} to stop.")

        return ask(step, timeout)


def ask(step: Callable[[], T | Pending], timeout: float = DEFAULT_TIMEOUT) -> T:
    """Repeat a step until it gives a value. Unlike a task, sit out only a short outage."""
    give_up_at = clock.now() + timeout

    def timed() -> T | Pending:
        if isinstance(answer := step(), Pending) and clock.now() >= give_up_at:
            raise StillPending(f"Not done after {show_duration(timeout)}. {answer.detail}".strip())
        return answer

    try:
        return persist(timed, _LONGEST_OUTAGE)
    except TrainingFailed as error:
        if isinstance(error.__cause__, Unavailable):
            raise error.__cause__ from None
        raise


def _with_caveat(status: JobStatus) -> JobStatus:
    if not (problem := status.job.identity.unreadable):
        return status
    # One that has failed is shown by its failure, and it holds up its task just the same.
    caveat, failure = f"Its labels cannot be read. {problem}", status.failure
    failure = failure and structs.replace(failure, message=f"{caveat} {failure.message}")
    return replace(status, detail=caveat, failure=failure)
