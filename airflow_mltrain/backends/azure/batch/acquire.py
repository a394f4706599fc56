"""Takes a lease on a pool, making the pool if need be, and says when it is ready."""

import logging

from msgspec.structs import replace

from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import BadArgument, Refused, TrainingFailed, Unavailable
from airflow_mltrain.model.money import Price
from airflow_mltrain.model.naming import Generation
from airflow_mltrain.model.spec import Lease, PoolSpec
from airflow_mltrain.model.status import Failure, Pending
from airflow_mltrain.model.units import show_duration

from . import diagnosis, scaling, setup_logs
from .blobs import Container
from .client import Client
from .formula import Formula, meter
from .labels import LeaseLabel
from .leases import QUOTAS, change_lease, check_quota, create_lease, end_lease
from .lookups import LiveLookups
from .pool_request import DELETION_TIME, PoolPlan
from .resources import BatchJob, Pool
from .view import PoolView, family, get_lease, unfinished_tasks

log = logging.getLogger(__name__)


def acquire(client: Client, plan: PoolPlan) -> Lease:
    spec = plan.spec
    leases = family(client, spec.task.key)
    if (storage := plan.storage) and storage.kind == "azure":
        Container(storage, spec.storage_conn_id, client.account).create_if_missing()
    named = ensure_named_pool(client, plan) if spec.name else None
    lookups = LiveLookups(client, spec)
    price = lookups.price(*((named.machine, named.is_spot) if named else (plan.machine, spec.spot)))
    job = leases[-1] if leases and leases[-1].is_live else None
    if job and not _still_serves(client, job, plan):
        end_lease(client, job, "Replaced")
        raise Unavailable("The lease with the earlier settings is ending.", retry_after=1)
    spent = sum(_most_spent(each, spec) for each in leases if each is not job)
    if job:
        job = _renew(client, job, plan, price, spent)
    else:
        label = _on_named_pool(plan.lease(price, clock.now(), spent), named)
        pool = named.id if named else plan.pool(lookups, label, clock.now())
        _log_most_cost(plan, named, price, label.expires - clock.now())
        name = f"{spec.task.key}-{leases[-1].number + 1 if leases else 1}"
        job = create_lease(client, name, pool, label)
    if not job.pool_id:
        if job.is_live:
            raise Unavailable("Batch has not named the pool yet.", retry_after=1)
        raise _failed(diagnosis.lease_failure(job))
    mount_paths = plan.mounts.mount_paths if not named else named.label and named.label.mounts
    return Lease(
        conn_id=spec.conn_id,
        pool=job.pool_id,
        id=job.id,
        expires=job.label.expires,
        ends_by_budget=job.label.ends_by_budget,
        storage=str(storage) if storage else None,
        storage_conn_id=spec.storage_conn_id,
        price=price,
        notes={"account": spec.account, "mounts": mount_paths},
    )


def check_ready(client: Client, lease: Lease) -> Pending | None:
    job = get_lease(client, lease.id)
    if job is None or not job.is_live:
        raise _failed(diagnosis.lease_failure(job))
    view, floor = PoolView(client, lease.pool), job.label.floor
    resizing = scaling.fit(view)
    formula = view.pool and Formula.of(view.pool)
    if resizing and not (formula and formula.covers(job.label)):
        return resizing
    if failure := diagnosis.pool_failure(view.pool, view.nodes, floor, job.created):
        raise _failed(setup_logs.with_output(failure, view, job))
    if (ready := sum(node.is_ready for node in view.nodes)) < floor:
        return Pending(f"{ready} of {floor} nodes are ready.")
    setup_logs.keep(view, job)
    return None


def ensure_named_pool(client: Client, plan: PoolPlan) -> Pool:
    spec = plan.spec
    name = spec.name or ""
    if (pool := PoolView(client, name).pool) is None:
        request = plan.pool(LiveLookups(client, spec), None, clock.now())
        taken = ("PoolExists", "PoolBeingDeleted", *QUOTAS)
        check_quota(
            client.change(f"create the pool {name!r}", "POST", "/pools", request, unless=taken)
        )
        pool = PoolView(client, name).pool
    if pool is None or pool.state == "deleting":
        raise Unavailable(f"An earlier pool named {name!r} is still being deleted.", retry_after=10)
    if differences := plan.differences(pool):
        raise Refused(
            "\n".join([f"The pool {pool.id!r} exists with other settings:", *differences]),
            "Use its settings or another name=, or delete it with `mltrain pools delete`.",
        )
    if pool.label is None:
        log.info("Someone else made the pool %s, so it is used as it is, and not resized.", pool.id)
    elif not pool.autoscales:
        fault = "has had its autoscaling turned off, so no lease could end its nodes."
        raise BadArgument("name", name, fault, "Delete the pool.")
    return pool


def _still_serves(client: Client, job: BatchJob, plan: PoolPlan) -> bool:
    """Whether a live lease that this task took before is on the pool that it now asks for."""
    spec = plan.spec
    if spec.generation.precedes(Generation.from_label(job.label.generation or "0")):
        raise Refused("This task was cleared, and its lease now belongs to a later try.")
    if (pool := PoolView(client, job.pool_id).pool if job.pool_id else None) is None:
        return not job.pool_id
    if pool.id.lower() == (spec.name or "").lower():
        return True
    if pool.is_a_runs_own and not spec.name and not plan.differences(pool):
        return True
    if unfinished_tasks(client, job):
        problem = f"The pool's arguments have changed, and this run still has work on {pool.id}."
        raise Refused(problem, "Wait for that work or clear ScaleToZero, then clear this task.")
    return False


def _renew(
    client: Client, job: BatchJob, plan: PoolPlan, price: Price | None, spent: float
) -> BatchJob:
    """A retry keeps the lease as it is. A clear takes up a changed `lease` or `max_cost`."""
    terms = plan.lease(price, job.created, spent)
    if abs(terms.expires - job.created - job.wall_clock) < 2:
        return job
    return change_lease(client, job, replace(terms, floor=job.label.floor, meter=job.label.meter))


def _on_named_pool(label: LeaseLabel, pool: Pool | None) -> LeaseLabel:
    if pool is None:
        return label
    if pool.label is None:
        return replace(label, floor=0)
    return replace(label, floor=pool.label.settings["min_nodes"], meter=meter(pool, clock.now()))


def _most_spent(job: BatchJob, spec: PoolSpec) -> float:
    """What an ended lease may have cost, if it was this generation's."""
    if Generation.from_label(job.label.generation or "0").precedes(spec.generation):
        return 0.0
    lasted = (job.ended or clock.now()) - job.created + DELETION_TIME
    return (job.label.most_per_hour or 0.0) * lasted / 3600 if job.pool_id else 0.0


def _log_most_cost(plan: PoolPlan, named: Pool | None, price: Price | None, seconds: float) -> None:
    if named and not named.label:
        return
    nodes = named.label.settings["max_nodes"] if named and named.label else plan.spec.max_nodes
    start = f"The pool can have {nodes} node{'s' * (nodes > 1)} for {show_duration(seconds)}"
    if price is None:
        log.info("%s. No price is known: give price_per_hour= to see what that costs.", start)
    else:
        overrun = 300 if named else 0  # Until the next autoscale tick.
        most = price.most(nodes, seconds + overrun + DELETION_TIME)
        log.info("%s, and cost at most %.2f.", start, most)


def _failed(failure: Failure) -> TrainingFailed:
    return TrainingFailed(failure.reason, failure.message, failure.retryable, failure.advice)
