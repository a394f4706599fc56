"""Makes a `Route` of a `Train`'s arguments, and refuses what any of its targets could not do."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from airflow.sdk import Context

from airflow_mltrain import backends
from airflow_mltrain.config.connections import LOCAL, get_connection
from airflow_mltrain.lifecycle.failover import carrying
from airflow_mltrain.lifecycle.places import as_on_node
from airflow_mltrain.lifecycle.waiting import looked_up
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.route import Route, Target
from airflow_mltrain.model.spec import JobSpec
from airflow_mltrain.model.units import show_duration
from airflow_mltrain.model.urls import Url

from . import inputs, job_spec
from .target_defaults import takes_connection
from .target_spec import TargetBuilder
from .targets import Written
from .training import TrainingOperator

log = logging.getLogger(__name__)


def build(task: TrainingOperator, context: Context, is_dry_run: bool = False) -> Route:
    given = task.arguments()
    if "finish_within" in given and "expected_runtime" not in given:
        fault = "needs expected_runtime=, to know when to turn to the sure target."
        fix = "Add how long the training takes if nothing disturbs it."
        raise BadArgument("finish_within", show_duration(given["finish_within"]), fault, fix)
    listed = _listed(given, is_dry_run)
    builder = TargetBuilder(task, context, given)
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
    """Give the targets as the task's `conn_id` leaves them."""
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
    takes_it = partial(takes_connection, conn_type=kind)
    if not any(map(takes_it, listed)):
        log.warning(
            "conn_id=%r has no effect: each target has its own, or takes none of type %r.",
            *(conn_id, kind),
        )
    return [{"conn_id": conn_id, **each} if takes_it(each) else each for each in listed]


def _digest(given: Mapping[str, Any], any_target: JobSpec) -> str:
    """Without what a target sets, so that every target resumes the others' checkpoints."""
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
    first = route.targets[0]
    if len(route.targets) > 1:
        who = "Several targets need"
    elif first.pool:
        who = "A target with a lease of its own needs"
    elif route.finish_within:
        who = "finish_within needs"
    else:
        return route
    if not first.spec.launcher:
        fault = f"leaves no record of the job in storage. {who} one."
        raise BadArgument("launcher", False, fault, "Give a command, and no launcher=False.")
    fault = f"is no place that Airflow can open. {who} one, to note where the job is."
    fix = "Give the task a bucket, like 's3://bucket/runs'. A target may have a storage of its own."
    raise BadArgument("storage", first.spec.storage, fault, fix)
