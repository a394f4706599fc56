"""Follows a turn's job until it can no longer train, whether or not its service answers."""

import logging
from dataclasses import replace
from math import inf

from msgspec import structs

from airflow_mltrain.config.lookups import NotFound
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import NEW_LEASE, Reason, Unavailable
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.status import Failure, JobStatus, Pending, State
from airflow_mltrain.model.units import show_duration

from ..handle import StoredJob
from ..submit import newest, readable
from ..summary import Summary
from ..verdict import Ending
from ..waiting import Outage
from ..watch import JobWatch
from .gate import Gate
from .telling import tell_of_the_end
from .turns import Outcome, Sequel, Turn
from .waits import LeaseEnd

log = logging.getLogger(__name__)

GIVES_WAY = (Reason.NO_CAPACITY, Reason.QUOTA, Reason.UNREACHABLE)
_PATIENCE = 60.0
_LONGEST_REQUEST = 120.0
_UNSEEN_TIME = 60.0
"""Seconds that a start may have billed beyond what is known, if it was killed or turned away."""
_NEVER_MADE = Failure(Reason.LOST, "Its submit was interrupted, and it never started.")


def patience(try_for: float | None) -> float:
    """For how long a target may be silent before it gives way."""
    return min(try_for or inf, _PATIENCE)


