"""`ProvisionPool` and `ScaleToZero`: the start and the end of a run's lease on a pool."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Unpack

from airflow.sdk import Context
from msgspec import to_builtins

from airflow_mltrain import backends
from airflow_mltrain.config.connections import LOCAL
from airflow_mltrain.model import clock, public_keys
from airflow_mltrain.model.errors import BadArgument, PoolInUse
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.limits import check_nodes
from airflow_mltrain.model.spec import Compute, Lease, PoolSpec, fields_of

from . import arguments, types
from .base import generation, task_ref
from .downstream import arguments_of, takers_of
from .failing import fails_fast
from .job_spec import log_no_effect
from .mistakes import warn_of_shared_name
from .results import show_usage
from .teardowns import have_all_run, pass_on_failures
from .types import Parse
from .waiting import WaitingOperator

if TYPE_CHECKING:
    from airflow_mltrain.backends.base import PoolBackend
    from airflow_mltrain.lifecycle.leases import PoolRelease
    from airflow_mltrain.model.status import Pending
    from airflow_mltrain.model.waits import Wait

log = logging.getLogger(__name__)

DEFAULT_CONN_ID = "azure_batch_default"

_LONGEST_WAIT_ON_A_WORKER = 300.0
_CLOUD_ONLY = (
    *("machine", "min_nodes", "spot", "os_image", "disk"),
    *("setup", "ssh", "subnet", "account", "registry_conn_id", "overrides"),
)


def _conn_ids(name: str, value: object) -> tuple[str, ...]:
    return tuple(arguments.conn_id(name, each) for each in arguments.one_or_more(name, value))


class ProvisionPool(WaitingOperator):
    """Gives this DAG run an Azure Batch pool for the length of a lease, and returns its handle.

    :param conn_id: An `azure_batch` connection, or `"local"`. `"azure_batch_default"` by default.
    :param machine: The VM size, like `"Standard_NC24ads_A100_v4"`.
    :param min_nodes: Nodes to keep while a lease is live, even if idle. 0 by default.
    :param max_nodes: The most nodes. Equal to `min_nodes`, it makes a fixed pool. 1 by default.
    :param nodes_per_job: The `nodes` of the distributed jobs that will run here.
    :param slots_per_node: How many tasks one node runs at once.
    :param spot: Whether to use nodes that are cheaper and may be taken back.
    :param lease: After this time the service frees the nodes by itself. 24 h by default.
    :param name: With a name, the pool stays for later runs. With none, it is this run's own. A
        pool that exists must agree with the arguments that are given, and keeps the rest.
    :param update: Whether to change a named pool that does not agree. It waits until no other
        run has a lease there.
    :param job_priority: From -1000 to 1000. On a named pool, this run's tasks start before those
        with a lower one. 0 by default.
    :param os_image: `"publisher:offer:sku"`, or the ID of a gallery image.
    :param disk: The size of each node's OS disk, like `"256Gi"`. Inputs are then copied there,
        and not to the machine's temporary disk.
    :param containers: Whether its tasks run in containers. Batch allows only one kind on a pool.
        By default, whether a task that takes this one's output has an `image`.
    :param registry_conn_id: The connection of a private registry, or a list of them.
    :param setup: Shell commands that each node runs once, as root.
    :param storage: The default `storage` of the tasks on this pool.
    :param storage_conn_id: The connection for `storage` and `mounts`.
    :param mounts: From a path to a Blob container or an Azure Files, NFS or SMB share, like
        `{"/mnt/data": "abfs://datasets"}`, or a list with the output of `ProvisionFilesystem`.
    :param ssh: A user to make on each node: `user`, and `public_key` or a reference to a
        `password`, and perhaps `allow_from`.
    :param subnet: The ID of a subnet for the nodes.
    :param account: The output of `ProvisionBatchAccount`.
    :param max_cost: The most that this run's own pool may cost, idle time included.
    :param price_per_hour: Of one node. Defaults to Azure's retail price.
    :param max_queue_time: How long to wait for an update, and then for the pool to be ready. 1 h
        by default.
    :param overrides: A dict, or a JSON or YAML file, merged into the request for the pool.
    :param deferrable: Whether to free the worker while waiting.
    :param poll_interval: The longest time between two looks at the pool.
    """

    FOREIGN_NAMES: ClassVar[Mapping[str, str]] = {
        "azure_batch_conn_id": "conn_id",
        "batch_pool_id": "name",
        "batch_pool_vm_size": "machine",
    }

    def __init__(
        self,
        *,
        conn_id: types.Text = DEFAULT_CONN_ID,
        machine: types.Text = None,
        min_nodes: types.CountOrZero = None,
        max_nodes: types.Count = None,
        nodes_per_job: types.Count = None,
        slots_per_node: types.Count = None,
        spot: types.Flag = None,
        lease: types.Duration = None,
        name: Annotated[types.Given, Parse(arguments.pool_name)] = None,
        update: types.Flag = None,
        job_priority: types.Priority = None,
        os_image: Annotated[types.Dict, Parse(arguments.anything)] = None,
        disk: types.Size = None,
        containers: types.Flag = None,
        registry_conn_id: Annotated[types.Items, Parse(_conn_ids)] = None,
        setup: types.ShellCommands = None,
        storage: types.WritableUrl = None,
        storage_conn_id: types.Text = None,
        mounts: Annotated[types.Items | types.Dict, Parse(arguments.anything)] = None,
        ssh: Annotated[types.Dict, Parse(arguments.mapping)] = None,
        subnet: types.Text = None,
        account: Annotated[types.Dict, Parse(arguments.mapping)] = None,
        max_cost: types.Money = None,
        price_per_hour: types.Money = None,
        max_queue_time: types.Duration = None,
        overrides: types.Overrides = None,
        **kwargs: Unpack[types.WaitingArguments],
    ) -> None:
        super().__init__(**kwargs)
        self.keep(locals())

    @fails_fast
    def execute(self, context: Context) -> Any:
        spec = self.pool_spec(context)
        _render(spec)
        if spec.conn_id == LOCAL:
            log_no_effect([name for name in _CLOUD_ONLY if getattr(self, name)])
        warn_of_shared_name(spec.conn_id)
        if spec.name is None:
            warn_of_no_sharing(update=spec.update, job_priority=spec.job_priority)
        if spec.is_unattended:
            log.info("ScaleToZero has already run, so this lease keeps no idle nodes.")
        return self.wait_for(_take_lease(spec, clock.now() + spec.max_queue_time), context)

    def after_wait(self, value: Json, context: Context) -> "Json | Wait":
        if Lease.matches(value):
            return value
        return _take_lease(self.pool_spec(context), value["give_up_at"])

    def abandon(self, context: Context) -> None:
        from airflow_mltrain.lifecycle.leases import PoolReady
        from airflow_mltrain.lifecycle.waiting import stop_quietly

        spec = replace(self.pool_spec(context), update=False, may_wait=False)

        @cache
        def held() -> "Pending | Lease | None":
            """Acquiring gives the lease that it already has, or finds that the pool differs."""
            with suppress(BadArgument):
                return backends.for_pools(spec.conn_id).acquire(spec)
            return None

        stop_quietly(lambda: isinstance(it := held(), Lease) and PoolReady(it, 0).abandon())

    def native_requests(self, context: Context) -> Json:
        return _render(self.pool_spec(context))

    def placeholder(self, context: Context) -> Json:
        spec = self.pool_spec(context)
        key = spec.task.key
        return spec.lease_named(f"{key}-1", spec.name or key, spec.lease).to_json()

    def pool_spec(self, context: Context) -> PoolSpec:
        given = fields_of(PoolSpec, self.with_files(context))
        given["given"] = frozenset(given)
        users = takers_of(self, "compute")
        has_images = any(arguments_of(task).get("image") is not None for task in users)
        given.setdefault("containers", bool(given.get("registry_conn_id")) or has_images)
        if context["ti"].try_number > 1:
            ends = [task.task_id for task in users if isinstance(task, ScaleToZero)]
            given["is_unattended"] = have_all_run(ends, context)
        given.setdefault("max_nodes", _least_nodes(given))
        return PoolSpec(task=task_ref(context), generation=generation(context), **given)

    @classmethod
    def check_together(cls, given: Mapping[str, Any]) -> None:
        check_nodes(given, "min_nodes", "nodes_per_job")
        if given.get("max_nodes", least := _least_nodes(given)) < least:
            fault = "is below min_nodes or nodes_per_job."
            raise BadArgument("max_nodes", given["max_nodes"], fault, f"Raise it to {least}.")
        if "max_cost" in given and "name" in given:
            fault = "cannot hold on a pool that other runs share."
            fix = "Leave out name=, or put max_cost on the training tasks."
            raise BadArgument("max_cost", given["max_cost"], fault, fix)
        if public_keys.looks_like_one(key := str(given.get("ssh", {}).get("public_key")).strip()):
            public_keys.check_whole("ssh['public_key']", key)


class ScaleToZero(WaitingOperator):
    """Ends the run's lease, and frees the nodes that no other run needs.

    It returns `node_seconds` and `cost`. A job that is still live gets its grace period, and this
    task then fails. Use it as a teardown, so that it runs after a failure and does not turn that
    run green: `down.as_teardown(setups=pool, on_failure_fail_dagrun=True)`.

    :param compute: The output of `ProvisionPool`, or the name of a pool.
    :param conn_id: Defaults to the connection that the pool was provisioned with.
    :param delete: Whether to delete a named pool too.
    :param force: Whether to resize a pool that someone else made, to delete a pool under someone
        else's job, and to only warn of a job that had to be stopped.
    :param deferrable: Whether to free the worker while waiting.
    :param poll_interval: The longest time between two looks at the pool.
    """

    REQUIRED = ("delete", "force")

    def __init__(
        self,
        *,
        compute: types.Compute,
        conn_id: types.Text = None,
        delete: types.Flag = False,
        force: types.Flag = False,
        **kwargs: Unpack[types.WaitingArguments],
    ) -> None:
        super().__init__(**kwargs)
        self.keep(locals())

    @fails_fast
    def execute(self, context: Context) -> Any:
        return self.wait_for(self._release(context), context)

    def after_wait(self, value: Json, context: Context) -> Json:
        self.log.info("The lease has ended. %s", show_usage(value))
        pass_on_failures(self, context)
        return value

    def native_requests(self, context: Context) -> Json:
        """What it sends depends on the pool's other leases, so this gives the intent."""
        release = self._release(context)
        return {
            "release": to_builtins(release.compute),
            "delete": release.delete,
            "force": release.force,
        }

    def _release(self, context: Context) -> "PoolRelease":
        from airflow_mltrain.lifecycle.leases import RELEASE_ALLOWANCE, PoolRelease

        given = self.arguments()
        compute, task = given["compute"], task_ref(context)
        return PoolRelease(
            conn_id=conn_id_for(compute, given.get("conn_id")),
            compute=compute,
            delete=given["delete"],
            force=given["force"],
            give_up_at=clock.now() + RELEASE_ALLOWANCE,
            by=f"the task {task.task_id} of {task.run}",
        )


