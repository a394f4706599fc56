"""`SubmitBatchTask`, and Azure Batch as a target of `Train`."""

import logging
from collections.abc import Mapping
from typing import Any, ClassVar, Unpack

from airflow.sdk import Context
from msgspec import structs

from airflow_mltrain.config.connections import LOCAL
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.spec import Adapted, Compute, JobSpec, Lease, PoolSpec, fields_of

from . import types
from .base import Parser, generation, task_ref
from .pool import DEFAULT_CONN_ID, ProvisionPool, conn_id_for, warn_of_no_sharing
from .training import TrainingOperator

log = logging.getLogger(__name__)

_AS_IN_PROVISION_POOL = (
    *("machine", "name", "update", "max_nodes", "slots_per_node", "os_image", "disk"),
    *("registry_conn_id", "mounts", "ssh", "subnet", "account"),
)
_OF_THE_POOL = {
    **{name: name for name in _AS_IN_PROVISION_POOL},
    # A training has a `setup` and `overrides` of its own.
    "pool_setup": "setup",
    "pool_overrides": "overrides",
}
"""From a target's key to the argument of `ProvisionPool`."""


class SubmitBatchTask(TrainingOperator[Compute]):
    """Trains on an Azure Batch pool. It takes every training argument.

    :param compute: The output of `ProvisionPool`, or the name of a pool.
    :param job_priority: With a pool's name, from -1000 to 1000. The task starts before those with
        a lower one. 0 by default. On a lease, that of `ProvisionPool` holds.
    """

    CLOUD = "azure_batch"
    DEFAULT_CONN_ID = DEFAULT_CONN_ID

    def __init__(
        self,
        *,
        compute: types.Compute,
        job_priority: types.Priority = None,
        **kwargs: Unpack[types.TrainingArguments],
    ) -> None:
        super().__init__(**kwargs)
        self.keep(locals())

    def adapt(self, given: dict[str, Any]) -> Adapted[Compute]:
        compute, priority = given["compute"], given.get("job_priority")
        if isinstance(compute, Lease) and priority not in (None, held := compute.priority or 0):
            log.warning(
                "job_priority=%d has no effect, since all tasks of a lease have its priority, %d. "
                "Give it to ProvisionPool.",
                *(priority, held),
            )
        conn_id = conn_id_for(compute, given.get("conn_id"))
        return {
            "placement": compute,
            "conn_id": conn_id,
            "price": compute.price if isinstance(compute, Lease) else None,
            "mounted": () if conn_id == LOCAL else _mounted(compute),
        }


class BatchTarget(SubmitBatchTask):
    """With no `compute`, it takes the arguments of `ProvisionPool`, and a lease for each job."""

    ARGUMENTS: ClassVar[Mapping[str, Parser]] = {
        **SubmitBatchTask.ARGUMENTS,
        **{key: ProvisionPool.ARGUMENTS[name] for key, name in _OF_THE_POOL.items()},
    }
    _DECLARED = {  # noqa: RUF012
        **SubmitBatchTask._DECLARED,
        **{key: ProvisionPool._DECLARED[name] for key, name in _OF_THE_POOL.items()},
    }
    REQUIRED = ()

    @classmethod
    def check_together(cls, given: Mapping[str, Any]) -> None:
        super().check_together(given)
        for key in sorted(_OF_THE_POOL.keys() & given.keys()) if "compute" in given else ():
            fault = "is for a pool that the target makes, and compute= names one that is there."
            raise BadArgument(key, given[key], fault, "Keep one of the two.")

    def adapt(self, given: dict[str, Any]) -> Adapted[Compute]:
        if "compute" in given:
            return super().adapt(given)
        return {"conn_id": given.get("conn_id", DEFAULT_CONN_ID)}

    def _adapted(self, context: Context, **further: Any) -> dict[str, Any]:
        """A stand-in for its own lease lets the job be checked against the pool's mounts."""
        from airflow_mltrain.backends.azure.batch.pool_request import PoolPlan

        given = super()._adapted(context, **further)
        if "compute" in given:
            return given
        given["pool_per_job"] = fields = _pool_for(given)
        task, now = task_ref(context), generation(context)
        pool = PoolSpec(task=task, generation=now, conn_id=given["conn_id"], **fields)
        # A named pool may have mounts that this target does not mention.
        mounts = None if pool.name and not pool.mounts else PoolPlan(pool).mount_paths
        seconds = 2 * given.get("max_runtime", JobSpec.max_runtime)
        lease = pool.lease_named("<its-own-lease>-1", pool.name or "<its-own-pool>", seconds)
        notes = {"account": pool.account, "mounts": mounts}
        lease = structs.replace(lease, notes=notes, ends_by_budget=False)
        return given | {"placement": lease, "mounted": _mounted(lease)}


def _mounted(compute: Compute) -> tuple[str, ...]:
    pool, paths = compute, None
    if isinstance(compute, Lease):
        pool, paths = compute.pool, compute.notes.get("mounts", ())
    if paths is None:
        return (f"whatever the pool {pool!r} mounts",)
    return tuple(f"the mount {path}" for path in paths)


def _pool_for(given: Mapping[str, Any]) -> dict[str, Any]:
    from airflow_mltrain.backends.azure.batch import sizes

    pool = {name: given[key] for key, name in _OF_THE_POOL.items() if key in given}
    pool |= {name: given[name] for name in ("spot", "job_priority") if name in given}
    if (nodes := given.get("nodes", 1)) > 1:
        pool["nodes_per_job"] = nodes
    if "name" not in pool:
        warn_of_no_sharing(update=pool.get("update"), job_priority=pool.get("job_priority"))
    needs, chosen = sizes.Needs(**fields_of(sizes.Needs, given)), {}
    if "machine" in pool:
        sizes.check("machine", pool["machine"], pool["machine"], needs)
    elif any(needs):
        chosen["machine"] = sizes.smallest(needs)
    # A named pool that is there may keep a size that we would not choose, if that fits.
    pool["given"] = frozenset(pool | chosen if pool.get("update") else pool)
    pool = {"max_nodes": nodes, "containers": "image" in given, **chosen, **pool}
    ProvisionPool.check_together(pool)
    return pool
