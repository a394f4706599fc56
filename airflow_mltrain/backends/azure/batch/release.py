"""Ends a lease, and frees the nodes that no other lease needs."""

import contextlib
import logging
import re

from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.spec import Lease
from airflow_mltrain.model.status import Pending, Usage

from . import scaling, setup_logs
from .client import Client
from .formula import Formula, meter
from .labels import UnreadableLabel
from .leases import end_lease
from .resources import BatchJob, Pool, Task
from .tasks import end_with_its_tasks, terminate
from .view import PoolView, get_lease, unfinished_tasks

log = logging.getLogger(__name__)

# Kept as the job's reason for ending, since the pool may be gone when it is asked for.
_RELEASED = re.compile(r"Released after (\d+) node seconds")
_LONGEST_WAIT_FOR_A_TASK = 900.0
_BUSY = ("OperationInvalidForCurrentState", "PoolBeingResized", "PoolBeingDeleted", "PoolNotFound")


def release_lease(client: Client, lease: Lease, *, delete: bool, force: bool) -> Pending | Usage:
    view, job = PoolView(client, lease.pool), get_lease(client, lease.id)
    if job and job.is_live:
        tasks = unfinished_tasks(client, job)
        if any(map(_is_about_to_stop, tasks)):
            return Pending("Waiting for cancelled tasks to store their last checkpoint.")
        _end(view, job, tasks)
        # At once, since a task that is being killed takes only this one step.
        if view.pool and not view.pool.is_a_runs_own:
            scaling.fit(PoolView(client, lease.pool))
        return Pending(after=0)
    if job and job.state == "terminating":
        return Pending("Waiting for Batch to end the lease.")
    if view.pool and view.pool.is_a_runs_own:
        return Pending("Waiting for Batch to delete the pool.")
    if pending := free(view, delete=delete, force=force):
        return pending
    used = _RELEASED.fullmatch(job.execution.get("terminateReason", "")) if job else None
    if not used:
        return Usage(None)
    return Usage(float(used[1]), lease.price.cost(float(used[1])) if lease.price else None)


def release_name(client: Client, name: str, *, delete: bool, force: bool) -> Pending | Usage:
    """With only a name we cannot tell whose leases they are, so those in use all stay."""
    view = PoolView(client, name)
    if view.pool is None and not delete:
        raise BadArgument("compute", name, f"names no pool in {client.url}.", "Check its spelling.")
    busy = {job.id for job, _ in view.tasks}
    if idle := [job for job in view.leases if job.terms.taken_by == "tasks" and job.id not in busy]:
        for job in idle:
            end_with_its_tasks(client, job)
        return Pending("Waiting for Batch to end the lease.")
    return free(view, delete=delete, force=force) or Usage(None)


def free(view: PoolView, *, delete: bool, force: bool) -> Pending | None:
    if (pool := view.pool) is None:
        return None
    if pool.state == "deleting":
        return Pending("Waiting for Batch to delete the pool.")
    if view.leases:
        return _leave_to_others(view, pool)
    if delete and (pool.label or force):
        return delete_pool(view.client, pool)
    if pool.label and pool.autoscales:
        resizing = scaling.fit(view, linger=0)
        return resizing or (Pending("Waiting for the nodes to leave.") if pool.nodes else None)
    if force:
        return _resize_to_zero(view.client, pool)
    if pool.nodes or delete:
        log.warning(
            "We do not size the pool %s, so it is left as it is, with %d %s nodes still billing. "
            "Pass force=True to change it.",
            *(pool.id, pool.nodes, pool.machine),
        )
    return None


def delete_pool(client: Client, pool: Pool) -> Pending:
    overtaken = ("ConditionNotMet", *_BUSY)
    action = f"delete the pool {pool.id!r}"
    client.change(action, "DELETE", pool.path, unless=overtaken, etag=pool.json["eTag"])
    return Pending("Waiting for Batch to delete the pool.")


def _is_about_to_stop(task: Task) -> bool:
    """Whether it was cancelled, and Batch ends it soon in any case."""
    if not (task.is_cancelled and task.state == "running" and task.started):
        return False
    return 0 < task.started + task.wall_clock - clock.now() <= _LONGEST_WAIT_FOR_A_TASK


def _end(view: PoolView, job: BatchJob, unfinished: list[Task]) -> None:
    pool, reason = view.pool, "Released"
    setup_logs.keep(view, job)
    # The lease must end even if what it used cannot be told.
    with contextlib.suppress(UnreadableLabel):
        if pool and pool.label:
            used = max(0, meter(pool, clock.now()) - job.label.meter)
            reason = f"Released after {used:.0f} node seconds"
    if pool and not pool.is_a_runs_own:
        # Ending the job would leave them `active`, for the pool's formula to count.
        for task in unfinished:
            terminate(view.client, f"{job.path}/tasks/{task.id}")
    end_lease(view.client, job, reason)


def _leave_to_others(view: PoolView, pool: Pool) -> Pending | None:
    if resizing := scaling.fit(view):
        formula = Formula.of(pool)
        if not (formula and formula.floors == scaling.floors_for(view, formula)):
            return resizing
    others = ", ".join(job.id for job in view.leases)
    log.info(
        "The pool %s stays, with %d nodes, for other leases: %s.", pool.id, pool.target, others
    )
    return None


def _resize_to_zero(client: Client, pool: Pool) -> Pending | None:
    action = f"resize the pool {pool.id!r}"
    if pool.autoscales:
        client.change(action, "POST", f"{pool.path}/disableautoscale", unless=_BUSY)
    elif pool.target and pool.allocation == "resizing":
        client.change(action, "POST", f"{pool.path}/stopresize", unless=_BUSY)
    elif (pool.target or pool.nodes) and pool.allocation == "steady":
        nothing = {"targetDedicatedNodes": 0, "targetLowPriorityNodes": 0}
        body = {**nothing, "nodeDeallocationOption": "taskcompletion"}
        client.change(action, "POST", f"{pool.path}/resize", body, unless=_BUSY)
    elif not (pool.target or pool.nodes):
        return None
    return Pending("Waiting for the nodes to leave.")
