"""Reads what the launcher left in a task's folder. `launcher/protocol/paths.py` says where."""

from collections.abc import Callable
from contextlib import suppress

from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.launcher.protocol.report import Report
from airflow_mltrain.model.naming import JobIdentity


def read_report(
    read: Callable[[str], bytes | None], job: JobIdentity, instance: str = ""
) -> Report | None:
    """Give the latest of the job's generation, or None if there is no whole one.

    `read` takes a name in the task's folder. `instance` tells a job from a duplicate.
    """
    for whose in dict.fromkeys((instance, "")):
        content = read(paths.result(job.generation.token, whose))
        with suppress(ValueError):
            return Report.from_json(content or b"")
    return None