class TurnWatch(JobWatch, kw_only=True):
    """Ends as a `JobWatch` does, and adds `{"turn", "outcome", "progress"}`."""

    KIND = "turn"

    turn: Turn
    unsent: Failure | None = None
    """Why the submit failed. Unless that was a lack of an answer, it made no job that can run."""
    is_answered: bool = False
    has_said_late: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._outage = Outage(inf)
        self._is_confirmed = True
        self._is_accounted_for = True

    def abandon(self) -> Pending | None:
        self._gate.close()
        if not self._has_cancelled and (self._is_known or self._find()):
            super().abandon()
            self._has_cancelled = True
        lease = self.turn.lease
        return LeaseEnd(self.turn.number, lease, clock.now(), 0).abandon() if lease else None

    @property
    def _gate(self) -> Gate:
        return Gate(self.handle, self.turn.site)

    @property
    def _is_known(self) -> bool:
        """Whether the service has ever shown the job."""
        return bool(self.handle.job.id)

    @property
    def _gained(self) -> float:
        """By how much this job's checkpoints have put off the turn's times."""
        saved = self._summary.seconds_saved if self.turn.keeps_work else None
        return 0.0 if saved is None else saved - self.turn.standing.saved

    def _new_summary(self) -> Summary:
        return Summary(self.handle, self.activity, self.curves, self.turn.standing.jobs)

    def _watch(self, interval: float) -> Pending | Ending:
        try:
            found = super()._watch(interval) if self._is_known or self._find() else self._absent()
        except Unavailable as error:
            if self.turn.live_until is None or isinstance(error, NotFound):
                raise
            return self._out_of_sight(error)
        self._outage.end()
        if isinstance(found, Ending) and found.status and found.status.state.is_live:
            return self._unstopped(found)
        return found

    def _find(self) -> bool:
        job = self.handle.job
        jobs = readable(self._backend.find(job.scope, job.identity.key))
        if found := newest([each for each in jobs if each.job.identity.name == job.identity.name]):
            self.handle = structs.replace(self.handle, stored_job=StoredJob.of(found.job))
            self._summary = self._new_summary()
        return found is not None

    def _look_closely(self) -> JobStatus | None:
        """A later job of the task belongs to a later turn, whose own waiter follows it."""
        own = self.handle
        status = super()._look_closely()
        if self.handle.job.identity.name == own.job.identity.name:
            return status
        self.handle = own
        self._summary = self._new_summary()
        return self._backend.status(own.job)

    def _absent(self) -> Pending | Ending:
        """The service shows no job, and a request for one may still be on its way."""
        is_shut_out = self._gate.shuts_out()
        is_refused = self.is_answered and is_shut_out is None
        if not (is_shut_out or is_refused or clock.now() > self.turn.send_by + _LONGEST_REQUEST):
            return Pending("Waiting to see whether the submit made a job.")
        if (reports := self._gate.reports()) is None and is_shut_out is not None:
            return Pending()
        ending = Ending(self.handle, None, next(iter(reports or ()), None))
        if is_shut_out is False:
            self._is_accounted_for = False
        elif not ending.own_report:
            self.cancel_reason = self.unsent or _NEVER_MADE
        self._is_confirmed = self.is_answered or not self.unsent
        return ending

    def _out_of_sight(self, error: Unavailable) -> Pending | Ending:
        pause = self._outage.delay_after(error)
        silent_for = clock.now() - (self._outage.began or clock.now())
        if silent_for < patience(self.turn.try_for) and not self.unsent:
            return Pending(after=min(pause, patience(self.turn.try_for) - silent_for))
        if not (ending := self._end_without_the_service()):
            return Pending(self._why_we_wait("does not answer"), after=pause)
        report = ending.own_report
        if not report or report.reason == Reason.PREEMPTED:
            self.cancel_reason = Failure(Reason.UNREACHABLE, f"It does not answer. {error}")
        return ending

    def _unstopped(self, ending: Ending) -> Pending | Ending:
        """Such as a pod whose node has lost the network, and may still be training."""
        detail = (
            f"{self._why_we_wait('has not stopped it')} {ending.status and ending.status.detail}"
        )
        return self._end_without_the_service() or Pending(detail.strip())

    def _end_without_the_service(self) -> Ending | None:
        is_overdue = clock.now() > (self.turn.live_until or self.handle.job.expires or inf)
        reports = self._gate.reports() if self._gate.shuts_out() or is_overdue else None
        if reports is None and not is_overdue:
            self._say_if_late()
            return None
        ending = Ending(self.handle, None, next(iter(reports or ()), None))
        self._is_confirmed, self._is_accounted_for = False, not is_overdue
        return ending

    def _why_we_wait(self, trouble: str) -> str:
        until = self.turn.live_until or self.handle.job.expires
        return (
            f"The job may be training, and {self.turn.target} {trouble}. No other is started until "
            f"it is seen to end{f', or until {clock.show(until)}' if until else ''}."
        )

    def _follow(self, status: JobStatus) -> Pending:
        if status.state is State.QUEUED:
            self._say_if_late()
        return super()._follow(status)

    def _say_if_late(self) -> None:
        late_at = self.turn.late_at
        if late_at and not self.has_said_late and clock.now() > late_at + self._gained:
            self.has_said_late = True
            log.warning("finish_within can no longer be met by a job that starts now.")

    def _reason_to_stop(self, status: JobStatus) -> Failure | None:
        if reason := super()._reason_to_stop(status) or self._reason_to_give_way(status):
            self._gate.close(reason)
        return reason

    def _reason_to_give_way(self, status: JobStatus) -> Failure | None:
        """A job that trains is never stopped for it."""
        if status.state is not State.QUEUED:
            return None
        turn, reason = self.turn, Reason.QUOTA if self.quota else status.queue_reason
        said, since = self.quota or status.detail, status.queued_since
        if turn.leave_at and clock.now() >= turn.leave_at + self._gained:
            return Failure(
                Reason.NO_CAPACITY, f"It still waits, and time runs short. {said}".strip()
            )
        waited = 0.0 if since is None else status.now - max(since, self.unqueued_at)
        if turn.try_for and waited > turn.try_for and reason in GIVES_WAY:
            return Failure(
                reason, f"It got no node in {show_duration(turn.try_for)}. {said}".strip()
            )
        return None

    def _queued_since(self, status: JobStatus) -> float | None:
        """Behind other work it waits too, if there is anywhere else to go."""
        has_elsewhere = self.turn.try_for or self.turn.live_until
        return status.queued_since if has_elsewhere else super()._queued_since(status)

    def _read_last_lines(self) -> Pending | None:
        has_log = self._is_known and self._is_confirmed and (self.was_seen_live or self._is_success)
        return super()._read_last_lines() if has_log else None

    @property
    def _is_success(self) -> bool:
        return self._ending is not None and self._ending.failure is None

    def _failure(self, ending: Ending) -> Failure | None:
        failure = super()._failure(ending)
        if failure and self.turn.lease and NEW_LEASE in (failure.advice or ""):
            # The next turn takes a lease of its own.
            return structs.replace(failure, advice=None, retryable=failure.reason != Reason.BUDGET)
        return failure

    def _conclude(self, ending: Ending) -> Json:
        self._summary.read()
        if ending.failure:
            self.cancel_reason = self.cancel_reason or self._gate.reason()
            if ending.failure.reason is Reason.CANCELLED and self.is_answered:
                self.cancel_reason = self.cancel_reason or self.unsent
            self._gate.close()
        ending = self._with_time_held(ending.with_hold(self.activity.held))
        value, failure = super()._conclude(ending), self._failure(ending)
        outcome = self._outcome(ending, failure, value)
        if failure and outcome.sequel != "stop":
            tell_of_the_end(self.turn.target, failure, outcome.sequel == "move")
            self._summary.see_move(f"{self.turn.target}: {failure.reason}.")
        if not self._is_known:
            del value["count"]
        progress = self._summary.progress() if outcome.job else None
        return {
            **value,
            "turn": self.turn.number,
            "outcome": outcome.to_json(),
            "progress": progress,
        }

    def _with_time_held(self, ending: Ending) -> Ending:
        """A service may count a wait for nodes as running, or forget a start that was killed."""
        seen, status, failure = self._summary.seconds_seen, ending.status, self._failure(ending)
        if status and failure and failure.reason in GIVES_WAY:
            status = replace(status, run_seconds=0.0, started=status.started if seen else None)
        return replace(ending, status=status, least_seconds=seen if failure else 0.0)

    def _outcome(self, ending: Ending, failure: Failure | None, value: Json) -> Outcome:
        turn, entry = self.turn, self._summary.entry
        has_run = bool(entry.run_seconds or entry.attempts)
        seconds = entry.run_seconds + _UNSEEN_TIME * max(entry.attempts, not self._is_confirmed)
        if not self._is_accounted_for:
            seconds = max(seconds, min(clock.now(), turn.live_until or inf) - turn.began)
        return Outcome(
            ended=clock.now(),
            sequel=self._sequel(failure),
            failure=failure,
            result=value.get("result"),
            job=entry if self._is_known or has_run else None,
            history=replace(ending.history, billed_seconds=0) if has_run else None,
            spent=min(
                turn.cost_of(seconds), max(turn.budget or inf, turn.cost_of(entry.run_seconds))
            ),
            saved=self._summary.seconds_saved,
            is_confirmed=self._is_confirmed,
        )

    def _sequel(self, failure: Failure | None) -> Sequel:
        if failure is None:
            return "stop"
        if failure.reason in GIVES_WAY:
            return "move"
        has_money_left = failure.reason is Reason.BUDGET and self.turn.has_reserve
        goes_on = failure.reason is Reason.PREEMPTED or failure == _NEVER_MADE or has_money_left
        return "stay" if goes_on else "stop"
