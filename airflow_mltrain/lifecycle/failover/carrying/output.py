"""After a success, does what the launcher would have, had it reached the user's places."""

import logging
from collections.abc import Callable
from contextlib import suppress

from airflow_mltrain.config import settings
from airflow_mltrain.launcher.output.destinations import adding
from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.launcher.protocol.report import Report
from airflow_mltrain.launcher.protocol.successes import Listed, Success
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import Reason, Refused, TrainingFailed, Unavailable
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.route import Route
from airflow_mltrain.model.urls import Url, local_stand_in, parse_url
from airflow_mltrain.storage.staging.disk import Disk
from airflow_mltrain.storage.staging.ends import Destination, save

from ..sites import is_all_local, open_site, open_users
from ..turns import Site
from .as_launcher import LOG, as_store, files_in, launchers_errors
from .copying import Copying, Overtaken
from .work import to_checkpoint_uri

log = logging.getLogger(__name__)


def deliver(route: Route, site: Site, result: Json, is_wanted: Callable[[], bool]) -> Json:
    """Put the output where the user asked, and give the result that says so. Idempotent."""
    if not (stored := result["output_uri"]):
        return result
    files = None
    try:
        with launchers_errors():
            copying, place = Copying(is_wanted), _place_for(route, site, stored)
            if site.record and route.checkpoint_uri:
                to_checkpoint_uri(route, open_site(route, site), copying)
            if place:
                files = _copy(route, open_site(route, site), stored, place, copying)
                result = {**result, "output_uri": str(place.url), "output_stored_at": clock.now()}
    except Overtaken:
        raise Refused("This task was cleared, so this try's output is not copied.") from None
    except Refused as error:
        raise TrainingFailed(
            Reason.STORAGE,
            f"The training succeeded, and its output is in {stored}. But its files could not be "
            f"copied to the places that the task names. {error.problem}",
            fix=f"{error.fix or ''} A retry copies them, and does not train again.".strip(),
        ) from None
    if place or site.record != str(route.record):
        _index(route, result["output_uri"], files or 0)
    return result


def _place_for(route: Route, site: Site, stored: str) -> Destination | None:
    """Give None if the output is where it belongs."""
    if not site.record:
        return None
    record = parse_url("storage", site.record)
    if not parse_url("output_uri", stored).is_within(record):
        return None
    url = route.output_uri or _played_by(route, record)
    return open_users(route, url) if url else None


def _played_by(route: Route, record: Url) -> Url | None:
    """Beside a cloud, a local job's output belongs in the real bucket that its folder plays."""
    real = () if is_all_local(route) else (route.record, *(it.spec.records for it in route.targets))
    for url in filter(None, real):
        if url.is_bucket and str(local_stand_in(url, settings.local_root())) == str(record):
            return url / paths.output(route.first.generation.token)
    return None


def _copy(route: Route, record: Destination, stored: str, to: Destination, copying: Copying) -> int:
    """Give the number of files."""
    spec = route.first
    source = record / parse_url("output_uri", stored).path.removeprefix(record.url.path)
    files, expected = files_in(source), 0
    with suppress(ValueError):
        report = Report.from_json(record.load(paths.result(spec.generation.token)) or b"")
        expected = report.output_files if report.output_uri == stored else 0
    if len(files) < expected:
        message = f"The output in {stored} has {len(files)} of its {expected} file(s) left."
        fix = "Clear the task, to train again."
        raise TrainingFailed(Reason.STORAGE, message, retryable=False, fix=fix)
    copying.confirm()
    log.info("Copying the output from %s to %s.", stored, to.url)
    with adding(as_store(to), files, spec.task.key, LOG):
        log.info("%s", copying.copy(source, to, files))
    # What a killed copy left on a disk is found only by a look at every folder.
    to.inventory()
    to.sweep()
    return len(files)


def _index(route: Route, output_uri: str, files: int) -> None:
    """The launcher's entry is in its target's storage, and names the place that it wrote."""
    spec = route.first
    assert route.record
    success = Success(spec.task.run_id, spec.task.key, spec.generation.token, output_uri, files)
    new = success.listed(spec.order, clock.now())
    url = route.record.parent / paths.successes(spec.task.series(spec.map_key))
    try:
        # The task's own folder is on the worker's disk, even if no target runs there.
        index = open_users(route, url) or Disk(url)
        listed = filter(None, map(Listed.parse, files_in(index)))
        if not any((each.work, each.place) == (new.work, new.place) for each in listed):
            save(index, new.name, success.to_json())
    except (Refused, Unavailable) as error:
        log.warning("PreviousOutput() will not find this success. %s", error)
