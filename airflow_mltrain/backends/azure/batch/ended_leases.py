"""Batch keeps a job that has ended, and the variables of its tasks, until it is deleted."""

from collections import defaultdict
from collections.abc import Sequence

from airflow_mltrain.backends.base import EndedLease

from . import tasks
from .client import Client
from .resources import BatchJob, Task
from .view import family, list_leases


def find(client: Client, before: float) -> list[EndedLease]:
    families = defaultdict(list)
    for job in list_leases(client):
        if job.id.rpartition("-")[2].isdecimal():
            families[job.family].append(job)
    return [
        _describe(client, name, jobs)
        for name, jobs in families.items()
        if _have_ended(jobs, before + client.skew.seconds)
        and any(job.is_readable and job.state != "deleting" for job in jobs)
    ]


def delete(client: Client, lease: EndedLease) -> bool:
    """The oldest goes first, so that a new lease never takes the name of one that is going."""
    jobs = family(client, lease.name)
    if not _have_ended(jobs, lease.ended):
        return False
    for job in jobs:
        gone = ("JobNotFound", "JobBeingDeleted")
        client.change(f"delete the job {job.id!r}", "DELETE", job.path, unless=gone)
    return True


def _end_of(job: BatchJob) -> float:
    return job.ended or job.since


def _have_ended(jobs: Sequence[BatchJob], by: float) -> bool:
    return all(job.state in ("completed", "deleting") and _end_of(job) <= by for job in jobs)


def _describe(client: Client, name: str, jobs: Sequence[BatchJob]) -> EndedLease:
    found = [
        (job, Task(task))
        for job in jobs
        for task in client.all(
            f"list the tasks of {job.id!r}", f"{job.path}/tasks", "", Task.FIELDS
        )
    ]
    obstacle = None
    if foreign := [task.id for _, task in found if not task.is_ours]:
        obstacle = f"It has someone else's task, {foreign[0]}."
    elif any(task.identity.unreadable for _, task in found) or not all(
        job.is_readable for job in jobs
    ):
        obstacle = "Its labels are damaged, or are a later release's."
    return EndedLease(
        name=name,
        deployment=next((job.terms.deployment for job in jobs if job.terms.deployment), None),
        ended=max(map(_end_of, jobs)),
        jobs=tasks.as_listed(client, {"leases": name}, [] if obstacle else found),
        obstacle=obstacle,
    )
