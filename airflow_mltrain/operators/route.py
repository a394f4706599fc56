"""Makes a `Route` of a `Train`'s arguments, and refuses what any of its targets could not do."""

import json
import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from airflow.sdk import Context

from airflow_mltrain import backends
from airflow_mltrain.config.connections import LOCAL, get_connection
from airflow_mltrain.lifecycle.failover import carrying
from airflow_mltrain.lifecycle.places import as_on_node
from airflow_mltrain.lifecycle.waiting import looked_up
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.money import Price
from airflow_mltrain.model.naming import fingerprint
from airflow_mltrain.model.route import Route, Target, naming
from airflow_mltrain.model.spec import JobSpec, PoolSpec, TargetName
from airflow_mltrain.model.units import show_duration
from airflow_mltrain.model.urls import Url

from . import arguments, inputs, job_spec, strictness, targets
from .base import generation, task_ref
from .targets import Written
from .training import TrainingOperator

log = logging.getLogger(__name__)

_NO_LIMIT_ON_PREEMPTIONS = 10**6


def build(task: TrainingOperator, context: Context, is_dry_run: bool = False) -> Route:
    given = task.arguments()
    if "finish_within" in given and "expected_runtime" not in given:
        fault = "needs expected_runtime=, to know when to turn to the sure target."
        fix = "Add how long the training takes if nothing disturbs it."
        raise BadArgument("finish_within", show_duration(given["finish_within"]), fault, fix)
    listed = _listed(given, is_dry_run)
    builder = _Builder(task, context, given, is_overridden=given.get("conn_id") == LOCAL)
    made = [builder.target(index, each) for index, each in enumerate(listed)]
    if not is_dry_run:
        job_spec.log_no_effect(list(dict.fromkeys(builder.unused)))
    digest = _digest(given, made[0].spec)
    made = [replace(each, spec=replace(each.spec, task_digest=digest)) for each in made]
    record, storage_conn_id = _record(given, made)
    first = made[0].spec
    route = Route(
        targets=tuple(made),
        record=record,
        storage_conn_id=storage_conn_id,
        output_uri=first.output_uri,
        checkpoint_uri=first.checkpoint_uri,
        finish_within=given.get("finish_within"),
        expected_runtime=given.get("expected_runtime"),
        max_queue_time=given.get("max_queue_time"),
        max_cost=builder.max_cost,
    )
    return carrying.fitted(route) if record else _without_a_record(route)


def _listed(given: Mapping[str, Any], is_dry_run: bool) -> list[Written]:
    conn_id, listed = given.get("conn_id"), list(given.get("targets", ()))
    if conn_id == LOCAL:
        return [{"backend": LOCAL}]
    if not listed and not conn_id:
        fix = "Write it like [Kubernetes(), Vertex()], or pass conn_id='local'."
        raise BadArgument("targets", None, "is needed.", fix)
    if not conn_id:
        return listed
    if is_dry_run and not listed:
        fault = f"is needed for a dry run, which does not look up the type of {conn_id!r}."
        raise BadArgument("targets", None, fault, "Name its backend, like [Kubernetes()].")
    if is_dry_run:  # The connection decides where a request goes, and not what is in it.
        return listed
    if not listed:
        return [
            {"backend": looked_up(lambda: backends.name_by_connection(conn_id)), "conn_id": conn_id}
        ]
    kind = looked_up(lambda: get_connection(conn_id).conn_type)

    def takes_it(target: Written) -> bool:
        about = backends.describe(target["backend"])
        return kind in about.connection_types and not {"conn_id", about.chosen_by} & target.keys()

    if not any(map(takes_it, listed)):
        log.warning("conn_id=%r has no effect, since no target of its backend lacks one.", conn_id)
    return [{"conn_id": conn_id, **each} if takes_it(each) else each for each in listed]


