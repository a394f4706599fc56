"""Whether a training that is about to start may go on from a checkpoint of other work."""

from contextlib import suppress

from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.launcher.protocol.report import Report
from airflow_mltrain.launcher.protocol.selection import Selection
from airflow_mltrain.model.naming import generations_in
from airflow_mltrain.model.spec import JobSpec
from airflow_mltrain.model.work import THE_REST
from airflow_mltrain.storage.staging.ends import Destination

from .formats import Work, key_of
from .shelf import Shelf, load


def may_resume_other_work(shelf: Shelf, spec: JobSpec, wanted: Work) -> bool:
    """A job resumes by its digest, which leaves out some of the key, such as `setup`."""
    if spec.generation.is_retry:
        return True  # Its earlier tries have not noted what they trained.
    if spec.resume_mode == "never":
        return False
    files = shelf.record.find(Selection()) or ()
    earlier = generations_in(each.name for each in files) - {spec.generation.token}
    return not all(_is_harmless(shelf, spec, wanted, each) for each in earlier)


def success_in(record: Destination, generation: str) -> Report | None:
    with suppress(ValueError):
        if (report := Report.from_json(record.load(paths.result(generation)) or b"")).succeeded:
            return report
    return None


def _is_harmless(shelf: Shelf, spec: JobSpec, wanted: Work, generation: str) -> bool:
    noted = load(shelf.record, paths.work(generation), Work)
    if not noted and shelf.record.stat(paths.hit(generation)):
        return True
    if noted and not noted.doubt and key_of(noted.parts) == key_of(wanted.parts):
        return True
    if spec.resume_mode == "always":
        return False
    if noted and noted.parts[THE_REST] != wanted.parts[THE_REST]:
        return True
    # The report of a `Train` may be in a target's storage.
    entry = noted and shelf.entry(key_of(noted.parts))
    is_cached = entry and (entry.task, entry.generation) == (spec.task.key, generation)
    return bool(is_cached or success_in(shelf.record, generation))
