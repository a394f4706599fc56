"""After a training: puts its success in the cache, as far as it is known what it trained."""

import logging
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.launcher.protocol.report import Report
from airflow_mltrain.launcher.protocol.successes import work_of
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import Refused, Unavailable
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.inputs import argument_of
from airflow_mltrain.model.naming import fingerprint
from airflow_mltrain.model.route import Route
from airflow_mltrain.storage.staging.ends import Destination

from ..curves import Curves
from ..failover.sites import open_target
from ..record import read_activity
from . import work
from .formats import Entry, Work, key_of
from .resuming import success_in
from .shelf import Shelf, load

log = logging.getLogger(__name__)


def remember(route: Route, result: Json) -> None:
    """Raise `Refused` or `Unavailable` if the cache itself is out of reach."""
    spec, shelf = route.first, Shelf(route)
    task, generation = spec.task.key, spec.generation.token
    if not (noted := load(shelf.record, paths.work(generation), Work)):
        return
    # A retry that finds its job done must not vouch anew for the output.
    old = shelf.entry(key_of(noted.parts))
    if old and (old.task, old.generation, old.doubt) == (task, generation, ""):
        return
    entry = Entry(
        parts=noted.parts,
        run_id=spec.task.run_id,
        task=task,
        generation=generation,
        finished=int(clock.now() * 1000),
        result=result,
        patterns={name: fingerprint(it) for name, it in spec.metric_patterns.items()},
    )
    try:
        record = _record_of_its_target(route, result)
        report = _report(record, generation)
        _require_noted_work(route, noted, report)
        entry = _with_activity(_with_output(shelf, entry, report), record)
    except (Refused, Unavailable) as error:
        entry = replace(entry, doubt=str(error))
        log.warning("This training is not cached. %s", error)
    shelf.add(entry)


def _record_of_its_target(route: Route, result: Json) -> Destination:
    index = result.get("target") or 0
    if not (record := index < len(route.targets) and open_target(route.targets[index])):
        raise Refused("Airflow cannot open the storage of the target that it ran on.")
    return record


def _report(record: Destination, generation: str) -> Report:
    if report := success_in(record, generation):
        return report
    raise Refused(f"Its job's report is not in {record.url}.")


def _require_noted_work(route: Route, noted: Work, report: Report) -> None:
    if noted.doubt:
        raise Refused(noted.doubt)
    if report.settings not in noted.settings:
        raise Refused("Its code or settings changed between its jobs.")
    for name, shape in report.input_shapes.items():
        if shape not in noted.shapes.get(name, ()):
            raise Refused(f"Its job found other files in {argument_of(name)} than Airflow did.")
    if work.describe(route).data != noted.data:
        raise Refused("Its inputs, or the code at its URL, changed while it ran.")


def _with_output(shelf: Shelf, entry: Entry, report: Report) -> Entry:
    if not (uri := entry.result["output_uri"]):
        return entry
    own = work_of(entry.task, entry.generation)
    times = [each.finished for each in shelf.successes_at(uri) if each.work == own]
    finished = max(times, default=entry.finished)
    output, files = shelf.output(uri, finished)
    if files < report.output_files:
        raise Refused(f"Its output, {uri}, has {files} of its {report.output_files} file(s) left.")
    return replace(entry, finished=finished, output=output, files=files)


def _with_activity(entry: Entry, record: Destination) -> Entry:
    if not (activity := read_activity(record.load(paths.ACTIVITY) or b"")):
        return entry
    with suppress(msgspec.ValidationError):
        if msgspec.convert(activity.curves, Curves):
            entry = replace(entry, curves=activity.curves)
    return replace(entry, rungs=activity.rungs, reports=activity.reports)
