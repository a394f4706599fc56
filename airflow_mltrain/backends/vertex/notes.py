"""What a later worker must know of a job. Labels cannot hold a URL, so a variable does."""

import contextlib

from airflow_mltrain.model.formats import Format, Json, Unreadable
from airflow_mltrain.model.launch import Launch

from .jobs import Message
from .placement import Placement

VARIABLE = "MLTRAIN_JOB_NOTES"


class _Notes(Format, frozen=True):
    records: str | None
    storage_conn_id: str | None
    max_queue_time: float
    limit_reason: str


def write(launch: Launch[Placement]) -> str:
    spec = launch.spec
    records = str(spec.records) if spec.launcher else None
    return _Notes(records, spec.storage_conn_id, spec.max_queue_time, launch.limit_reason).to_text()


def read(job: Message) -> Json:
    """Give the notes, or none if they cannot be read or the job was listed without its spec."""
    for pool in job.job_spec.worker_pool_specs[:1]:
        for variable in (*pool.container_spec.env, *pool.python_package_spec.env):
            if variable.name == VARIABLE:
                with contextlib.suppress(Unreadable):
                    return _Notes.read(variable.value).to_json()
    return {}
