"""Waits until a turn's job can no longer train, whether or not its service answers."""

from dataclasses import replace
from math import inf

from airflow_mltrain.config.lookups import doubting
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import Reason, Refused, TrainingFailed, Unavailable
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.status import Failure, Pending

from ..entries import as_left
from ..verdict import Ending
from ..waiting import LONGEST_OUTAGE, Outage
from . import settling
from .following import Following
from .gate import Traces
from .turns import Outcome

_PATIENCE = 60.0
_LONGEST_REQUEST = 120.0
TIME_TO_SEND = 240.0
"""Seconds in which a worker that has written a turn submits its job, if the service answers."""


def patience(try_for: float | None) -> float:
    """For how long a target may be silent before it gives way."""
    return min(try_for or inf, _PATIENCE)


class TurnWatch(Following, kw_only=True):
    """Ends as a `JobWatch` does, and adds `{"turn", "outcome", "progress"}`."""

    KIND = "turn"

    patience: float = _PATIENCE
    try_number: int = 0
    unsent: Failure | None = None
    """Why our submit failed."""
    is_refused: bool = False
    """Whether the service said so, and thus no request is still on its way."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._outage = Outage(inf)
        self._outage.believes_not_found = False
        self._has_had_an_answer = False
        self._is_confirmed = True
        """Whether the service has shown that the job is over, or that there is none."""
        self._traces: Traces | None = None

    def _watch(self, interval: float) -> Pending | Ending:
        try:
            with doubting():
                found = self._ask_the_service(interval)
        except Unavailable as error:
            return self._without_an_answer(error)
        except Refused as error:
            # Or a connection that has been deleted would hold the task for ever.
            why = Failure(Reason.UNREACHABLE, error.problem, False, error.fix)
            if self.is_in_triggerer or self._is_known or not (ending := self._end_unseen(why)):
                raise
            return ending
        self._outage.end()
        self._has_had_an_answer = True
        return found

    def _ask_the_service(self, interval: float) -> Pending | Ending:
        if not (self._is_known or self._look_closely()):
            return self._without_a_job()
        found = super()._watch(interval)
        if isinstance(found, Pending):
            return found
        if found.status and found.status.state.is_live:
            # Such as a pod whose node has lost the network, and may still be training.
            assert self.cancel_reason
            trouble = f"{self._why_we_wait('has not stopped it')} {found.status.detail}".strip()
            return self._end_unseen(self.cancel_reason) or Pending(trouble)
        if found.failure and not self._has_closed_gate:
            # A duplicate that is not listed even after this has not begun, and now never will.
            self._close_gate(self.cancel_reason)
            if (status := self._look_closely()) and status.job.id != found.handle.job.id:
                return Pending(after=0)
        self._traces = self._gate.traces() if found.failure else None
        return found

    def _without_a_job(self) -> Pending | Ending:
        """The service shows none, and a request for one may still be on its way."""
        waiting = Pending("Waiting to see whether the submit has made a job.")
        why = self.unsent or self.cancel_reason or self._gate.reason()
        if not why and clock.now() < min(self.turn.send_by, self._began + TIME_TO_SEND):
            return waiting  # Another worker may be sending it.
        is_shut_out = self._gate.shuts_out(why or settling.NEVER_SENT)
        if not (is_shut_out or self.is_refused):
            if clock.now() < self.turn.send_by + _LONGEST_REQUEST:
                return waiting
            if is_shut_out is False:
                why = Failure(Reason.LOST, "It has started, and the service no longer knows it.")
        self._traces = self._gate.traces()
        if is_shut_out and not self._traces:
            return waiting
        self.cancel_reason = why or settling.NEVER_SENT
        self._is_confirmed = self.is_refused or not is_shut_out
        return Ending(self.handle, None, self._traces and self._traces.report)

    def _without_an_answer(self, error: Unavailable) -> Pending | Ending:
        pause = self._outage.delay_after(error)
        has_waited = self.unsent and not self._has_had_an_answer and not self.is_in_triggerer
        if not has_waited and (left := self.patience - self._silent_for) > 0:
            return Pending(after=min(pause, left))
        if self.is_in_triggerer and not self._has_had_an_answer:
            # It may be this machine that is cut off, so a worker is to judge.
            raise TrainingFailed(Reason.LOST, str(error)) from error
        if ending := self._end_unseen(Failure(Reason.UNREACHABLE, f"It does not answer. {error}")):
            return ending
        if self.turn.live_until is None:
            raise error
        return Pending(self._why_we_wait("does not answer"), after=pause)

    @property
    def _silent_for(self) -> float:
        return clock.now() - (self._outage.began or clock.now())

    def _end_unseen(self, why: Failure) -> Ending | None:
        """Go by the gate, or else by the time at which the launcher stops the job."""
        is_overdue = clock.now() > (self.turn.live_until or self.handle.job.expires or inf)
        if self._gate.shuts_out(why) or is_overdue:
            self._traces = self._gate.traces()
        # It may have succeeded, so storage that is away for a moment must not settle that.
        is_brief = self._outage.began is not None and self._silent_for < LONGEST_OUTAGE
        if not (self._traces or (is_overdue and not is_brief)):
            self._say_if_late()
            return None
        self.cancel_reason, self._is_confirmed = self.cancel_reason or why, False
        return Ending(self.handle, None, self._traces and self._traces.report)

    def _why_we_wait(self, trouble: str) -> str:
        until = self.turn.live_until or self.handle.job.expires
        return (
            f"The job may be training, and {self.turn.target} {trouble}. No other is started until "
            f"it is seen to end{f', or until {clock.show(until)}' if until else ''}."
        )

    def _read_last_lines(self) -> Pending | None:
        """An earlier try's failure is not ours to show."""
        is_ours = self.answers_for_it or (self._ending and not self._ending.failure)
        has_log = self._is_known and self._is_confirmed and is_ours
        return super()._read_last_lines() if has_log else None

    def _cause(self, ending: Ending) -> Failure | None:
        return settling.failure_of(self.turn, ending, self.cancel_reason)

    def _conclude(self, ending: Ending) -> Json:
        turn, ending = self.turn, ending.with_hold(self.activity.held)
        if ending.failure:
            # Another waiter may have stopped it, or the backend after a submit that failed.
            unsent = self.unsent if ending.failure.reason is Reason.CANCELLED else None
            self.cancel_reason = self.cancel_reason or self._gate.reason() or unsent
            self._close_gate(self.cancel_reason)
        if failure := self._failure(ending):
            ending = settling.with_time_held(ending, failure, self._seen(), bool(self._traces))
        value, failure = super()._conclude(ending), self._failure(ending)
        outcome = self._outcome(ending, failure, value.get("result"))
        if failure and outcome.sequel != "stop":
            self._summary.see_move(f"{turn.target}: {failure.reason}.")
            if failure.reason is not Reason.PREEMPTED:
                value["count"]["gave_way"] = True
        progress = self._summary.progress() if outcome.job else None
        return {**value, "turn": turn.number, "outcome": outcome.to_json(), "progress": progress}

    def _seen(self) -> float:
        summary = self._summary
        traced = as_left(summary.entry, self._traces.activity).run_seconds if self._traces else 0.0
        return max(summary.seconds_seen, traced)

    def _outcome(self, ending: Ending, failure: Failure | None, result: Json | None) -> Outcome:
        entry, traces = self._summary.entry, self._traces
        may_have_run = entry.has_run or not (self._is_confirmed or traces)
        saved = traces.activity.saved.get(entry.key) if traces else None
        return Outcome(
            ended=clock.now(),
            sequel=settling.sequel_of(self.turn, failure, may_have_run),
            try_number=self.try_number if self.answers_for_it else 0,
            failure=failure,
            result=result,
            job=entry if self._is_known or may_have_run else None,
            history=replace(ending.history, billed_seconds=0) if may_have_run else None,
            spent=settling.most_spent(self.turn, entry, self._is_confirmed, bool(traces)),
            saved=self._summary.seconds_saved if saved is None else saved,
            is_stray=not self._is_confirmed,
        )
