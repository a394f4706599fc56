"""What the Training page is told of a try that failed before it had a job."""

from contextlib import suppress

from msgspec.structs import replace

from airflow_mltrain.config.lookups import doubting
from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import Refused, TrainingFailed, Unavailable
from airflow_mltrain.model.formats import Json, Unreadable
from airflow_mltrain.model.naming import TaskRef
from airflow_mltrain.model.spec import JobSpec

from .entries import spent_on
from .places import open_place
from .progress import Progress
from .record import JobList
from .timeline import JobEntry


def describe_refusal(
    error: Refused | TrainingFailed, task: TaskRef, spec: JobSpec | None, has_run: bool
) -> Json:
    """`spec` is None if the arguments themselves were refused. Then the record is unknown."""
    jobs = _earlier_jobs(spec) if spec and has_run else []
    reason, detail = (
        (None, error.problem) if isinstance(error, Refused) else (error.reason.value, error.message)
    )
    said = {"reason": reason, "detail": str(detail), "advice": error.fix}
    shown = replace(without_a_job(task, spec), jobs=jobs, **said, **spent_on(jobs)._asdict())
    return shown.to_json()


def without_a_job(task: TaskRef, spec: JobSpec | None) -> Progress:
    return Progress(
        job="",
        key=task.key,
        backend=spec.backend if spec else "",
        task_id=task.task_id,
        map_index=task.map_index,
        map_key=spec.map_key if spec else None,
        labels=dict(spec.labels) if spec else {},
        state="failed",
        updated=clock.now(),
        nodes=0,
        attempts=0,
        node_seconds=0,
    )


def _earlier_jobs(spec: JobSpec) -> list[JobEntry]:
    with suppress(Refused, Unavailable, Unreadable), doubting():
        if place := spec.records and open_place(spec, spec.records):
            return JobList.read(place.load(paths.JOBS)).jobs
    return []
