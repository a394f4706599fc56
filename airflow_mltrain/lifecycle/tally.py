"""Counts each job's end once in Airflow's metrics, however many tries come to see it."""

from typing import Any, Protocol, Self

from msgspec import UNSET, UnsetType, structs

from airflow_mltrain.model.errors import Reason, TrainingFailed
from airflow_mltrain.model.formats import Format
from airflow_mltrain.model.naming import History, JobIdentity
from airflow_mltrain.model.spec import JobSpec
from airflow_mltrain.model.status import State

from . import stats
from .handle import JobHandle
from .verdict import Ending

_KEY = "mltrain_tally"


class Memory(Protocol):
    """Airflow's `task_state_store`, which outlives a retry and a clear."""

    def get(self, key: str) -> Any: ...

    def set(self, key: str, value: Any) -> None: ...


class JobCount(Format, frozen=True, kw_only=True):
    """What one job adds to the metrics. Unlike a result, it leaves out the task's earlier jobs."""

    backend: str
    job: dict[str, str]
    """The labels of its identity."""
    reason: str | None
    node_seconds: float
    cost: float | None
    queue_seconds: float | None
    was_seen_live: bool = False
    gave_way: bool | UnsetType = UNSET
    """Whether the task goes on to another target or turn, and no training has failed."""

    @classmethod
    def of(
        cls, ending: Ending, reason: Reason | None, queued: float | None, was_seen_live: bool
    ) -> Self:
        handle = ending.handle
        node_seconds = round(ending.run_seconds * handle.nodes, 1)
        return cls(
            backend=handle.backend,
            job=handle.stored_job.labels,
            reason=reason.value if reason else None,
            node_seconds=node_seconds,
            cost=handle.price.cost(node_seconds) if handle.price else None,
            queue_seconds=queued,
            was_seen_live=was_seen_live,
        )

    def send(self) -> None:
        tags = {"backend": self.backend, "reason": self.reason or "succeeded"}
        if self.reason == Reason.STOPPED:
            stats.count("stopped", backend=self.backend)
        elif self.reason:
            stats.count("gave_way" if self.gave_way else "failed", 1, **tags)
        else:
            stats.count("succeeded", backend=self.backend)
        stats.count("node_seconds", self.node_seconds, **tags)
        if self.cost is not None:
            stats.count("cost", self.cost, **tags)
        if self.queue_seconds is not None:
            stats.time("queue_time", self.queue_seconds, **tags)


class _Note(Format, frozen=True):
    """The job that a task last followed."""

    handle: JobHandle
    is_counted: bool = False


class Tally:
    """Airflow has a `memory` from 3.3 on. Without one, a job that may be counted already is not."""

    def __init__(self, memory: Memory | None, try_number: int) -> None:
        self._try_number, self._is_on = try_number, stats.are_on()
        self._memory: Memory | None = None
        self._note: _Note | None = None
        if self._is_on and memory is not None:
            with stats.harmless():
                self._note = _Note.read(stored) if (stored := memory.get(_KEY)) else None
                self._memory = memory

    def follow(self, handle: JobHandle) -> None:
        """Note the job, so that a later try can count it if this one never sees its end."""
        if self._is_on and not self._is_noted(handle.stored_job.labels):
            self.count_if_stopped()
            self._remember(_Note(structs.replace(handle, env={}, hyperparameters=UNSET)))

    def count(self, job: JobCount) -> None:
        if not self._is_on:
            return
        if not self._was_counted(job):
            job.send()
        if self._note:
            self._remember(structs.replace(self._note, is_counted=True))

    def count_if_stopped(self) -> None:
        """Ask the service about the noted job, whose end no task waited for."""
        if self._note is None or self._note.is_counted:
            return
        handle = self._note.handle
        with stats.harmless():
            backend = handle.open_backend()
            status = backend.status(handle.job)
            if status and status.state in (State.QUEUED, State.RUNNING) and not status.failure:
                return
            ending = Ending(handle, status, backend.report(handle.job))
            if status and status.state.is_live:
                reason: Reason | None = Reason.CANCELLED
            else:
                reason = ending.failure.reason if ending.failure else None
            queued = status.queue_seconds if status else None
            self.count(JobCount.of(ending, reason, queued, was_seen_live=True))

    def _was_counted(self, job: JobCount) -> bool:
        if self._memory is not None and self._note and self._is_noted(job.job):
            return self._note.is_counted
        first_try = JobIdentity.from_labels(job.job).generation.try_number
        return self._try_number > first_try and not job.was_seen_live

    def _is_noted(self, labels: dict[str, str]) -> bool:
        return self._note is not None and self._note.handle.stored_job.labels == labels

    def _remember(self, note: _Note) -> None:
        self._note = note
        if self._memory is not None:
            with stats.harmless():
                self._memory.set(_KEY, note.to_json())


def count_submit(spec: JobSpec) -> None:
    stats.count("submitted", backend=spec.backend)


def count_passed_over(spec: JobSpec, reason: Reason) -> None:
    stats.count("gave_way", backend=spec.backend, reason=reason.value)


def count_giving_up(spec: JobSpec, reason: Reason) -> None:
    """No job's end has counted this failure, unless it is one preemption too many."""
    if reason is not Reason.PREEMPTED:
        stats.count("failed", backend=spec.backend, reason=reason.value)


def note_not_submitted(error: TrainingFailed, spec: JobSpec, earlier: History | None) -> None:
    """Count a job that could not be made, and give its error what a callback reads."""
    stats.count("failed", backend=spec.backend, reason=error.reason.value)
    error.labels = dict(spec.labels)
    if spec.price and earlier:
        error.cost = spec.price.cost(earlier.billed_seconds * spec.nodes)
