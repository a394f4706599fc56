"""Submit or attach: whatever crashed before, the task ends up with one live job."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto

from airflow_mltrain import backends
from airflow_mltrain.backends.base import JobBackend
from airflow_mltrain.config import secrets
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import (
    AlreadyExists,
    Reason,
    Refused,
    TrainingFailed,
    UnreadableJob,
)
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.launch import Launch
from airflow_mltrain.model.naming import Generation, History, JobIdentity
from airflow_mltrain.model.route import Route
from airflow_mltrain.model.spec import WIND_DOWN, JobSpec
from airflow_mltrain.model.status import JobStatus, Pending, Scope, State
from airflow_mltrain.model.units import show_duration
from airflow_mltrain.model.urls import Url

from .handle import JobHandle
from .summary import Summary
from .tally import count_submit, note_not_submitted
from .task_note import TaskNote
from .verdict import ADVICE, Ending, with_advice
from .waiting import looked_up, persist

log = logging.getLogger(__name__)

STOP_ALLOWANCE = WIND_DOWN + 600
"""Seconds, after the grace period, until a job that will not stop counts as lost."""
_NO_KEY = "<a random key, made at a submit>"


class Step(Enum):
    SUBMIT = auto()
    ATTACH = auto()
    JUDGE = auto()
    """Return the job's result if it succeeded, and otherwise submit the next."""
    REPLACE = auto()
    """See that it has stopped, then submit."""
    STAND_DOWN = auto()


def next_step(found: JobStatus | None, wanted: Generation) -> Step:
    """Decide what to do about the newest job under this task's key."""
    if found is None:
        return Step.SUBMIT
    if wanted.precedes(found.job.identity.generation):
        return Step.STAND_DOWN
    if found.job.identity.generation.precedes(wanted):
        return Step.REPLACE
    if not found.state.is_live:
        return Step.JUDGE
    return Step.REPLACE if found.is_cancelled else Step.ATTACH


def newest(jobs: Sequence[JobStatus]) -> JobStatus | None:
    """Pick the job that counts. Of two with one name, every worker picks the older."""
    generations = {each.job.identity.generation for each in jobs}
    current = [
        each for each in jobs if not any(map(each.job.identity.generation.precedes, generations))
    ]
    return min(
        current,
        key=lambda each: (-each.job.identity.sequence, each.created, each.job.id),
        default=None,
    )


def readable(jobs: Sequence[JobStatus]) -> list[JobStatus]:
    """Give the jobs whose generation is known. Only those may a task follow or cancel."""
    return [each for each in jobs if not each.job.identity.unreadable]


def render(spec: JobSpec) -> Json:
    """Give the native requests for a first job, with no connection and no secret."""
    placeholders = {name: f"<{ref}>" for name, ref in spec.secrets.items() if ref.is_airflows}
    backend: JobBackend = backends.backend_class(spec.backend)
    return backend.render(Launch(spec, spec.first_job, placeholders, meeting_key=_NO_KEY))


def submit_or_attach(spec: JobSpec, successor: JobIdentity | None = None) -> JobHandle:
    """Give the task's job. `successor` names the one that is to follow a preempted job."""
    render(spec)
    submission = _Submission(spec, successor)
    try:
        handle = persist(submission.step)
    except TrainingFailed as error:
        note_not_submitted(error, spec, submission.earlier)
        raise
    if submission.has_sent:
        count_submit(spec)
    Summary(handle).note_submit(submission.found, TaskNote.of(spec, handle))
    return handle


def submit_as(
    route: Route, spec: JobSpec, identity: JobIdentity, send_by: float, patience: float
) -> tuple[JobHandle, bool] | None:
    """Give this very job, and whether it is new or live. After `send_by`, none is made."""
    submission = _Submission(spec, identity)
    if not (handle := persist(lambda: submission.step_to(identity, send_by), patience)):
        return None
    if submission.has_sent:
        count_submit(spec)
    Summary(handle).note_submit(submission.found[-1:], TaskNote.of(spec, handle, route))
    return handle, submission.has_sent or submission.found[-1].state.is_live


