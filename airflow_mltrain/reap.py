"""Finds our pools, jobs and file systems that have outlived their limit, and removes them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Literal, NamedTuple

from airflow_mltrain.backends.base import PoolStatus
from airflow_mltrain.lifecycle.service import DEFAULT_TIMEOUT, PROBLEMS, Service, ask
from airflow_mltrain.model import clock
from airflow_mltrain.model.formats import Json, answer
from airflow_mltrain.model.results import Deletion
from airflow_mltrain.model.status import JobRef, JobStatus, Pending

__all__ = ["Leftover", "Reaping", "reap"]

# The service, and then the job's own task, get the first chance to stop a job.
_OVERDUE = 300.0

Outcome = Literal["found", "done", "kept", "failed"]


@dataclass(frozen=True)
class Leftover:
    kind: Literal["job", "pool", "filesystem"]
    name: str
    action: Literal["cancel", "delete", "export and delete", "scale to zero"]
    detail: str
    """Why it is a leftover, or why it was kept or could not be removed."""
    outcome: Outcome = "found"

    def __str__(self) -> str:
        return f"{self.kind} {self.name}: {self.action}: {self.outcome}. {self.detail}"


@dataclass(frozen=True)
class Reaping:
    leftovers: list[Leftover] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """What could not be listed or removed."""
    skipped: list[str] = field(default_factory=list)
    """What this connection cannot see."""

    def to_json(self) -> Json:
        return answer("reaping", asdict(self))


class _Found(NamedTuple):
    leftover: Leftover
    remove: Callable[[float], str | None]
    """Takes a timeout, and looks again before it acts. It gives a reason if it keeps the thing."""


def reap(
    conn_id: str,
    *,
    delete: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
    **where: Mapping[str, str] | str | None,
) -> Reaping:
    """List what we made and has expired. What is in use, or someone else's, is never touched.

    It reads only the connection from Airflow, so it runs in a task too. One failure does not stop
    the rest: see `errors` in what it returns.

    :param conn_id: A connection of any installed backend, or `"local"`.
    :param delete: Whether to remove what it finds.
    :param timeout: The seconds to wait for each removal.
    :param where: `namespace` and `cluster` on Kubernetes. `project`, `region` and
        `impersonation_chain` on Vertex AI.
    """
    service, reaping = Service.behind(conn_id, **where), Reaping()
    unseen = {
        kind: why
        for each in service.filesystems
        for kind, why in each.out_of_sight(conn_id).items()
    }
    for kind, search in _SEARCHES.items():
        if kind in unseen:
            reaping.skipped.append(f"No {kind} were looked for: {unseen[kind]}")
            continue
        try:
            found = list(search(service))
        except PROBLEMS as error:
            reaping.errors.append(f"The {kind} cannot be listed: {error}")
            continue
        reaping.leftovers.extend(_removed(x, timeout) if delete else x.leftover for x in found)
    reaping.errors.extend(str(each) for each in reaping.leftovers if each.outcome == "failed")
    return reaping


def _removed(found: _Found, timeout: float) -> Leftover:
    try:
        why_kept = found.remove(timeout)
    except PROBLEMS as error:
        return replace(found.leftover, outcome="failed", detail=str(error))
    if why_kept:
        return replace(found.leftover, outcome="kept", detail=why_kept)
    return replace(found.leftover, outcome="done")


def _jobs(service: Service) -> Iterator[_Found]:
    for status in filter(_is_overdue, service.list_jobs()):
        why = f"It is {status.state}, and was to end by {clock.show(status.job.expires or 0)}."
        leftover = Leftover("job", status.job.identity.name, "cancel", why)
        yield _Found(leftover, partial(_cancel, service, status.job))


def _is_overdue(status: JobStatus) -> bool:
    expires = status.job.expires
    return status.state.is_live and expires is not None and status.now > expires + _OVERDUE


def _cancel(service: Service, job: JobRef, timeout: float) -> str | None:
    if problem := job.identity.unreadable:
        return (
            f"Its labels cannot be read, so its limit is not certain. {problem} "
            "Stop it with `mltrain jobs cancel`."
        )
    status = ask(lambda: service.jobs.status(job))
    if status and status.state.is_live and not _is_overdue(status):
        return "Its time limit has been extended."
    service.stop_job(job, timeout)
    return None


def _pools(service: Service) -> Iterator[_Found]:
    for pool in filter(
        _is_abandoned, service.list_pools() if service.description.has_pools else ()
    ):
        if not pool.details["is_named"]:
            leftover = Leftover("pool", pool.name, "delete", "The lease of its run has ended.")
            yield _Found(leftover, partial(_delete_pool, service, pool.name))
        elif pool.nodes:
            # A named pool is meant to stay, and costs nothing when it is empty.
            why = f"It has no lease, and its nodes ({pool.nodes}) are billing."
            leftover = Leftover("pool", pool.name, "scale to zero", why)
            yield _Found(leftover, partial(_empty_pool, service, pool.name))


def _is_abandoned(pool: PoolStatus) -> bool:
    return pool.is_ours and pool.state != "deleting" and not (pool.live_leases or pool.live_jobs)


def _is_taken(pool: PoolStatus | None) -> bool:
    return pool is not None and pool.state != "deleting" and not _is_abandoned(pool)


def _delete_pool(service: Service, name: str, timeout: float) -> str | None:
    # Pools and leases are listed one after the other, so a pool made in between looked abandoned.
    if _is_taken(service.find_pool(name)):
        return "A run is using it."
    return ask(lambda: service.pools.delete_pool(name), timeout)


def _empty_pool(service: Service, name: str, timeout: float) -> str | None:
    # Each step of a release leaves alone what another lease needs.
    ask(lambda: service.pools.release(name, delete=False, force=False, by="reap"), timeout)
    if _is_taken(pool := service.find_pool(name)):
        return "A run is using it."
    if pool and pool.nodes:
        return f"Someone has sized it by hand, and its nodes ({pool.nodes}) are still billing."
    return None


def _filesystems(service: Service) -> Iterator[_Found]:
    for admin in service.filesystems:
        for each in ask(partial(admin.list_filesystems, service.conn_id)):
            if each.is_expired:
                why = f"It expired at {clock.show(each.expires or 0)}."
                leftover = Leftover("filesystem", each.name, "delete", why)
                if each.export:
                    leftover = replace(leftover, action="export and delete")
                yield _Found(leftover, partial(_delete, admin.reaping(service.conn_id, each)))


def _delete(step: Callable[[], Pending | Deletion], timeout: float) -> str | None:
    deletion = ask(step, timeout)
    return None if deletion.deleted else deletion.detail


# In this order, because a job holds its pool, and a pool may have a file system mounted.
_SEARCHES = {"jobs": _jobs, "pools": _pools, "file systems": _filesystems}
