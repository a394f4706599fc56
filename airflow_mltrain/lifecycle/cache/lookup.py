"""Before a training: finds the result of the same work, or notes what is about to be trained."""

import logging
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from airflow_mltrain.config.connections import LOCAL
from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.launcher.protocol.activity import Activity
from airflow_mltrain.launcher.protocol.successes import Success
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import Refused, Unavailable
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.naming import fingerprint
from airflow_mltrain.model.results import Result
from airflow_mltrain.model.route import Route
from airflow_mltrain.model.spec import JobSpec

from ..curves import Curves
from ..failover.sites import is_all_local
from ..places import as_on_node
from ..progress import Saving
from ..refusal import without_a_job
from . import rules, work
from .formats import Entry, Hit, Work, key_of
from .resuming import may_resume_other_work
from .shelf import Shelf, load, store

log = logging.getLogger(__name__)

_MAY_RESUME = "Its job may have resumed a checkpoint of other settings or data."
_FIGURES = ("metrics", "best_metrics", "metric_ranges")
_ON_THE_PAGE = (
    *("output_uri", "metrics", "best_metrics", "warnings"),
    *("inputs", "env", "hyperparameters", "cost"),
)


class Found(NamedTuple):
    result: Json
    progress: Json
    reached: Activity
    had_jobs: bool
    """Whether a run of this name, since deleted, may have left one live."""


def look_up(route: Route) -> Found | None:
    """Give None if the task is to train. The log says why."""
    spec = route.first
    try:
        shelf = Shelf(route)
        had_jobs, name = shelf.record.is_folder(), paths.work(spec.generation.token)
        if had_jobs and load(shelf.record, name, Work):
            return None
        wanted = work.describe(route)
        if spec.generation.try_number > 1:
            log.info("Only a task's first try looks in the cache, so this one trains.")
        elif (entry := _find(route, shelf, wanted)) and _hold(shelf, entry, spec):
            _note_use(shelf, entry, spec)
            entry = _without_stale_metrics(entry, spec)
            reached = Activity(
                metrics=entry.result["metrics"], rungs=entry.rungs, reports=entry.reports
            )
            return Found(*_answer(entry, spec), reached, had_jobs)
        may_resume = had_jobs and may_resume_other_work(shelf, spec, wanted)
        store(shelf.record, name, replace(wanted, doubt=_MAY_RESUME if may_resume else ""))
    except (Refused, Unavailable) as error:
        log.warning("Cache miss, and this training will not be cached. %s", error)
    return None


def _find(route: Route, shelf: Shelf, wanted: Work) -> Entry | None:
    _warn_of_unseen_code(route)
    if entry := shelf.entry(key_of(wanted.parts)):
        wanted_at = route.output_uri
        if wanted_at and is_all_local(route):
            wanted_at = as_on_node(route.first, wanted_at)
        why = rules.objection(entry, route.first.cache, wanted_at, clock.now())
        why = why or _changed_output(shelf, entry)
    else:
        why = rules.why_no_entry(shelf.latest(), wanted.parts)
    if why:
        log.info("Cache miss. %s", why)
    return None if why else entry


def _changed_output(shelf: Shelf, entry: Entry) -> str | None:
    if not (uri := entry.result["output_uri"]):
        return None
    same = f"Run {entry.run_id} did the same work."
    try:
        output, files = shelf.output(uri, entry.finished)
    except Refused as error:
        return f"{same} {error}"
    if output == entry.output:
        return None
    return f"{same} Its output, {uri}, has been {'changed' if files else 'deleted'} since."


def _warn_of_unseen_code(route: Route) -> None:
    is_local = any(it.spec.backend == LOCAL for it in route.targets)
    if is_local and not (route.first.code or route.first.function):
        log.warning("The cache does not see a script on this machine. Give its folder as code=.")
    specs = [each.spec for each in route.targets if each.spec.backend != LOCAL]
    for image in sorted({it.image for it in specs if it.image and "@sha256:" not in it.image}):
        log.warning(
            "The cache knows an image only by its name, and the tag of %s can move. Name it by "
            "its digest, as NAME@sha256:…, or change the tag with each build.",
            image,
        )


def _hold(shelf: Shelf, entry: Entry, spec: JobSpec) -> bool:
    """`clean` removes an entry and then looks for hits, so one of us sees the other."""
    hit = Hit(time=clock.now(), task=entry.task, output_uri=entry.result["output_uri"])
    store(shelf.record, name := paths.hit(spec.generation.token), hit)
    if shelf.entry(key_of(entry.parts)):
        return True
    shelf.record.delete([name])
    log.info("Cache miss. The output of run %s is being cleaned away.", entry.run_id)
    return False


def _note_use(shelf: Shelf, entry: Entry, spec: JobSpec) -> None:
    """So that `PreviousOutput` takes the output for this run's."""
    if uri := entry.result["output_uri"]:
        success = Success(entry.run_id, entry.task, entry.generation, uri, entry.files)
        shelf.add_success(success.listed(spec.order, 0)._replace(finished=entry.finished), success)
    shelf.set_latest(entry)


def _without_stale_metrics(entry: Entry, spec: JobSpec) -> Entry:
    """What another pattern read is not what this task means by that name."""
    now = {name: fingerprint(pattern) for name, pattern in spec.metric_patterns.items()}
    stale = {name for name, pattern in entry.patterns.items() if now.get(name, pattern) != pattern}

    def fresh(values: Json) -> Json:
        return {name: each for name, each in values.items() if name not in stale}

    figures = {name: fresh(entry.result[name]) for name in _FIGURES}
    curves = entry.curves and entry.curves | {"points": fresh(entry.curves["points"])}
    return replace(entry, result=entry.result | figures, curves=curves, rungs=fresh(entry.rungs))


def _answer(entry: Entry, spec: JobSpec) -> tuple[Json, Json]:
    earlier = Result.read(entry.result)
    saving = Saving(entry.run_id, earlier.node_seconds, earlier.cost)
    log.info("Cache hit. %s", saving)
    for name in sorted(spec.metric_patterns.keys() - earlier.metrics.keys()):
        log.warning("Its result has no %r by that pattern. Clear the task to train again.", name)
    result = replace(
        earlier,
        cached=True,
        attempts=0,
        node_seconds=0,
        cost=None if earlier.cost is None else 0.0,
        map_index=spec.task.map_index,
        labels=dict(spec.labels),
    )
    progress = replace(
        without_a_job(spec.task, spec),
        state="succeeded",
        saving=saving,
        curves=msgspec.convert(entry.curves, Curves),
        **{name: getattr(result, name) for name in _ON_THE_PAGE},
    )
    return result.to_json(), progress.to_json()
