"""Says why a job is in its state, and what to do."""

import shlex
from dataclasses import dataclass, field

from airflow_mltrain.lifecycle.progress import Progress
from airflow_mltrain.lifecycle.verdict import ADVICE

from .jobs import Job

_ADVICE = {reason.value: advice for reason, advice in ADVICE.items()}


@dataclass
class Words:
    detail: str = ""
    advice: str | None = None
    command: str | None = None
    """What `advice` says to run."""
    warnings: list[str] = field(default_factory=list)


def words_for(job: Job) -> Words:
    if job.progress:
        words = _of_a_report(job, job.progress)
        words.warnings = warnings_of(job)
    else:
        words = Words(_of_silence(job))
    if job.reporter.state == "up_for_retry":
        words.advice, words.command = "Airflow will try again.", None
    return words


def warnings_of(job: Job) -> list[str]:
    task, warnings = job.reporter, list(job.progress.warnings if job.progress else ())
    if (job.state, task.state) == ("succeeded", "failed"):
        warnings.append(f"The job succeeded, but its task {task.task_id!r} is failed.")
    if (job.state, task.state) == ("failed", "success"):
        warnings.append(f"The job failed, but its task {task.task_id!r} is marked as a success.")
    return warnings


def _of_a_report(job: Job, progress: Progress) -> Words:
    task = job.reporter
    if job.state == "unknown":
        left = (
            f"It was {progress.state} when its task {task.task_id!r} stopped following it, as "
            f"{task.state}."
        )
        if not job.may_bill:
            return Words(f"{left} Its time limit has passed since. It may have cost more.")
        return Words(
            f"{left} It may still be running and billing.",
            f"Clear {task.task_id!r} to follow it again, or stop it with:",
            _command("cancel", progress),
        )
    if job.state == "submitted":
        unseen = "No WaitForTask has reported on it, so its time and cost are not known."
        if not job.may_bill:
            return Words(unseen)
        warning = f"{unseen} It may still be running and billing."
        return Words(warning, "To stop it:", _command("cancel", progress))
    if job.state == "held":
        return Words(
            "The command failed, and keep_on_failure holds its nodes, which still bill.",
            "For a shell in the trainer's folder:",
            _command("shell", progress),
        )
    advice = progress.advice or _ADVICE.get(progress.reason or job.state)
    if job.state == "failed" and task.key != job.key:
        index = f", map index {job.map_index}," if job.map_index >= 0 else ""
        again = f"The task to clear is {job.task_id!r}{index} with Downstream selected."
        advice = f"{advice or ''} {again}".lstrip()
    return Words(progress.detail, advice)


def _of_silence(job: Job) -> str:
    task = job.reporter
    match job.state:
        case "skipped":
            return f"Its task is {task.state}."
        case "upstream_failed":
            return "It did not start, since a task before it failed."
        case "failed":
            return "The task failed before it reported a job. Its log says why."
        case "unknown" if task.progress is None:
            return "Its task succeeded, but left no report."
        case "unknown":
            return f"Its task is {task.state}, and its report cannot be read."
    return ""


def _command(verb: str, progress: Progress) -> str:
    words = ["mltrain", "jobs", verb, progress.job]
    for job in progress.jobs[-1:]:
        for name, value in {"conn_id": job.conn_id, **job.where}.items():
            words += [f"--{name.replace('_', '-')}", value]
    return shlex.join(words)
