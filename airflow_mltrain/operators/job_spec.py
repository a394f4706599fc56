"""Makes one `JobSpec` from a training's parsed arguments, and checks them against each other."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, Literal

from airflow_mltrain.config import settings
from airflow_mltrain.config.connections import LOCAL
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.inputs import argument_of
from airflow_mltrain.model.money import Price
from airflow_mltrain.model.naming import Generation, TaskRef
from airflow_mltrain.model.spec import SET_BY_TRAIN, JobSpec, Lease, fields_of
from airflow_mltrain.model.units import show_duration
from airflow_mltrain.model.urls import Url

from . import arguments, inputs

log = logging.getLogger(__name__)

_NEED_THE_LAUNCHER = (
    *("code", "requirements", "setup", "inputs"),
    *("storage", "output_uri", "checkpoint_uri"),
    *("output_dir", "checkpoint_dir", "checkpoint_marker"),
    *("metric_patterns", "stall_timeout", "keep_on_failure", "early_stop"),
)


def ship(given: dict[str, Any], is_strict: bool = False) -> dict[str, Any]:
    from . import shipping  # Not while a DAG file is parsed.

    return shipping.spec_fields(given, is_strict)


def build(
    given: dict[str, Any],
    task: TaskRef,
    generation: Generation,
    backend: str,
    ship: Callable[[dict[str, Any]], dict[str, Any]] = ship,
) -> JobSpec:
    values = fields_of(JobSpec, {name: given[name] for name in given.keys() - SET_BY_TRAIN})
    values.update(inputs.spec_fields(given.get("inputs", {})))
    values["limits_its_turn"] = "max_queue_time" in given
    values["launcher"] = _uses_launcher(given)
    if values["launcher"]:
        values.update(storage_of(given, backend))
        values.update(ship(given), installer=installer("pip"))
    if price := given.get("price_per_hour"):
        values["price"] = Price.fixed(price)
    for name in ("output_uri", "checkpoint_uri"):
        if name in given and task.map_index >= 0:
            values[name] = given[name] / given.get("map_key", str(task.map_index))
    spec = JobSpec(task=task, generation=generation, backend=backend, **values)
    _check(spec)
    return spec


def installer(default: Literal["pip", "uv"]) -> Literal["pip", "uv"]:
    name = (given := settings.get("installer")).strip().lower() or default
    if name not in ("pip", "uv"):
        fix = "Write uv or pip, or leave it empty."
        raise BadArgument("[mltrain] installer", given, "is not known.", fix)
    return "uv" if name == "uv" else "pip"


def log_no_effect(cloud_only: Sequence[str]) -> None:
    if cloud_only:
        log.info("On conn_id='local', these have no effect: %s.", ", ".join(cloud_only))


def _uses_launcher(given: dict[str, Any]) -> bool:
    if not given.get("command") and "image" not in given:
        raise BadArgument("command", None, "is missing.", "Write it like ['python', 'train.py'].")
    if given.get("launcher", True) and given.get("command"):
        return True
    if given.get("launcher"):
        raise BadArgument("launcher", True, "needs a command to run.", "Add command=.")
    fix = "remove launcher=False" if given.get("command") else "give a command"
    needing = [name for name in _NEED_THE_LAUNCHER if given.get(name)]
    needing += ["nodes"] * (given.get("nodes", 1) > 1)
    needing += ["resume_mode"] * (given.get("resume_mode", "auto") != "auto")
    for name in needing:
        shown = getattr(given[name], "metric", given[name])
        raise BadArgument(name, shown, "needs the launcher.", f"Leave it out, or {fix}.")
    return False


def storage_of(given: dict[str, Any], backend: str) -> dict[str, Any]:
    storage = given.get("storage")
    conn_id = given.get("storage_conn_id")
    if isinstance(lease := given.get("placement"), Lease):
        conn_id = conn_id or lease.storage_conn_id
        storage = storage or (lease.storage and arguments.url("storage", lease.storage))
    if not storage and (default := settings.get("storage")):
        storage = arguments.writable_url(name := "[mltrain] storage", default)
        if storage.kind == "file" and not storage.path.startswith("/"):
            fix = "Write an absolute path, or a URL like 's3://bucket/runs'."
            raise BadArgument(name, default, "is a relative path.", fix)
    if not storage and backend == LOCAL:
        storage = Url("file", str(settings.local_root() / "runs"))
    conn_id = conn_id or settings.get("storage_conn_id")
    return {"storage": storage or None, "storage_conn_id": conn_id or None}


def _check_storage(spec: JobSpec) -> None:
    """Refuse to be told of files that we would then have nowhere to keep."""
    needs = [
        ("output_dir", spec.output_dir, "output_uri"),
        ("checkpoint_dir", spec.checkpoint_dir, "checkpoint_uri"),
        ("checkpoint_marker", spec.checkpoint_marker, "checkpoint_uri"),
        ("resume_mode", spec.resume_mode == "always" and "always", "checkpoint_uri"),
    ]
    for name, value, url in needs:
        if value and not (spec.storage or getattr(spec, url)):
            fix = f"Set storage=, [mltrain] storage or {url}=."
            raise BadArgument(name, value, "needs a place to store files.", fix)
    marker, folder = spec.checkpoint_marker, f"{spec.checkpoint_dir}/"
    if marker and spec.checkpoint_dir and marker.startswith(folder):
        inside = marker.removeprefix(folder)
        fault = "repeats checkpoint_dir, inside which it starts."
        fix = f"Write {inside!r}, or {f'*/{inside}'!r} if there is a second folder of that name."
        raise BadArgument("checkpoint_marker", marker, fault, fix)


def _check_previous_outputs(spec: JobSpec) -> None:
    for argument in map(argument_of, spec.previous_outputs):
        if not spec.storage:
            fault = "needs a storage, in which each success is noted."
            raise BadArgument(argument, "PreviousOutput()", fault, "Set storage=.")
        if spec.task.map_index >= 0 and not spec.map_key:
            fault = "could be another item's, since an index may mean another in the next run."
            fix = "Name each item with map_key=."
            raise BadArgument(argument, "PreviousOutput()", fault, fix)


def _check(spec: JobSpec) -> None:
    _check_storage(spec)
    _check_previous_outputs(spec)
    if spec.uv_project and not spec.command[0].startswith("/"):  # That may be another Python.
        from airflow_mltrain.model.project import check_python

        check_python(spec.uv_project, spec.image, spec.backend == LOCAL)
    for name in spec.env.keys() & spec.secrets.keys():
        raise BadArgument("env", name, "is in secrets= too.", "Keep one of the two.")
    if spec.output_uri and spec.checkpoint_uri and spec.output_uri.is_within(spec.checkpoint_uri):
        fault = "holds output_uri, so the output would be resumed from."
        fix = "Give each its own folder."
        raise BadArgument("checkpoint_uri", str(spec.checkpoint_uri), fault, fix)
    check_budget(spec)


def check_budget(spec: JobSpec) -> None:
    if spec.max_cost is None:
        return
    if spec.price is None:
        fix = "Add price_per_hour=."
        raise BadArgument("max_cost", spec.max_cost, "needs a price, and none is known.", fix)
    stopping = spec.time_to_stop
    if spec.max_cost <= (least := spec.price.most(spec.nodes, stopping)):
        fault = f"does not pay for the {show_duration(stopping)} that it may take to stop the job."
        raise BadArgument("max_cost", spec.max_cost, fault, f"Raise it above {least:.4g}.")
