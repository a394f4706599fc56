"""Sorts a task's jobs by the target that each was sent to."""

from collections import defaultdict
from collections.abc import Sequence

from airflow_mltrain.lifecycle.timeline import JobEntry
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.spec import TargetName


def lanes(jobs: Sequence[JobEntry], until: float) -> list[Json]:
    """In the order of the list of targets. Only a `Train` has any."""
    by_target: dict[TargetName, list[JobEntry]] = defaultdict(list)
    for job in jobs:
        if job.target:
            by_target[job.target].append(job)
    ordered = sorted(by_target, key=lambda target: target.index)
    return [_lane(target, by_target[target], until) for target in ordered]


def in_use(jobs: Sequence[JobEntry]) -> str | None:
    """Give the place of the latest job, unless its task has moved on from there."""
    return last.target.place if jobs and (last := jobs[-1]).target and not last.gave_way else None


def _lane(target: TargetName, jobs: list[JobEntry], until: float) -> Json:
    costs = [cost for it in jobs if (cost := it.cost_of(it.seconds_until(until))) is not None]
    return {
        "index": target.index,
        "place": target.place,
        "jobs": [job.name for job in jobs],
        "attempts": sum(
            max(job.attempts, job.started is not None and not job.ended) for job in jobs
        ),
        "node_seconds": sum(job.nodes * job.seconds_until(until) for job in jobs),
        "cost": sum(costs) if costs else None,
        "endings": list(dict.fromkeys(filter(None, map(_ending, jobs)))),
        "gave_way": [{"at": job.ended, "reason": job.ending} for job in jobs if job.gave_way],
    }


def _ending(job: JobEntry) -> str | None:
    return f"gave way for {job.ending}" if job.gave_way else job.ending
