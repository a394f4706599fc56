"""Follows one job to its end, and stops it if it can never succeed."""

import logging
from dataclasses import replace

from msgspec import UNSET, UnsetType, field, structs

from airflow_mltrain.backends.base import JobBackend
from airflow_mltrain.config import connections
from airflow_mltrain.launcher.protocol.activity import Activity
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import Reason
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.status import Failure, JobStatus, Pending, State
from airflow_mltrain.model.terminal import only_colours
from airflow_mltrain.model.units import show_duration
from airflow_mltrain.model.waits import Done, Wait

from . import sharing
from .curves import Curves
from .early_stop.referee import Referee
from .early_stop.sweep import Sweep
from .handle import JobHandle, StoredJob
from .idle import idle_notices
from .job_log import JobLog, new_relay
from .relay import Relay
from .submit import STOP_ALLOWANCE, newest, readable
from .summary import Summary
from .tally import JobCount
from .verdict import Ending, explain

log = logging.getLogger(__name__)

_OVERDUE = 120.0
_AFTER_THE_COMMAND = ("storing", "held", "stopped")


class JobWatch(Wait):
    """Ends with `{"count", "result"}`, or with `{"count", "failure", "successor", …}`.

    A trial that `early_stop` has ended gives a result too.
    """

    KIND = "job"
    OUTLIVES_TRY = False

    handle: JobHandle
    streams_log: bool = True
    """Whether to read the log before the job ends."""
    cursor: Json = {}
    relay: Relay = field(default_factory=new_relay)
    curves: Curves = field(default_factory=Curves)
    activity: Activity = field(default_factory=Activity)
    """Like `curves`, it is what the log has brought."""
    unqueued_at: float = 0.0
    """When, on the service's clock, the job was last seen not waiting for capacity."""
    cancel_reason: Failure | None = field(default=None, name="doom")
    cancelled_at: float = field(default=0.0, name="doomed_at")
    was_seen_live: bool = False
    queue_seconds: float | None = None
    """How long the job waited for its first start, as far as is known."""
    has_started: bool = False
    quota: str = ""
    """What a pool last said of its quota. It forgets that each time that it tries to grow."""
    sweep: Sweep | UnsetType = UNSET

    def __post_init__(self) -> None:
        self.job_log = JobLog(self.cursor, self.relay, self.curves, self.activity)
        self._began = clock.now()
        self._ending: Ending | None = None
        self._summary = self._new_summary()
        self._told = self._summary.revision
        self._has_cancelled = False
        self._referee = Referee(self.sweep, self.handle) if self.sweep else None

    @property
    def _backend(self) -> JobBackend:
        return self.handle.open_backend()

    @property
    def has_ended(self) -> bool:
        """Whether only the end of the log is still to come."""
        return self._ending is not None

    def step(self, interval: float) -> Pending | Done:
        if self._ending is None:
            if isinstance(found := self._watch(interval), Pending):
                return found
            self._ending = found
            self.job_log.expect_end()
        if unread := self._read_last_lines():
            return unread
        self._tell_the_sweep(self._ending)
        return Done(self._conclude(self._ending))

    def abandon(self) -> Pending | None:
        log.info("Cancelling job %s.", self.handle.job.identity.name)
        self._backend.cancel(self.handle.job)
        self._summary.note_cancel()
        return None

    def progress(self) -> Json | None:
        if (current := self._summary.revision) == self._told:
            return None
        self._told = current
        return self._summary.progress()

    def _new_summary(self) -> Summary:
        return Summary(self.handle, self.activity, self.curves)

    def _watch(self, interval: float) -> Pending | Ending:
        status = self._look(interval)
        if isinstance(status, Pending):
            return status
        if status and not self.has_started:
            self._time_the_queue(status)
        if status and status.state.is_live and not self._will_not_stop():
            return self._follow(status)
        return Ending(self.handle, status, self._backend.report(self.handle.job))

    def _read_last_lines(self) -> Pending | None:
        return self.job_log.drain(self.handle)

    def _look(self, interval: float) -> JobStatus | Pending | None:
        job, backend = self.handle.job, self._backend
        max_age = max(interval / 2, min(interval, 1.0) * 0.99)
        listed = sharing.listing(backend, job.scope).jobs(
            backend, job.scope, job.identity.key, max_age
        )
        if listed is None:
            return Pending(after=min(interval, 1.0))
        asked, jobs = listed
        live = [each for each in jobs if each.state.is_live]
        if [each.job.id for each in live] == [job.id]:
            return live[0]
        # A list from before the job was made says nothing about it.
        return Pending(after=max_age) if asked < self._began else self._look_closely()

    def _look_closely(self) -> JobStatus | None:
        """Ask for this job alone. Where a lost reply or a slow worker made a second, keep one."""
        job, backend = self.handle.job, self._backend
        jobs = readable(backend.find(job.scope, job.identity.key))
        own = next((each for each in jobs if each.job.id == job.id), None)
        if own is None and (own := backend.status(job)):
            # The handle knows whose job it is, whatever has become of its labels.
            own = replace(own, job=replace(own.job, identity=job.identity))
            jobs = [*jobs, own]
        keeper, generation = newest(jobs), job.identity.generation
        for other in jobs:
            if other is not keeper and not generation.precedes(other.job.identity.generation):
                self._cancel_duplicate(other)
        if own is None or keeper is None or keeper is own:
            return own
        if own.state is State.SUCCEEDED and keeper.state is State.FAILED:
            return own
        has_successor = keeper.job.identity.sequence > job.identity.sequence
        if generation.precedes(keeper.job.identity.generation) or (
            has_successor and not own.state.is_live
        ):
            return own
        log.info("Following job %s instead.", keeper.job.id)
        self._turn_to(keeper)
        return keeper

    def _cancel_duplicate(self, other: JobStatus) -> None:
        if other.state in (State.QUEUED, State.RUNNING):
            log.warning("Job %s is a second one for this task: cancelling it.", other.job.id)
            self._backend.cancel(other.job)

    def _turn_to(self, other: JobStatus) -> None:
        self.handle = structs.replace(self.handle, stored_job=StoredJob.of(other.job))
        self.cursor.clear()
        self._summary = self._new_summary()

    def _time_the_queue(self, status: JobStatus) -> None:
        if status.state is State.QUEUED:
            self.queue_seconds = max(0.0, status.now - status.created)
        elif status.queue_seconds is not None:
            # Vertex AI gives a job its start time while it still waits for machines.
            self.queue_seconds = max(status.queue_seconds, self.queue_seconds or 0.0)
            self.has_started = True

    def _follow(self, status: JobStatus) -> Pending:
        self.was_seen_live = True
        if self._queued_since(status) is None:
            self.unqueued_at = status.now
        if not status.waits_its_turn or status.queue_reason is Reason.QUOTA:
            self.quota = status.detail if status.waits_its_turn else ""
        self._stop_if_due(status)
        self._summary.follow(status)
        if self.streams_log and status.state is not State.QUEUED:
            has_launcher = bool(self.curves.rows or self.activity.phases)
            self.job_log.carries_the_curves = has_launcher and not self._summary.is_from_the_record
            self.job_log.read_in_turn(self.handle)
        if self._referee and self.cancel_reason is None:
            self._stop_if_due(status)  # What was just read must not wait for the next poll.
        return Pending(only_colours(f"The job is {status.state}. {status.detail}".rstrip()))

    def _stop_if_due(self, status: JobStatus) -> None:
        if self.cancel_reason is None and (reason := self._reason_to_stop(status)):
            self._tell_of_the_stop(reason)
            self.cancel_reason, self.cancelled_at = reason, clock.now()
            if status.has_setup_log:
                self.job_log.read_now(self.handle)
        # A cancel that failed halfway may show as stopping too.
        if self.cancel_reason and not (status.state is State.STOPPING and self._has_cancelled):
            self._backend.cancel(self.handle.job)
            self._has_cancelled = True

    def _tell_of_the_stop(self, reason: Failure) -> None:
        level = logging.INFO if reason.reason is Reason.STOPPED else logging.WARNING
        log.log(level, "Stopping the job. %s", only_colours(reason.message))

    def _reason_to_stop(self, status: JobStatus) -> Failure | None:
        if status.failure:
            return status.failure
        allowed, expires = self.handle.max_queue_time, self.handle.job.expires
        since = self._queued_since(status)
        if since is not None and status.now - max(since, self.unqueued_at) > allowed:
            waited = f"It did not start within max_queue_time, {show_duration(allowed)}."
            reason = Reason.QUOTA if self.quota else status.queue_reason
            return Failure(reason, f"{waited} {self.quota or status.detail}".rstrip())
        if expires is not None and status.now > expires + _OVERDUE:
            return Failure(Reason.DEADLINE, f"It was to end by {clock.show(expires)}.")
        if not self._referee:
            return None
        # A command that has ended costs nothing more, and a cancel would lose its model.
        has_ended = any(phase in _AFTER_THE_COMMAND for phase, _ in self._summary.entry.phases[-1:])
        reached = Activity() if has_ended else self._summary.furthest
        return self._referee.while_live(self.handle, reached, self.is_in_triggerer)

    def _tell_the_sweep(self, ending: Ending) -> None:
        if not self._referee:
            return
        if (failure := self._failure(ending)) and failure.reason is Reason.STOPPED:
            return
        if failure:
            stop = self._referee.after_a_failure(self.handle, failure.reason, self.is_in_triggerer)
            self.cancel_reason = stop or self.cancel_reason
        else:
            self._summary.read()
            metrics = ending.report.metrics if ending.report else {}
            reached = replace(self._summary.furthest, metrics=metrics)
            self._referee.after_a_success(self.handle, reached)

    def _queued_since(self, status: JobStatus) -> float | None:
        """The default limit must not fail a sweep whose trials only take turns."""
        is_exempt = status.waits_its_turn and not self.handle.limits_its_turn
        return None if is_exempt else status.queued_since

    def _will_not_stop(self) -> bool:
        allowed = self.handle.grace_period + STOP_ALLOWANCE
        return self.cancel_reason is not None and clock.now() - self.cancelled_at > allowed

    def _failure(self, ending: Ending) -> Failure | None:
        """A trial that was to be stopped is, whatever else has ended its job."""
        is_stopped = self.cancel_reason and self.cancel_reason.reason is Reason.STOPPED
        return self.cancel_reason if is_stopped and ending.failure else self._cause(ending)

    def _cause(self, ending: Ending) -> Failure | None:
        return ending.failure_after(self.cancel_reason)

    def _conclude(self, ending: Ending) -> Json:
        self.job_log.flush()
        ending = ending.with_hold(self.activity.held)
        failure = self._failure(ending)
        reason = failure.reason if failure else None
        count = JobCount.of(ending, reason, self.queue_seconds, self.was_seen_live).to_json()
        tail = self.job_log.tail(ending.own_report.log_tail if ending.own_report else "")
        tail = connections.without_masked(tail)
        self._summary.read()
        self._summary.see_end(ending, failure, tail)
        self._summary.write()
        if reason is Reason.STOPPED and ending.kept:
            log.info("%s", ending.kept)
        if failure is None or reason is Reason.STOPPED:
            return {"count": count, "result": self._summary.result(ending, failure).to_json()}
        for notice in idle_notices(ending.own_report, self.handle.price):
            log.warning("%s", notice)
        error = explain(self.handle, failure, tail, connections.without_masked(ending.kept))
        identity = self.handle.job.identity
        successor = replace(identity, sequence=identity.sequence + 1, history=ending.history)
        return {
            "count": count,
            "failure": error.args,
            "fix": error.fix,
            "cost": self._summary.cost_since_the_last_clear,
            "log_tail": tail.strip("\n"),
            "successor": successor.to_labels(),
        }
