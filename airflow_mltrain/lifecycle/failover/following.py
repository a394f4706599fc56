"""Follows the one job of a turn, and stops it if it waits for longer than its turn allows."""

import logging
from dataclasses import replace

from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import Reason
from airflow_mltrain.model.status import Failure, JobStatus, Pending, State
from airflow_mltrain.model.units import show_duration

from ..submit import newest, readable
from ..summary import Summary
from ..timeline import GIVES_WAY
from ..watch import JobWatch
from .gate import Gate
from .turns import Turn
from .waits import LeaseEnd

log = logging.getLogger(__name__)

_LONGEST_NODE_START = 1800.0
"""Seconds beyond `try_for` for nodes that are on their way. One with GPUs takes over 10 minutes."""


class Following(JobWatch, kw_only=True):
    """What a `TurnWatch` does while its service answers."""

    turn: Turn
    is_wanted: bool = True
    """Whether the turn's target is still in the task's list."""
    answers_for_it: bool = False
    """Whether this try has sent the job or found it healthy, and so fails if it does."""
    has_said_late: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._has_read_gate = self._has_closed_gate = False

    def abandon(self) -> Pending | None:
        self._close_gate(Failure(Reason.CANCELLED, "Its task was stopped."))
        if not self._has_cancelled and (self._is_known or self._look_closely()):
            super().abandon()
            self._has_cancelled = True
        lease = self.turn.lease
        return LeaseEnd(self.turn.number, lease, clock.now(), 0).abandon() if lease else None

    @property
    def _gate(self) -> Gate:
        return Gate(self.turn, self.handle)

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

    def _close_gate(self, why: Failure | None) -> None:
        self._has_closed_gate = self._has_closed_gate or self._gate.close(why) is not None

    def _look_closely(self) -> JobStatus | None:
        """A later job belongs to a later turn. Of two with our name, keep one and await both."""
        own, job = self.handle.job.identity, self.handle.job
        jobs = readable(self._backend.find(job.scope, own.key))
        jobs = [each for each in jobs if each.job.identity.sequence <= own.sequence]
        if self._is_known and all(each.job.id != job.id for each in jobs):
            jobs += filter(None, [self._backend.status(job)])
        copies = [it for it in jobs if it.job.identity.name == own.name or it.job.id == job.id]
        keeper = newest([it for it in copies if it.state is State.SUCCEEDED] or copies)
        for other in jobs:
            if other is not keeper:
                self._cancel_duplicate(other)
        if keeper and keeper.job.id != job.id:
            self._turn_to(keeper)
        live = [each for each in copies if each.state.is_live]
        if keeper and live and not keeper.state.is_live:
            return replace(live[0], state=State.STOPPING, failure=None)
        return keeper

    def _follow(self, status: JobStatus) -> Pending:
        if not self._has_read_gate:
            self._has_read_gate = True
            self._take_over(status)
        if status.state is State.QUEUED:
            self._say_if_late()
        return super()._follow(status)

    def _take_over(self, status: JobStatus) -> None:
        """Whoever closed the gate may have died before it could cancel the job."""
        why = self.cancel_reason or self._gate.reason()
        self.answers_for_it |= not (why or status.is_cancelled)
        has_got_in = why and why.reason in GIVES_WAY and status.state is State.RUNNING
        if why and not has_got_in:
            self._close_gate(why)
            self.cancel_reason, self.cancelled_at = why, self.cancelled_at or clock.now()

    def _say_if_late(self) -> None:
        late_at = self.turn.late_at
        if late_at and not self.has_said_late and clock.now() > late_at + self._gained:
            self.has_said_late = True
            log.warning("finish_within can no longer be met by a job that starts now.")

    def _reason_to_stop(self, status: JobStatus) -> Failure | None:
        if reason := super()._reason_to_stop(status) or self._reason_to_give_way(status):
            self._close_gate(reason)
        return reason

    def _tell_of_the_stop(self, reason: Failure) -> None:
        if reason.reason in GIVES_WAY:
            log.info("Stopping the job, which has no node.")  # The move says why.
        else:
            super()._tell_of_the_stop(reason)

    def _reason_to_give_way(self, status: JobStatus) -> Failure | None:
        """A job that trains is never stopped for it."""
        if status.state is not State.QUEUED:
            return None
        turn, since = self.turn, status.queued_since
        waited = 0.0 if since is None else status.now - max(since, self.unqueued_at)
        reason = Reason.QUOTA if self.quota else status.queue_reason
        extra = _LONGEST_NODE_START if status.has_nodes_coming else 0.0
        if turn.try_for and waited > turn.try_for + extra and reason in GIVES_WAY:
            words = f"It got no node in {show_duration(turn.try_for)}."
        elif turn.leave_at and clock.now() >= turn.leave_at + self._gained:
            reason, words = Reason.NO_CAPACITY, "It still waits, and time runs short."
        elif not self.is_wanted:
            reason, words = Reason.NO_CAPACITY, "It still waits, and has left the list of targets."
        else:
            return None
        return Failure(reason, f"{words} {self.quota or status.detail}".strip())

    def _queued_since(self, status: JobStatus) -> float | None:
        """Behind other work it waits too, if there is anywhere else to go."""
        has_elsewhere = self.turn.try_for or self.turn.live_until
        return status.queued_since if has_elsewhere else super()._queued_since(status)
