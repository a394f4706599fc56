"""Finds each training of a run, and its state, from what its tasks last said and from their own."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from airflow_mltrain.lifecycle.progress import Progress
from airflow_mltrain.model.formats import Unreadable
from airflow_mltrain.model.results import Result

from .tasks import ABOUT_TO_START, ENDED, Task, TaskKey

_FROM_A_RESULT = (
    *("output_uri", "metrics", "best_metrics", "warnings"),
    *("attempts", "node_seconds", "cost"),
)
_LEFT = "Its task ended between two jobs. Its log says why."


@dataclass
class Job:
    task_id: str
    map_index: int
    state: str
    reporter: Task
    """The task instance that tells the most."""
    progress: Progress | None = None
    until: float = 0
    """The time up to which it is counted."""
    attempts: int | None = None
    node_seconds: float | None = None
    cost: float | None = None
    labels: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, object] = field(default_factory=dict)
    may_bill: bool = False
    """Whether no task follows it, though it was last seen live and has time left."""

    @property
    def key(self) -> TaskKey:
        return self.task_id, self.map_index


def jobs_of(tasks: Sequence[Task], now: float, run_has_ended: bool = False) -> list[Job]:
    """Give one job for each training task. A `WaitForTask` speaks for the task that submitted."""
    reports: dict[object, list[tuple[Task, Progress]]] = defaultdict(list)
    cleared: dict[TaskKey, list[Progress]] = defaultdict(list)
    silent: list[Task] = []
    for task in tasks:
        progress = _read(task)
        if progress and _is_current(task, progress):
            reports[progress.key].append((task, _completed(progress, task)))
            continue
        if progress:
            cleared[progress.task_id, progress.map_index].append(progress)
        if not _spoke_for_another(task, progress):
            silent.append(task)
    jobs = [_reported(*_best_informed(each), now, run_has_ended) for each in reports.values()]
    known = {job.key for job in jobs}
    jobs += [_unreported(task) for task in silent if task.key not in known]
    for job in jobs:
        for earlier in cleared.get(job.key, ()):
            _keep_what_was_spent(job, earlier)
    order = {name: rank for rank, name in enumerate(dict.fromkeys(t.task_id for t in tasks))}
    return sorted(jobs, key=lambda job: (order.get(job.task_id, -1), *job.key))


def _read(task: Task) -> Progress | None:
    try:
        return said if isinstance(said := task.progress, Progress) else Progress.read(said)
    except Unreadable:
        return None


def _is_current(task: Task, progress: Progress) -> bool:
    """Airflow deletes a task's XComs only when its next try starts."""
    if task.state in ABOUT_TO_START and not task.is_resuming:
        is_between_pokes = task.state is not None and progress.state != "submitted"
        return is_between_pokes and not progress.is_final
    return task.state != "upstream_failed"


def _completed(progress: Progress, task: Task) -> Progress:
    """A task that has returned saw its job succeed. One that a person marked returns nothing."""
    if task.returned is None or progress.state == "stopped":
        return progress
    end = task.ended or progress.updated
    state: Any = "succeeded"
    node_seconds, cost = progress.spent(end)
    progress = replace(progress, node_seconds=node_seconds, cost=cost, running_since=None)
    with suppress(Unreadable):  # A custom XCom backend leaves only a reference.
        result = Result.read(task.returned)
        state = "stopped" if result.state == "stopped" else state
        taken = {name: getattr(result, name) for name in _FROM_A_RESULT}
        progress = Progress.read(progress.to_json() | taken)
    last = [replace(each, ending=state) for each in progress.jobs[-1:]]
    jobs = [*progress.jobs[:-1], *last]
    return replace(progress, state=state, detail="", jobs=jobs)


def _spoke_for_another(task: Task, progress: Progress | None) -> bool:
    if progress:
        return progress.task_id != task.task_id
    said = task.progress
    return isinstance(said, dict) and said.get("task_id", task.task_id) != task.task_id


def _best_informed(reports: list[tuple[Task, Progress]]) -> tuple[Task, Progress]:
    latest = max(reports, key=lambda each: each[1].updated)[1].job
    return max(
        (each for each in reports if each[1].job == latest),
        key=lambda each: (each[1].is_final, each[1].state != "submitted", each[1].updated),
    )


def _reported(task: Task, progress: Progress, now: float, run_has_ended: bool) -> Job:
    state: str = progress.state
    until = now
    if state == "submitted":
        until = progress.updated
    elif task.state in (*ENDED, "up_for_retry") and _is_between_jobs(progress):
        state, progress = "failed", replace(progress, detail=f"{_LEFT} {progress.detail}")
    elif task.state in (*ENDED, "up_for_retry"):
        state, until = state if progress.is_final else "unknown", task.ended or progress.updated
    elif state == "running" and _phase(progress) == "held":
        state = "held"
    is_left_alone = state == "unknown" or (state == "submitted" and run_has_ended)
    return Job(
        progress.task_id,
        progress.map_index,
        state,
        task,
        progress,
        until,
        progress.attempts,
        *progress.spent(until),
        progress.labels,
        {**progress.curves.last_values, **progress.metrics},
        may_bill=is_left_alone and (progress.expires is None or now < progress.expires),
    )


def _is_between_jobs(progress: Progress) -> bool:
    """Then nothing is left that could bill."""
    last = progress.jobs[-1] if progress.jobs else None
    return bool(last and last.target and last.ended and not progress.is_final)


def _phase(progress: Progress) -> str | None:
    phases = progress.jobs[-1].phases if progress.jobs else []
    return phases[-1][0] if phases else None


def _unreported(task: Task) -> Job:
    if task.state in ABOUT_TO_START:
        state = "pending"
    elif task.state in ("skipped", "removed"):
        state = "skipped"
    elif task.state == "upstream_failed":
        state = task.state
    elif task.progress is not None or task.state == "success":
        state = "unknown"
    else:
        state = "failed" if task.state in ("failed", "up_for_retry") else "starting"
    return Job(task.task_id, task.map_index, state, task)


def _keep_what_was_spent(job: Job, earlier: Progress) -> None:
    """A clear gives no money back. Each report covers all the task's jobs, so the most is right."""
    node_seconds, cost = earlier.spent(earlier.updated)
    if job.node_seconds is None or node_seconds > job.node_seconds:
        job.attempts, job.labels = earlier.attempts, earlier.labels
        job.node_seconds, job.cost = node_seconds, cost