def look_at_inputs(spec: JobSpec, generation: Generation) -> Url | None:
    """Refuse what is missing, and give what `PreviousOutput` means.

    Only where a job is to be made. One that runs has its data, whatever became of that.
    """
    if spec.input_options:
        from .inputs import require_inputs

        require_inputs(spec)
    if not spec.previous_outputs:
        return None
    from .previous import previous_output

    return previous_output(spec, generation)


def cancel_jobs(spec: JobSpec) -> None:
    """Cancel whatever is live under this task's key, unless it is a later generation's."""
    backend = backends.for_jobs(spec.backend, spec.conn_id)
    for each in readable(backend.find(backend.scope(spec), spec.task.key)):
        if each.state.is_live and not spec.generation.precedes(each.job.identity.generation):
            log.info("Cancelling job %s.", each.job.identity.name)
            backend.cancel(each.job)


class _Submission:
    def __init__(self, spec: JobSpec, successor: JobIdentity | None) -> None:
        self._spec = spec
        self._secret_values = looked_up(lambda: secrets.resolve_all(spec.secrets))
        self._intended = successor
        """A job that may exist by now. It is ours even if it has already failed."""
        self._stop_by: float | None = None
        self._previous: Url | None = None
        self.has_sent = False
        self.found: list[JobStatus] = []
        """The task's jobs, as the service last showed them."""
        self.earlier = successor.history if successor else None
        """What the task's jobs have used, once that is known."""

    @property
    def _backend(self) -> JobBackend:
        return backends.for_jobs(self._spec.backend, self._spec.conn_id)

    def step(self) -> JobHandle | Pending:
        spec = self._spec
        scope = self._backend.scope(spec)
        jobs = self._backend.find(scope, spec.task.key)
        check_readable(jobs)
        self.found = list(jobs)
        found = newest(jobs)
        step = next_step(found, spec.generation)
        if found is None:
            return self._submit(scope, self._identity(1, spec.generation, History()))
        if step is Step.STAND_DOWN:
            raise Refused(
                f"This task was cleared, and job {found.job.identity.name} belongs to its later "
                "try. This try stops here, and leaves that job alone."
            )
        if step is Step.ATTACH or self._is_intended(found):
            return self._attach(found, jobs)
        generation, history = spec.generation, History()
        if step is Step.JUDGE:
            ending = self._ending(found)
            if success := found if ending.failure is None else self._duplicate_that_succeeded(jobs):
                return self._attach(success, jobs)
            generation = found.job.identity.generation
            history = replace(ending.history, preemptions=0, run_seconds=0)
        if live := [each for each in jobs if each.state.is_live]:
            return self._stop(live)
        sequence = max(each.job.identity.sequence for each in jobs) + 1
        return self._submit(scope, self._identity(sequence, generation, history))

    def step_to(self, identity: JobIdentity, send_by: float) -> JobHandle | Pending | None:
        scope = self._backend.scope(self._spec)
        jobs = readable(self._backend.find(scope, identity.key))
        copies = [each for each in jobs if each.job.identity.name == identity.name]
        if found := newest(copies):
            self.found = [found]
            return self._attach(found, copies)
        return self._submit(scope, identity) if clock.now() < send_by else None

    def _ending(self, status: JobStatus) -> Ending:
        return Ending(self._handle(status), status, self._backend.report(status.job))

    def _duplicate_that_succeeded(self, jobs: Sequence[JobStatus]) -> JobStatus | None:
        """Where a service let two jobs run, the one that does not count may have done the work."""
        for each in jobs:
            is_current = not each.job.identity.generation.precedes(self._spec.generation)
            if is_current and each.state is State.SUCCEEDED and not self._ending(each).failure:
                return each
        return None

    def _is_intended(self, found: JobStatus) -> bool:
        identity = found.job.identity
        return (
            self._intended is not None
            and identity.sequence >= self._intended.sequence
            and not identity.generation.precedes(self._spec.generation)
        )

    def _identity(self, sequence: int, generation: Generation, history: History) -> JobIdentity:
        if self._intended and self._intended.sequence >= sequence:
            return replace(self._intended, digest=self._spec.digest)
        return JobIdentity(self._spec.task.key, sequence, generation, self._spec.digest, history)

    def _launch(self, identity: JobIdentity) -> Launch:
        return Launch(self._spec, identity, self._secret_values, self._previous)

    def _handle(self, status: JobStatus) -> JobHandle:
        return JobHandle.of(self._launch(status.job.identity), status.job)

    def _submit(self, scope: Scope, identity: JobIdentity) -> JobHandle | Pending:
        self.earlier = identity.history
        self._previous = look_at_inputs(self._spec, identity.generation)
        launch = self._launch(identity)
        check_limits(launch)
        _log_most_cost(launch)
        self._intended, self.has_sent = identity, True
        try:
            status = self._backend.submit(scope, launch)
        except AlreadyExists:
            return self._wait(f"The name {identity.name} is taken, so we look for that job.")
        except TrainingFailed as error:
            raise with_advice(error) from None
        self.found.append(status)
        log.info("Submitted job %s. %s", identity.name, status.job.url or "")
        return self._handle(status)

    def _attach(self, found: JobStatus, jobs: Sequence[JobStatus]) -> JobHandle:
        identity = found.job.identity
        for other in jobs:
            if other is not found and other.state.is_live:
                self._backend.cancel(other.job)
        if found.state in (State.QUEUED, State.RUNNING):
            if found.state is State.QUEUED and self._spec.previous_outputs:
                from .previous import chosen_output

                self._previous = chosen_output(self._spec, identity.generation)
            self._backend.repair(found.job, self._launch(identity))
        log.info(
            "Attached to job %s, which is %s. %s", identity.name, found.state, found.job.url or ""
        )
        if identity.digest != self._spec.digest:
            log.warning(
                "The task's command, hyperparameters, image, code, env, inputs or folders have "
                "changed since that job was submitted. Clear the task to train with the new ones."
            )
        return self._handle(found)

    def _stop(self, live: Sequence[JobStatus]) -> Pending:
        for each in live:
            self._backend.cancel(each.job)
        names = ", ".join(each.job.identity.name for each in live)
        return self._wait(f"Waiting for the earlier job {names} to stop.")

    def _wait(self, detail: str) -> Pending:
        allowed = self._spec.grace_period + STOP_ALLOWANCE
        self._stop_by = self._stop_by or clock.now() + allowed
        if clock.now() > self._stop_by:
            raise TrainingFailed(
                Reason.LOST,
                f"{detail} That has lasted {show_duration(allowed)}, and no second job is started "
                "beside it.",
                fix="Delete that job by hand, then clear the task.",
            )
        return Pending(detail)


def check_readable(jobs: Sequence[JobStatus]) -> None:
    """One that has ended counts too: it may have succeeded, or have used up the budget."""
    for each in jobs:
        if problem := each.job.identity.unreadable:
            raise UnreadableJob(each.job.id, each.state.value, problem)


def check_limits(launch: Launch) -> None:
    if launch.run_limit <= 0:
        reason = Reason(launch.limit_reason)
        raise TrainingFailed(
            reason,
            "The task's earlier jobs left no time for another.",
            retryable=reason is not Reason.BUDGET,
            fix=ADVICE[reason],
        )


def _log_most_cost(launch: Launch) -> None:
    spec = launch.spec
    if spec.price:
        most = spec.price.most(spec.nodes, launch.hard_limit)
        log.info(
            "This job can run for %s, and cost at most %.2f.", show_duration(launch.run_limit), most
        )
