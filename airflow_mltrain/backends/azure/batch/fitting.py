"""Refuses a task that Batch would take, and then never run on its pool."""

import logging
import re

from airflow_mltrain.launcher import gpus
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.spec import JobSpec

from . import machines, overrides, sizes, variables
from .resources import Pool
from .task_request import TaskPlan

log = logging.getLogger(__name__)


def check(plan: TaskPlan, pool: Pool) -> None:
    """It goes by the request as `overrides` leaves it."""
    spec, image = plan.launch.spec, plan.image
    check_nodes(spec, pool)
    if spec.launcher and "windows" in pool.node_agent.lower():
        fault = "runs Windows, and the launcher runs only on Linux."
        raise BadArgument("compute", pool.id, fault, "Use a pool with a Linux image.")
    if image and not pool.runs_containers:
        fault = f"cannot run on {pool.id}, which takes no containers."
        raise BadArgument("image", image, fault, _to_change(pool, "containers=True"))
    if pool.runs_containers and not image:
        fault = f"cannot run on {pool.id}, which takes only containers."
        raise BadArgument("image", image, fault, "Name an image, or use a second pool.")
    most = pool.label.settings["max_nodes"] if pool.label else spec.nodes
    can_meet = pool.json.get("enableInterNodeCommunication") and pool.slots == 1
    if spec.nodes > 1 and not (can_meet and spec.nodes <= most):
        fix = _to_change(pool, f"nodes_per_job={spec.nodes}")
        raise BadArgument("nodes", spec.nodes, f"would wait for ever on {pool.id}.", fix)
    if (slots := overrides.required_slots(spec.overrides)) > pool.slots:
        fix = f"asks for more than the {pool.slots} slots that a node of {pool.id} has."
        raise BadArgument("overrides", {"requiredSlots": slots}, fix)
    cpus = spec.cpus or 0
    is_sent = f"--cpus={cpus:g}" in plan.container.get("containerRunOptions", "").split()
    if is_sent and (cores := machines.most_cores(pool.machine)) and cpus > cores:
        fault = f"cannot be met by {pool.machine}, which has {cores}."
        raise BadArgument("cpus", spec.cpus, fault, "Ask for fewer, or use a larger machine.")
    _check_gpus(plan, pool)
    if names := variables.at_risk(plan.launch):
        risk = "Batch may expand the $NAME or %NAME% in the value. The launcher would prevent that."
        log.warning("%s: %s", ", ".join(names), risk)


def check_nodes(spec: JobSpec, pool: Pool, argument: str = "compute") -> None:
    """Hold a pool against what a target of `Train` asks of its nodes."""
    if not spec.is_strict:
        return
    sizes.check(argument, pool.id, pool.machine, sizes.Needs(spec.wanted_gpu, spec.gpus))
    if spec.wants_spot is not None and (kinds := _spot_or_not(pool)) - {spec.wants_spot}:
        has = " and ".join(sorted("spot" if each else "dedicated" for each in kinds))
        fault = f"is a pool of {has} nodes, and spot={spec.wants_spot}."
        raise BadArgument(
            argument, pool.id, fault, "Use another pool, or change the target's spot=."
        )


def _spot_or_not(pool: Pool) -> set[bool]:
    """Someone else's pool may have both, or have no node now and only a formula that tells."""
    if pool.label:
        return {pool.is_spot}
    formula = pool.json.get("autoScaleFormula", "") if pool.autoscales else ""
    return {
        is_spot
        for kind, is_spot in (("LowPriority", True), ("Dedicated", False))
        if pool.json.get(f"target{kind}Nodes")
        or re.search(rf"\$Target{kind}(Nodes)?\s*=(?!=|\s*0\s*(;|$))", formula)
    }


def _check_gpus(plan: TaskPlan, pool: Pool) -> None:
    spec, count = plan.launch.spec, machines.gpus_of(pool.machine)
    if count is not None and spec.gpus > count:
        fault = f"cannot be met by {pool.machine}, which has {count or 'none'}."
        fix = "Ask for fewer, or use a larger machine." if count else "Use one of the N series."
        raise BadArgument("gpus", spec.gpus, fault, fix)
    if count == 0 or pool.slots == 1:
        return
    if gpus.VARIABLE in spec.env:
        log.warning("env sets %s, so other tasks on its node may use the same GPUs.", gpus.VARIABLE)
    elif not spec.gpus:
        log.info("With no gpus=, it sees all the GPUs of a node that other tasks share.")


def _to_change(pool: Pool, argument: str) -> str:
    if pool.label is None:
        return f"Someone else made that pool. Use one from ProvisionPool, with {argument}."
    return f"Give ProvisionPool {argument}{' and update=True' * pool.label.is_named}."
