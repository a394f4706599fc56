"""Parsers for the arguments of `PromoteModel`."""

import math
from collections.abc import Mapping
from typing import Any

from airflow_mltrain.model.directions import direction
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.formats import Unreadable
from airflow_mltrain.model.results import Result
from airflow_mltrain.model.units import matching
from airflow_mltrain.model.urls import Url

from . import arguments, inputs
from .tidying import is_literal

_version_id = matching(
    r"[\w-]{1,64}",
    "is neither a training's result nor a version's ID, like '20250131-020000-k3vq7mza'.",
    "Pass the training's `.output`, or an ID from current.json.",
)
model_name = matching(
    r"[^/:'\\\x00-\x1f]{1,256}", "is not a model's name.", "Leave out slashes, ':' and quotes."
)
alias = matching(
    r"(?!(?i:latest)$|[vV]\d+$)[A-Za-z0-9_-]{1,200}",
    "is not an alias, which has letters, digits, '-' and '_'.",
    "MLflow keeps 'latest' and those like 'v1' for itself.",
)


def training(name: str, value: object) -> Result | str:
    if isinstance(value, str):
        return _version_id(name, value)
    if not (isinstance(value, Mapping) and ("output_uri" in value or "kind" in value)):
        fix = "Pass a training's `.output`. Of a sweep, pass what best_trial chose."
        raise BadArgument(name, "…", "is not one training's result.", fix)
    inputs.place(name, value)
    try:
        # A dry run has a label in the place of the metrics.
        result = Result.read(value if _has_metrics(value) else {**value, "metrics": {}})
    except Unreadable as error:
        raise BadArgument(name, "…", f"is not a training's result, since {error}.") from None
    if result.output_is_checkpoint:
        fault = "is a checkpoint that stood in for an output, since the script left no model."
        fix = "Set the training's output_dir to the folder in which the script saves its model."
        raise BadArgument(name, result.output_uri, fault, fix)
    return result


def improvement(name: str, value: Any) -> float:
    try:
        if not isinstance(value, bool) and 0 <= float(value) < math.inf:
            return float(value)
    except (TypeError, ValueError):
        pass
    fix = "Write it in the metric's own unit, like 0.01, also where lower is better."
    raise BadArgument(name, value, "is not a number from 0 up.", fix)


def figures(name: str, value: object) -> dict[str, Any]:
    given = arguments.mapping(name, value)
    return dict(given["metrics"]) if _has_metrics(given) else given


def _has_metrics(result: Mapping[str, Any]) -> bool:
    return isinstance(result.get("metrics"), Mapping)


def check(given: Mapping[str, Any]) -> None:
    """`given` is as the DAG file has it, or parsed. So most faults show before any training."""
    has = {name for name, value in given.items() if value is not None}
    if not has & {"to", "name"}:
        fix = "Give to= a folder or a bucket, or give name= and mlflow_conn_id=."
        raise BadArgument("to", None, "is needed, since the model has nowhere to go.", fix)
    needs = {"name": "mlflow_conn_id", "alias": "name", "mode": "metric"}
    for name, needed in (needs | {"min_improvement": "metric"}).items():
        if name in has and needed not in has:
            raise BadArgument(name, given[name], f"needs {needed}=.", "Add that, or leave it out.")
    metric = given.get("metric")
    if "mode" not in has and metric and is_literal(metric) and not direction(metric):
        fault = "does not tell by its name whether more or less is better."
        raise BadArgument("metric", metric, fault, "Add mode='max' or mode='min'.")
    if isinstance(to := given.get("to"), Url) and to.kind == "pvc":
        raise BadArgument("to", to, "is a claim, which only pods can reach.", "Name a bucket.")
