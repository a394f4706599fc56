"""What `PromoteModel` does with its parsed arguments."""

import logging
import re
from collections.abc import Mapping
from typing import Any

from airflow.sdk import Context
from msgspec import structs

from airflow_mltrain.model import clock
from airflow_mltrain.model.directions import direction
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.naming import GENERATION, KEY, fingerprint
from airflow_mltrain.model.results import Result, is_score
from airflow_mltrain.model.urls import Url, parse_url
from airflow_mltrain.promotion.contest import Declined, Place, contest
from airflow_mltrain.promotion.folder import CURRENT, VERSIONS, Folder
from airflow_mltrain.promotion.formats import Current, Promotion, Version
from airflow_mltrain.promotion.output import Output
from airflow_mltrain.promotion.registry import Registry
from airflow_mltrain.promotion.rule import Rule
from airflow_mltrain.storage.credentials import choose_connection
from airflow_mltrain.storage.mlflow import Mlflow

from .base import run_order, task_ref

log = logging.getLogger(__name__)

Given = Mapping[str, Any]

_ALIAS = "champion"
_OF_ONE_TRAINING = re.compile(rf"{KEY}/{GENERATION}/output$")


def promote(given: Given, context: Context) -> Promotion | Declined:
    rule, storage_conn_id = _rule(given), given.get("storage_conn_id")
    folder = Folder(given["to"], storage_conn_id) if "to" in given else None
    registry = None
    if "name" in given:
        server = Mlflow(given["mlflow_conn_id"], "mlflow_conn_id")
        registry = Registry(server, given["name"], given.get("alias", _ALIAS), rule)
    places: list[Place] = [each for each in (folder, registry) if each]

    output = None  # A version that only MLflow has needs no copy.
    if isinstance(training := given["training"], Result):
        version, output = _version_of(training, given, context), _output_of(training, given)
        if folder:
            folder.keep(version, output)
    else:
        version = _stored(training, places[0], given)
    if folder:
        output = folder.files_of(version.id)
    if registry and output:
        registry.keep(version, output, storage_conn_id)

    offer = Current(
        **structs.asdict(version),
        order=run_order(context),
        promoted_at=clock.now(),
        promoted_by=task_ref(context).key,
        is_forced=given.get("force", False),
    )
    if isinstance(won := contest(offer, rule, places), Declined):
        return Declined(f"Version {version.id} is kept, and not promoted. {won.why}")
    log.info("Version %s is now current in %s.", won.id, " and ".join(map(str, places)))
    return Promotion(
        id=won.id,
        uri=str(folder.files_of(won.id).url) if folder else won.uri,
        previous=won.previous,
        metrics=won.metrics,
        mlflow_version=registry.number_of(won.id) if registry else None,
    )


def render(given: Given) -> Json:
    training, rule = given["training"], _rule(given)
    is_new = isinstance(training, Result)
    version_id = (training.training_id or "<ID>") if is_new else training
    if given.get("force"):
        when = "always"
    elif rule.metric:
        margin = f" by at least {rule.min_improvement!r}" if rule.min_improvement else ""
        when = f"if {rule.metric} is {'higher' if rule.mode == 'max' else 'lower'}{margin}"
    else:
        when = "unless the current version is of a later run"
    steps: Json = {"version": version_id, "promote": when}
    if to := given.get("to"):
        if is_new:
            ends = {"source": _place_of(training, given), "destination": to / VERSIONS / version_id}
            steps["copy"] = {name: str(url) for name, url in ends.items()}
        steps["replace"] = str(to / CURRENT)
    if name := given.get("name"):
        steps["register"] = {"name": name, "alias": given.get("alias", _ALIAS)}
    return steps


def _rule(given: Given) -> Rule:
    if not (metric := given.get("metric")):
        return Rule()
    mode = given.get("mode") or direction(metric) or "max"
    return Rule(metric, mode, given.get("min_improvement", 0))


def _version_of(result: Result, given: Given, context: Context) -> Version:
    return Version(
        # An earlier release's result does not name its training.
        id=result.training_id or fingerprint(result.output_uri, result.metrics, result.url),
        metrics=_numbers(result.metrics, given),
        hyperparameters=result.hyperparameters,
        dag_id=context["ti"].dag_id,
        run_id=context["ti"].run_id,
        mlflow_run_id=result.mlflow_run_id,
    )


def _stored(version_id: str, place: Place, given: Given) -> Version:
    if not (given.get("force") or "metric" in given):
        fault = "is a version's ID, and the next run would displace it again."
        raise BadArgument("training", version_id, fault, "To roll back, add force=True.")
    if not (version := place.find(version_id)):
        raise BadArgument("training", version_id, f"is no version in {place}.", "Check the ID.")
    return structs.replace(version, metrics=_numbers(version.metrics, given))


def _numbers(own: Mapping[str, Any], given: Given) -> dict[str, float]:
    # A training's own figure of that name must not stand in for a held-out one.
    judged, metric = given.get("metrics", own), given.get("metric")
    figures = {**{name: own[name] for name in own if name != metric}, **judged}
    numbers = {name: float(value) for name, value in figures.items() if is_score(value)}
    if not metric or metric in numbers or given.get("force"):
        return numbers
    if metric not in figures:
        fix = "Name one of those, or pass an evaluation that gives it as metrics=."
        raise BadArgument("metric", metric, f"is not among this model's, {sorted(judged)}.", fix)
    # JSON has no NaN, so a result has null for it.
    shown = "NaN" if figures[metric] is None else repr(figures[metric])
    fix = "See in its log whether the training diverged."
    raise BadArgument("metric", metric, f"is {shown} for this model, and no finite number.", fix)


def _output_of(result: Result, given: Given) -> Output:
    url, conn_id = _place_of(result, given), None
    if url.is_bucket:
        conn_id = choose_connection(url, given.get("source_conn_id"), given.get("storage_conn_id"))
    as_of = None if _OF_ONE_TRAINING.search(url.path) else result.output_stored_at
    return Output(url, conn_id, result.output_files, as_of)


def _place_of(result: Result, given: Given) -> Url:
    url = parse_url("training", result.output_uri)
    if url.kind == "pvc":
        fix = "Give the training a bucket as its output_uri or storage."
        raise BadArgument("training", url, "has its model on a claim that only pods reach.", fix)
    if (to := given.get("to")) and to.is_within(url):
        raise BadArgument("to", to, f"lies in the training's output, {url}.", "Name a place apart.")
    return url