def _take_lease(spec: PoolSpec, give_up_at: float) -> "Wait":
    from airflow_mltrain.lifecycle.leases import PoolReady, PoolVacant
    from airflow_mltrain.lifecycle.waiting import persist

    patience = min(give_up_at, clock.now() + _LONGEST_WAIT_ON_A_WORKER)

    def acquire() -> "Pending | Lease":
        terms = replace(spec, may_wait=clock.now() < patience)
        return backends.for_pools(spec.conn_id).acquire(terms)

    try:
        lease: Lease = persist(acquire)
    except PoolInUse as in_use:
        log.info("%s", in_use)
        return PoolVacant(spec.conn_id, spec.name or "", spec.account, give_up_at)
    log.info("Pool %s is leased until %s.", lease.pool, clock.show(lease.expires))
    return PoolReady(lease, clock.now() + spec.max_queue_time)


def warn_of_no_sharing(**given: object) -> None:
    for name, value in given.items():
        if value:
            log.warning("%s has no effect, since a pool with no name= is not shared.", name)


def conn_id_for(compute: Compute, given: str | None) -> str:
    if not isinstance(compute, Lease):
        return given or DEFAULT_CONN_ID
    if given and (given == LOCAL) != (compute.conn_id == LOCAL):
        fault = f"cannot reach a pool that was provisioned on {compute.conn_id!r}."
        raise BadArgument("conn_id", given, fault, "Use that for both.")
    return given or compute.conn_id


def _least_nodes(given: Mapping[str, Any]) -> int:
    least: int = max(given.get("min_nodes", 1), given.get("nodes_per_job", 1))
    return least


def _render(spec: PoolSpec) -> Json:
    backend: PoolBackend = backends.backend_class(backends.name_for_pools(spec.conn_id))
    return backend.render_pool(spec)
