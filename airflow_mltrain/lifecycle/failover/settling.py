"""What the end of a turn's job means: why it ended, what follows, and what it has cost."""

from dataclasses import replace as replace_fields
from math import inf

from msgspec.structs import replace

from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import NEW_LEASE, Reason
from airflow_mltrain.model.status import Failure, Usage

from ..entries import since_the_last_success, spent_on
from ..timeline import GIVES_WAY, JobEntry
from ..verdict import Ending
from .turns import Outcome, Sequel, Turn

NEVER_SENT = Failure(Reason.CANCELLED, "The worker that was to submit it did not.")

_NO_NODE_IN_THE_LEASE = Failure(
    Reason.NO_CAPACITY, "It had not started when its lease ended, which max_cost keeps short."
)
_MAY_HAVE_WAITED = (*GIVES_WAY, Reason.CANCELLED)
_UNSEEN_TIME = 60.0
"""Seconds that a start may have billed beyond what is known, if it was killed or turned away."""
_TIME_TO_LEAVE = 120.0
_UNWATCHED_TIME = 900.0
"""Seconds in which a node boots, and is freed by its pool's own formula once it is idle."""


def failure_of(turn: Turn, ending: Ending, stopped_for: Failure | None) -> Failure | None:
    """A failure of the trainer stands, even if its target was about to give way."""
    report = ending.own_report
    has_failed = report is not None and report.reason not in (None, Reason.PREEMPTED)
    is_void = has_failed and stopped_for and stopped_for.reason in _MAY_HAVE_WAITED
    failure = ending.failure_after(None if is_void else stopped_for)
    if failure and turn.lease and failure.reason is Reason.BUDGET and not ending.run_seconds:
        # A wait spends nothing, so the same lease would be taken again for ever.
        return _NO_NODE_IN_THE_LEASE
    if failure and turn.lease and NEW_LEASE in (failure.advice or ""):
        # The next turn takes a lease of its own.
        return replace(failure, advice=None, retryable=failure.reason != Reason.BUDGET)
    return failure


def with_time_held(ending: Ending, failure: Failure, seen: float, is_traced: bool) -> Ending:
    """A service may count a wait for nodes as running, or forget a start that was killed.

    `seen` is by our looks and the launcher's word, and is all of it only if `is_traced`.
    """
    status = ending.status
    if status and is_traced and failure.reason in _MAY_HAVE_WAITED:
        status = replace_fields(status, run_seconds=0.0, started=status.started if seen else None)
    return replace_fields(ending, status=status, least_seconds=seen)


def sequel_of(turn: Turn, failure: Failure | None, has_run: bool) -> Sequel:
    if failure is None:
        return "stop"
    if failure.reason is Reason.PREEMPTED:
        # No limit counts a job that never ran, so it must not be sent there again and again.
        return "stay" if has_run else "move"
    # Waiting uses up a lease, and not the money that set its end.
    may_have_money = failure.reason is Reason.BUDGET and (turn.has_reserve or turn.lease)
    if may_have_money or failure == NEVER_SENT:
        return "stay"
    return "move" if failure.reason in GIVES_WAY else "stop"


def most_spent(turn: Turn, entry: JobEntry, is_confirmed: bool, is_traced: bool) -> float:
    """With no word from its service or its launcher, a job has run for all that it could."""
    seconds = entry.run_seconds + _UNSEEN_TIME * (entry.attempts + (not is_confirmed))
    if not (is_confirmed or is_traced):
        seconds = max(seconds, min(clock.now(), turn.live_until or inf) - turn.began)
    return _charge(turn, seconds, entry.run_seconds)


def with_lease(turn: Turn, outcome: Outcome, usage: Usage) -> Outcome:
    """A pool of the job's own also bills while its nodes start and leave."""
    job, handle = outcome.job, turn.handle
    if usage.node_seconds is None:
        outcome = replace(outcome, is_stray=True)  # The lease may not have ended.
    if turn.pool_is_shared or not handle:
        return outcome
    ran, starts = (job.run_seconds, job.attempts) if job else (0.0, 0)
    if usage.node_seconds is None:
        at_most = ran + _UNWATCHED_TIME * (starts + 1)
        return replace(outcome, spent=max(outcome.spent, _charge(turn, at_most, ran)))
    idle = max(0.0, usage.node_seconds / handle.nodes - ran)
    job, result = job and replace(job, run_seconds=ran + idle), outcome.result
    if job and result:
        used = spent_on([*since_the_last_success(turn.standing.jobs, job.generation), job])
        result = {**result, "node_seconds": used.node_seconds, "cost": used.cost}
    billed = ran + idle + (_TIME_TO_LEAVE if usage.node_seconds else 0.0)
    return replace(
        outcome,
        job=job,
        spent=max(outcome.spent, _charge(turn, billed, ran + idle)),
        result=result,
    )


def _charge(turn: Turn, at_most: float, known: float) -> float:
    """A guess ends at the turn's budget, to which the job's own limits have held it."""
    return min(turn.cost_of(at_most), max(turn.budget or inf, turn.cost_of(known)))
