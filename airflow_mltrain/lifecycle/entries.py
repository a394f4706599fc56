"""Makes a job's entry in the record from what its service and its launcher have said."""

from collections.abc import Sequence
from itertools import pairwise, takewhile
from math import ceil
from typing import NamedTuple

from msgspec.structs import replace

from airflow_mltrain import backends
from airflow_mltrain.launcher.protocol.activity import Activity
from airflow_mltrain.model import clock
from airflow_mltrain.model.naming import Generation, JobIdentity
from airflow_mltrain.model.spec import TargetName
from airflow_mltrain.model.status import Failure, JobStatus, State

from .handle import JobHandle
from .timeline import JobEntry


class Totals(NamedTuple):
    attempts: int
    node_seconds: float
    cost: float | None


def new_entry(handle: JobHandle, identity: JobIdentity) -> JobEntry:
    return JobEntry(
        name=identity.name,
        generation=identity.generation.token,
        backend=handle.backend,
        conn_id=handle.conn_id,
        where=backends.options_for(handle.backend, handle.job.scope),
        target=handle.target or None,
        nodes=handle.nodes,
        price_per_hour=handle.price.estimate if handle.price else None,
        submitted=clock.now(),
    )


def with_no_job(
    turn: int, generation: Generation, target: TargetName, began: float, why: Failure
) -> JobEntry:
    """For a target that was passed over, or that refused the submit."""
    return JobEntry(
        name=f"turn {turn}",
        generation=generation.token,
        backend="",
        conn_id="",
        target=target,
        nodes=0,
        submitted=began,
        ended=began,
        ending=why.reason.value,
    )


def as_seen(entry: JobEntry, status: JobStatus) -> JobEntry:
    """Bring an entry up to what its service says. Times become those of our clock."""
    entry = replace(entry, submitted=min(entry.submitted, status.created - status.clock_skew))
    ran = status.run_seconds or 0.0
    if status.state.is_live and entry.ended:
        entry = replace(entry, started=None, ended=None, ending=None)
    if status.state is State.QUEUED:
        since = (status.queued_since or status.now) - status.clock_skew
        return replace(entry, started=None, run_seconds=entry.seconds_until(since))
    if status.state.is_live:
        # Some services count a job's earlier starts, and some only its latest.
        started = entry.started or clock.now() - max(0.0, ran - entry.run_seconds)
        return replace(entry, started=started)
    if status.started is not None:
        entry = replace(entry, started=entry.started or status.started - status.clock_skew)
    ending = status.failure.reason.value if status.failure else status.state.value
    return ended(entry, entry.ending or ending, ran)


def ended(entry: JobEntry, ending: str, run_seconds: float) -> JobEntry:
    ran = max(entry.run_seconds, run_seconds)
    started = entry.started or (clock.now() - ran if ran else None)
    end = entry.ended or clock.now()
    if started:
        times = [began for _, began in entry.phases]
        first = max(entry.submitted, min([started, *times[:1]]))
        end = min(clock.now(), max([first + ran, *times[-1:]]))
    starts = sum(phase == "fetching" for phase, _ in entry.phases)
    attempts = max(entry.attempts, starts, int(ran > 0))
    return replace(
        entry, started=started, ended=end, ending=ending, run_seconds=ran, attempts=attempts
    )


def with_phases(entry: JobEntry, *sources: Activity) -> JobEntry:
    known = [entry.phases, *(each.phases.get(entry.key, []) for each in sources)]
    return replace(entry, phases=max(known, key=len))


def as_left(entry: JobEntry, activity: Activity) -> JobEntry:
    """Close the entry of an earlier job, which may have run on after anyone last looked at it."""
    entry = with_phases(entry, activity)
    marks = list(entry.phases)
    if marks and marks[-1][0] != "stopped" and entry.key == next(reversed(activity.phases), None):
        marks.append(("stopped", activity.written))
    ran = sum(end - began for (phase, began), (_, end) in pairwise(marks) if phase != "stopped")
    if marks and entry.started is None:
        entry = replace(entry, started=marks[0][1])
    return ended(entry, entry.ending or "unknown", ran)


def since_the_last_success(earlier: Sequence[JobEntry], generation: str) -> list[JobEntry]:
    """What led to an earlier generation's success is in that one's result."""
    since = takewhile(
        lambda each: each.generation == generation or each.ending != "succeeded", reversed(earlier)
    )
    return list(since)[::-1]


def spent_on(jobs: Sequence[JobEntry]) -> Totals:
    used = [(round(each.nodes * each.run_seconds, 1), each.price_per_hour) for each in jobs]
    costs = [seconds * price / 3600 for seconds, price in used if price is not None]
    return Totals(
        sum(each.attempts for each in jobs),
        round(sum(seconds for seconds, _ in used), 1),
        round(sum(costs), 6) if costs else None,
    )


def totals(handle: JobHandle, earlier: Sequence[JobEntry], own: JobEntry, starts: int) -> Totals:
    """Add up all the task's jobs. `starts` counts those of this generation.

    The job's labels make up for what the record lacks of its generation.
    """
    listed = sum(ceil(each.run_seconds) for each in earlier if each.generation == own.generation)
    unlisted = max(0, handle.job.identity.history.billed_seconds - listed)
    spent = spent_on([*earlier, replace(own, run_seconds=own.run_seconds + unlisted)])
    before_a_clear = sum(each.attempts for each in earlier if each.generation != own.generation)
    return spent._replace(attempts=starts + before_a_clear)
