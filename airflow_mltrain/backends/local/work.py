"""The folder in which a task's launchers work, and what becomes of it when a job is over."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.launcher.protocol.report import WARNING_PREFIX
from airflow_mltrain.launcher.scratch import clear_abandoned

from . import files
from .jobs import JobFolder


def folder_of(job: JobFolder) -> Path:
    """The same for every job of a task, because checkpoints often hold absolute paths."""
    return job.root / "work" / job.key


def clear_after(job: JobFolder) -> None:
    """Free the disk of a job that has no process left. Output that is not stored yet stays."""
    # The launchers of an earlier release worked in there, and left no note of what is stored.
    if not any(job.delivery.glob("rank-*/mltrain-*/output")):
        shutil.rmtree(job.delivery, ignore_errors=True)
    folder = folder_of(job)
    if any(each.sequence > job.sequence for each in JobFolder.under(job.root, job.key)):
        return  # The folder is the later job's, whose launcher stores what it finds there.
    with contextlib.suppress(OSError):
        was_abandoned = any(folder.iterdir())
        clear_abandoned(str(folder))
        with contextlib.suppress(OSError):
            folder.rmdir()
        if was_abandoned:
            with job.log(0).open("a") as log:
                log.writelines(f"{line}\n" for line in _whereabouts(job))


def clear_after_lost_jobs(root: Path) -> None:
    """Do what their supervisors could not, and take them out of the index of live jobs."""
    for job in JobFolder.listed_in(root, root / "live"):
        with contextlib.suppress(OSError):
            if job.is_supervised() or (status := job.status()) is None or status.state.is_live:
                continue
            if (lock := files.try_lock(job.path / "supervisor")) is not None:
                try:
                    clear_after(job)
                    job.entry_in(root / "live").unlink(missing_ok=True)
                finally:
                    os.close(lock)


def _whereabouts(job: JobFolder) -> Iterator[str]:
    """A launcher that was killed leaves no report, so only the log can name these places."""
    if (status := job.status()) and (records := status.job.notes["records"]):
        failed = Path(records, paths.failed_output(status.job.identity.generation.token))
        for kept in sorted(failed.glob(f"{status.job.id}.*")):
            yield f"mltrain: What the job left of its output is kept in {kept}."
    if (folder := folder_of(job)).exists():
        yield f"{WARNING_PREFIX}Files that could not be stored stay in {folder}."
