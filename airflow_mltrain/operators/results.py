"""Hands a training's result to Airflow."""

import logging
from typing import NoReturn

from airflow.sdk import Asset, Context

from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.terminal import only_colours
from airflow_mltrain.model.units import show_duration

from .failing import exceptions

log = logging.getLogger(__name__)


def publish_result(result: Json, context: Context, has_cache: bool = False) -> Json:
    """Give `output_uri` and `metrics` XCom keys of their own, and put them on each asset event."""
    shared = {key: result[key] for key in ("output_uri", "metrics")}
    if getattr(context["task"], "do_xcom_push", True):
        for key, value in shared.items():
            context["ti"].xcom_push(key, value)
    if has_cache:
        shared["cached"] = result.get("cached", False)
    if result["state"] == "stopped":
        _skip(result, context)
    add_to_asset_events(shared, context)
    if not result.get("cached"):
        log.info("The training succeeded. %s", show_usage(result))
    if result["output_uri"]:
        log.info("Its output is in %s", result["output_uri"])
    # A trigger of an earlier release gives none.
    for warning in result.get("warnings", ()):
        log.warning("%s", only_colours(warning))
    return result


def add_to_asset_events(extra: Json, context: Context) -> None:
    for outlet in context["task"].outlets:
        if isinstance(outlet, Asset):
            context["outlet_events"][outlet].extra.update(extra)


def _skip(result: Json, context: Context) -> NoReturn:
    """A task that is skipped returns nothing, so its result is pushed for it."""
    if getattr(context["task"], "do_xcom_push", True):
        context["ti"].xcom_push("return_value", result)
    raise exceptions.AirflowSkipException(f"early_stop has ended this trial. {show_usage(result)}")


def show_usage(usage: Json) -> str:
    if usage["node_seconds"] is None:
        return ""
    cost = "" if usage["cost"] is None else f", for about {usage['cost']:.2f}"
    return f"It used {show_duration(usage['node_seconds'])} of node time{cost}."