class _Builder:
    def __init__(
        self,
        task: TrainingOperator,
        context: Context,
        given: Mapping[str, Any],
        is_overridden: bool,
    ) -> None:
        self._task, self._context, self._given = task, context, given
        self._is_overridden = is_overridden
        self._shipped: dict[str, dict[str, Any]] = {}
        self._seen = Counter[str]()
        self.unused: list[str] = []
        self.max_cost: float | None = given.get("max_cost")
        # The prices are on the targets, and the same DAG must run on a laptop.
        if is_overridden and "targets" in given and "price_per_hour" not in given:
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
            given |= self._strict_arguments(given)
            task, now = task_ref(self._context), generation(self._context)
            spec = job_spec.build(given, task, now, backend, self._ship)
            spec = replace(
                spec,
                target=name,
                wanted_gpu=chosen.get("gpu_type"),
                wants_spot=chosen.get("spot"),
                is_strict=not self._is_overridden,
            )
            strictness.check_variables(spec)
            if (price := chosen.get("price_per_hour")) is not None:
                spec = replace(spec, price=Price.fixed(price))
            pool = _pool(given.get("pool_per_job"), spec)
            if self.max_cost and (spec.price.ceiling if spec.price else not pool):
                job_spec.check_budget(spec := replace(spec, max_cost=self.max_cost))
        if backend == LOCAL:
            unused = (*operator.CLOUD_ONLY, *["gpu_type"] * self._is_overridden)
            self.unused += [each for each in unused if given.get(each)]
        same = fingerprint(json.dumps(written, sort_keys=True, default=str))
        self._seen[same] += 1
        return Target(f"{same}-{self._seen[same]}", name, spec, pool, chosen.get("try_for"))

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
        """Give the one that a user would have written for this target. It is in no DAG's tasks."""
        kind, task = targets.operator_of(written["backend"]), self._task
        shared = {name: getattr(task, name) for name in TrainingOperator.ARGUMENTS}
        values = {**targets.merged(shared | {"conn_id": None}, written), **chosen}
        values |= {**self._limits(), "max_cost": None, "price_per_hour": None}
        if _is_of_another_cloud(written, self._given):
            values["storage_conn_id"] = written.get("storage_conn_id")
        operator = object.__new__(kind)
        vars(operator).update(vars(task), _has_warned=True)
        vars(operator).update({name: values.get(name) for name in kind.ARGUMENTS})
        return operator

    def _strict_arguments(self, given: Mapping[str, Any]) -> dict[str, Any]:
        terms: dict[str, Any] = {}
        if "gpu_type" in given and not given.get("gpus") and "machine" not in given:
            terms["gpus"] = 1
        if isinstance(getattr(self._task, "command", None), str) and "command" in self._given:
            terms["command"] = strictness.in_a_strict_shell(given["command"])
        return terms

    def _limits(self) -> dict[str, Any]:
        """With a deadline, only the clock and what the user gave end the search."""
        given, limits = self._given, {}
        if "expected_runtime" in given and "max_runtime" not in given:
            limits["max_runtime"] = max(JobSpec.max_runtime, 2 * given["expected_runtime"])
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


def _digest(given: Mapping[str, Any], any_target: JobSpec) -> str:
    """So a checkpoint is resumed on every target, and after a change to the list."""
    return replace(
        any_target,
        command=given.get("command", ()),
        image=given.get("image"),
        env=given.get("env", {}),
        also_trained=(),
        **inputs.spec_fields(given.get("inputs", {})),
    ).digest


def _record(given: Mapping[str, Any], made: list[Target]) -> tuple[Url | None, str | None]:
    """Give the task's own folder, if a worker can open it, and the connection for that."""
    specs = [each.spec for each in made]
    is_local = all(each.backend == LOCAL for each in specs)
    own = job_spec.storage_of(dict(given), LOCAL if is_local else "")
    if not own["storage"] and len(specs) == 1:
        own = {"storage": specs[0].storage, "storage_conn_id": specs[0].storage_conn_id}
    storage: Url | None = own["storage"]
    if storage and is_local:
        storage = as_on_node(specs[0], storage)
    users = [backends.describe(each.backend) for each in specs if each.storage == storage]
    is_our_disk = storage and storage.kind == "file" and all(it.shares_our_disk for it in users)
    if not (storage and (storage.is_bucket or is_our_disk) and specs[0].launcher):
        return None, None
    return storage / specs[0].task.key, own["storage_conn_id"]


def _without_a_record(route: Route) -> Route:
    """A single job can be found by its name alone, as the other operators find theirs."""
    first, is_several = route.targets[0], len(route.targets) > 1
    if not (is_several or first.pool or route.finish_within):
        return route
    who = "Several targets need" if is_several else "finish_within needs"
    who = "A target with a lease of its own needs" if first.pool and not is_several else who
    if not first.spec.launcher:
        fault = f"leaves no record of the job in storage. {who} one."
        raise BadArgument("launcher", False, fault, "Give a command, and no launcher=False.")
    fault = f"is no place that Airflow can open. {who} one, to note where the job is."
    fix = "Give the task a bucket, like 's3://bucket/runs'. A target may have a storage of its own."
    raise BadArgument("storage", first.spec.storage, fault, fix)
