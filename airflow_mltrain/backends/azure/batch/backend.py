"""Azure Batch behind the backend protocols."""

import json
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial

from airflow_mltrain.backends.base import Check, EndedLease, NodeStatus, PoolStatus, WayIn
from airflow_mltrain.launcher.protocol.report import Report
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import Refused
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.launch import Launch
from airflow_mltrain.model.money import Price
from airflow_mltrain.model.naming import fingerprint
from airflow_mltrain.model.spec import Compute, JobSpec, Lease, PoolSpec
from airflow_mltrain.model.status import JobRef, JobStatus, LogChunk, Pending, Scope, Usage
from airflow_mltrain.model.urls import Url, parse_url
from airflow_mltrain.storage.credentials import Credentials
from airflow_mltrain.storage.record import RecordStores
from airflow_mltrain.storage.store import Store

from ..auto_storage import AutoStorageLinking
from ..handles import AccountHandle
from . import (
    acquire,
    admin,
    blobs,
    doctor,
    ended_leases,
    fitting,
    logs,
    named_pools,
    pool_request,
    quote,
    release,
    shell,
    task_request,
    tasks,
    updating,
)
from .client import Client
from .resources import Mark
from .view import PoolView


class AzureBatchBackend:
    """A scope is the leases that one run has had on a pool, and a job's id is `LEASE/TASK`."""

    log_reads_per_minute = 180.0

    def __init__(self, conn_id: str) -> None:
        self._conn_id = conn_id
        self._clients: dict[str, Client] = {}
        self._told_to_stop: set[tasks.Start] = set()
        self._records = RecordStores()
        self._connecting = threading.Lock()

    @staticmethod
    def render(launch: Launch[Compute]) -> Json:
        return task_request.render(launch)

    def scope(self, spec: JobSpec[Compute]) -> Scope:
        compute, task = spec.placement, spec.task
        if not isinstance(compute, Lease):
            run = fingerprint(task.deployment, task.dag_id, task.run_id, compute.lower())
            return {"pool": compute, "leases": f"mltrain-{run}"}
        return _scope_of(compute)

    def storage_credentials(self, spec: JobSpec[Compute], url: Url) -> Credentials | None:
        if url.kind != "azure":
            return None
        return blobs.credentials(url, spec.storage_conn_id, self._in(self.scope(spec)).account)

    def check_pool(self, spec: JobSpec[Compute], pool: PoolSpec | None) -> None:
        if pool and (pool.update or not pool.name):
            return
        scope, found = self.scope(spec), None
        with suppress(Refused):  # That target then gives way, if its turn comes.
            found = PoolView(self._in(scope), scope["pool"]).pool
        if found:
            fitting.check_nodes(spec, found, "name" if pool else "compute")

    def submit(self, scope: Scope, launch: Launch[Compute]) -> JobStatus:
        return tasks.submit(self._in(scope), scope, launch)

    def repair(self, job: JobRef, launch: Launch[Compute]) -> None:
        tasks.repair(self._in(job.scope), job)

    def find(self, scope: Scope, key: str) -> list[JobStatus]:
        return tasks.find(self._in(scope), scope, key)

    def status(self, job: JobRef) -> JobStatus | None:
        return tasks.status(self._in(job.scope), job)

    def statuses(self, scope: Scope) -> list[JobStatus]:
        return tasks.statuses(self._in(scope), scope, self._told_to_stop)

    def read_log(self, job: JobRef, cursor: Json, ended: bool) -> LogChunk:
        return logs.read_log(self._in(job.scope), job, cursor, ended)

    def report(self, job: JobRef) -> Report | None:
        return logs.report(self._in(job.scope), job)

    def record(self, job: JobRef) -> Store | None:
        if not (records := job.notes.get("records")):
            return None
        url, conn_id = parse_url("storage", records), job.notes["storage_conn_id"]
        access = partial(blobs.credentials, url, conn_id, self._in(job.scope).account)
        return self._records.open(url, (conn_id, job.scope.get("account")), access)

    def way_in(self, job: JobRef, rank: int) -> WayIn | None:
        return shell.way_in(self._in(job.scope), job, rank)

    def cancel(self, job: JobRef) -> None:
        tasks.cancel(self._in(job.scope), job)

    @staticmethod
    def render_pool(spec: PoolSpec) -> Json:
        plan, now = pool_request.PoolPlan(spec), clock.now()
        plan.check()
        lease, name = plan.lease(spec.given_price, now), f"{spec.task.key}-1"
        pool = plan.pool(pool_request.Placeholders(), None if spec.name else lease, now)
        job = pool_request.lease_job(name, spec.name or pool, lease, now, spec.job_priority or 0)
        return {"pool": pool, "job": job} if spec.name else {"job": job}

    def quote(self, spec: PoolSpec) -> Usage:
        return quote.most(self._client(spec.account), pool_request.PoolPlan(spec))

    def price(self, spec: PoolSpec) -> Price | None:
        return quote.price(self._client(spec.account), pool_request.PoolPlan(spec))

    def acquire(self, spec: PoolSpec) -> Pending | Lease:
        return acquire.acquire(self._client(spec.account), pool_request.PoolPlan(spec))

    def check_vacant(self, pool: str, account: Json | None) -> Pending | None:
        return updating.check_vacant(PoolView(self._client(account), pool))

    def check_ready(self, lease: Lease) -> Pending | None:
        return acquire.check_ready(self._client(lease.notes.get("account")), lease)

    def jobs_under(self, lease: Lease) -> list[JobStatus]:
        return tasks.under(self._client(lease.notes.get("account")), _scope_of(lease))

    def interrupt(self, job: JobRef) -> None:
        tasks.stop(self._in(job.scope), job, Mark.INTERRUPTED)

    def release(self, compute: Compute, *, delete: bool, force: bool, by: str) -> Pending | Usage:
        how = release.Release(delete, force, by)
        if not isinstance(compute, Lease):
            return release.release_name(self._client(), compute, how)
        return release.release_lease(self._client(compute.notes.get("account")), compute, how)

    def jobs(self, where: Mapping[str, str]) -> list[JobStatus]:
        return admin.jobs(self._client())

    def checks(self, where: Mapping[str, str]) -> Iterator[Check]:
        return doctor.checks(self._client, where)

    def pools(self) -> list[PoolStatus]:
        return admin.pools(self._client())

    def nodes(self, pool: str) -> list[NodeStatus]:
        return admin.nodes(self._client(), pool)

    def create_pool(self, spec: PoolSpec) -> Pending | None:
        found = named_pools.ensure(self._client(spec.account), pool_request.PoolPlan(spec))
        return found if isinstance(found, Pending) else None

    def linking_storage(self) -> Callable[[], Pending | Json]:
        return AutoStorageLinking(self._conn_id, self._client().url).step

    def hold(self, pool: str, nodes: int, seconds: float) -> Pending | None:
        return admin.hold(self._client(), pool, nodes, seconds)

    def delete_pool(self, pool: str) -> Pending | None:
        return admin.delete_pool(self._client(), pool)

    def ended_leases(self, before: float) -> list[EndedLease]:
        return ended_leases.find(self._client(), before)

    def delete_lease(self, lease: EndedLease) -> bool:
        return ended_leases.delete(self._client(), lease)

    def _in(self, scope: Scope) -> Client:
        return self._client(json.loads(scope.get("account", "null")))

    def _client(self, handle: Json | None = None) -> Client:
        """For the account of this handle, or else for the connection's own."""
        account = AccountHandle.from_json("account", handle) if handle else None
        key = json.dumps(handle, sort_keys=True)
        with self._connecting:
            if key not in self._clients:
                self._clients[key] = Client(self._conn_id, account)
            return self._clients[key]


def _scope_of(lease: Lease) -> Scope:
    account = lease.notes.get("account")
    elsewhere = {"account": json.dumps(account, sort_keys=True)} if account else {}
    return {"pool": lease.pool, "leases": lease.family, **elsewhere}
