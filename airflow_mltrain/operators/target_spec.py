"""Makes the `JobSpec` of each of a `Train`'s targets, through its backend's own operator."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from airflow.sdk import Context

from airflow_mltrain import backends
from airflow_mltrain.config.connections import LOCAL
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.function import Function
from airflow_mltrain.model.money import Price
from airflow_mltrain.model.naming import fingerprint
from airflow_mltrain.model.route import Target, naming
from airflow_mltrain.model.spec import JobSpec, PoolSpec, TargetName

from . import arguments, job_spec, strictness, targets
from .base import generation, task_ref
from .targets import Written
from .training import TrainingOperator

_NO_LIMIT_ON_PREEMPTIONS = 10**6
_LONGEST_BY_A_DEADLINE = 6 * 86400.0
"""An Azure identity signs a job's URLs for under 7 days."""


class TargetBuilder:
    def __init__(self, task: TrainingOperator, context: Context, given: Mapping[str, Any]) -> None:
        self._task, self._context, self._given = task, context, given
        self._is_overridden = given.get("conn_id") == LOCAL
        """Whether the task runs on this machine, whatever its targets."""
        self._shipped: dict[str, dict[str, Any]] = {}
        self._seen = Counter[str]()
        self.unused: list[str] = []
        """The arguments that have no effect on this machine."""
        self.max_cost: float | None = given.get("max_cost")
        # The prices are on the targets, and the same DAG must run on a laptop.
        if self._is_overridden and "targets" in given and "price_per_hour" not in given:
            self.unused += ["targets", *(["max_cost"] if self.max_cost else [])]
            self.max_cost = None

    def target(self, index: int, written: Written) -> Target:
        backend = written["backend"]
        name = TargetName(index, _place(written, self._given))
        with naming(name):
            chosen = self._chosen(written)
            operator = self._operator(written, chosen)
            given = operator._adapted(self._context, **chosen)
            given.setdefault("conn_id", operator.DEFAULT_CONN_ID)
            given |= self._as_train_reads(given)
            task, now = task_ref(self._context), generation(self._context)
            spec = job_spec.build(given, task, now, backend, self._ship)
            spec = replace(
                spec,
                target=name,
                wanted_gpu=chosen.get("gpu_type"),
                wants_spot=chosen.get("spot"),
                installer=job_spec.installer("uv"),
                is_strict=not self._is_overridden,
            )
            if isinstance(function := self._given.get("function"), Function):
                spec = replace(spec, function=function, hyperparameters=self._given["op_kwargs"])
            strictness.check_variables(spec)
            if (price := chosen.get("price_per_hour")) is not None:
                spec = replace(spec, price=Price.fixed(price))
            pool = _pool(given.get("pool_per_job"), spec)
            is_free = spec.price and not spec.price.ceiling
            is_priced_later = pool and not spec.price  # By its service's own list.
            if self.max_cost and not (is_free or is_priced_later):
                spec = replace(spec, max_cost=self.max_cost)
                job_spec.check_budget(spec)
        if backend == LOCAL:
            unused = (*operator.CLOUD_ONLY, *["gpu_type"] * self._is_overridden)
            self.unused += [each for each in unused if given.get(each)]
        return Target(self._id_of(written), name, spec, pool, chosen.get("try_for"))

    def _id_of(self, written: Written) -> str:
        """From its content and not its index, with a count for targets that are written alike."""
        content = fingerprint(json.dumps(written, sort_keys=True, default=str))
        self._seen[content] += 1
        return f"{content}-{self._seen[content]}"

    def _chosen(self, written: Written) -> dict[str, Any]:
        """What every target takes, and not every operator."""
        parsers = targets.OF_EVERY_TARGET
        chosen = {name: self._given[name] for name in parsers if name in self._given}
        chosen |= {name: parsers[name](name, written[name]) for name in parsers if name in written}
        if str(written.get("gpus", self._given.get("gpus"))) == "0":
            chosen.pop("gpu_type", None)
        if not backends.describe(written["backend"]).chooses_machines:
            for name in filter(chosen.get, ("gpu_type", "spot")):
                fix = "Give it only to the other targets."
                raise BadArgument(name, chosen[name], "is not known to this backend.", fix)
        return chosen

    def _operator(self, written: Written, chosen: Mapping[str, Any]) -> TrainingOperator:
        """Give the one that a user would have written for this target."""
        kind, task = targets.operator_of(written["backend"]), self._task
        shared = {name: getattr(task, name) for name in TrainingOperator.ARGUMENTS}
        values = {**targets.merged(shared | {"conn_id": None}, written), **chosen}
        values |= {**self._limits(), "max_cost": None, "price_per_hour": None}
        if _is_of_another_cloud(written, self._given):
            values["storage_conn_id"] = written.get("storage_conn_id")
        operator = object.__new__(kind)  # Its constructor would add a task to the DAG.
        vars(operator).update(vars(task), _has_warned=True)
        vars(operator).update({name: values.get(name) for name in kind.ARGUMENTS})
        return operator

    def _as_train_reads(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Where `Train` reads an argument otherwise than the target's operator does."""
        changed: dict[str, Any] = {}
        if "gpu_type" in given and not given.get("gpus") and "machine" not in given:
            changed["gpus"] = 1
        if isinstance(getattr(self._task, "command", None), str) and "command" in self._given:
            changed["command"] = strictness.in_a_strict_shell(given["command"])
        return changed

    def _limits(self) -> dict[str, Any]:
        """With a deadline, only the clock and what the user gave end the search."""
        given, limits = self._given, {}
        if "expected_runtime" in given and "max_runtime" not in given:
            # Work that is lost on the way must leave the sure target the time to do it again.
            in_time = min(given.get("finish_within", 0.0), _LONGEST_BY_A_DEADLINE)
            limits["max_runtime"] = max(JobSpec.max_runtime, 2 * given["expected_runtime"], in_time)
        if "finish_within" in given and "max_preemptions" not in given:
            limits["max_preemptions"] = _NO_LIMIT_ON_PREEMPTIONS
        return limits

    def _ship(self, given: dict[str, Any]) -> dict[str, Any]:
        """The code is packed once, however many targets there are."""
        key = repr([given.get("command"), given.get("requirements"), "image" in given])
        if key not in self._shipped:
            self._shipped[key] = job_spec.ship(given, is_strict=True)
        return self._shipped[key]


def _is_of_another_cloud(written: Written, given: Mapping[str, Any]) -> bool:
    """Whether the task's `storage_conn_id` is for its own storage, and cannot open the target's."""
    if not ("storage" in written and (tasks := job_spec.storage_of(dict(given), "")["storage"])):
        return False
    own = arguments.url("storage", written["storage"])
    return bool(own.is_bucket and tasks.is_bucket and own.kind != tasks.kind)


def _pool(fields: dict[str, Any] | None, spec: JobSpec) -> PoolSpec | None:
    if fields is None:
        return None
    return PoolSpec(
        task=spec.task,
        generation=spec.generation,
        conn_id=spec.conn_id,
        storage=spec.storage,
        storage_conn_id=spec.storage_conn_id,
        price_per_hour=spec.price.estimate if spec.price else None,
        **fields,
    )


def _place(written: Written, given: Mapping[str, Any]) -> str:
    cluster, compute = written.get("cluster"), written.get("compute")
    about = backends.describe(written["backend"])
    where = (name for name in about.options if name not in ("cluster", "impersonation_chain"))
    parts = [
        about.title,
        *(cluster.values() if isinstance(cluster, Mapping) else [cluster]),
        compute.get("pool") if isinstance(compute, Mapping) else compute,
        *map(written.get, ("conn_id", *where, "name", "machine", "gpu_type")),
    ]
    is_spot = arguments.flag("spot", written.get("spot", given.get("spot", False)))
    parts.append("spot" if is_spot and written["backend"] != LOCAL else None)
    return ", ".join(str(each) for each in parts if each)[:200]
