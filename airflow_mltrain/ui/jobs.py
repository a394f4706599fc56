"""Decides what to show of each job, from what its tasks last said and from their own states."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from airflow_mltrain import backends
from airflow_mltrain.lifecycle.curves import Points
from airflow_mltrain.lifecycle.progress import Progress
from airflow_mltrain.lifecycle.verdict import ADVICE
from airflow_mltrain.model.directions import Direction, direction
from airflow_mltrain.model.formats import Unreadable
from airflow_mltrain.storage.consoles import output_page

MOST_POINTS_IN_A_RUN = 50_000

_ENDED = ("success", "failed", "skipped", "upstream_failed", "removed")
_ABOUT_TO_START = (None, "scheduled", "queued", "restarting")
_ADVICE = {reason.value: advice for reason, advice in ADVICE.items()}


class Task(NamedTuple):
    """A task instance, as Airflow knows it."""

    task_id: str
    map_index: int = -1
    state: str | None = None
    ended: float | None = None
    is_resuming: bool = False
    """Whether it comes back from a trigger, rather than starts a new try."""
    progress: object = None


@dataclass
class JobRow:
    task_id: str
    map_index: int
    state: str
    reporter: tuple[str, int]
    """The task instance whose log tells the most."""
    detail: str = ""
    map_key: str | None = None
    reason: str | None = None
    advice: str | None = None
    name: str | None = None
    backend: str | None = None
    nodes: int | None = None
    attempts: int | None = None
    node_seconds: float | None = None
    cost: float | None = None
    env: dict[str, str] = field(default_factory=dict)
    hyperparameters: dict[str, str] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, float | str] = field(default_factory=dict)
    directions: dict[str, Direction] = field(default_factory=dict)
    """For each metric whose name tells whether less or more is better."""
    axis: str | None = None
    curves: Points = field(default_factory=dict)
    console_url: str | None = None
    output_uri: str | None = None
    output_url: str | None = None


def jobs_of(tasks: Sequence[Task], now: float) -> list[JobRow]:
    """Give one job for each training task. A `WaitForTask` speaks for the task that submitted."""
    reports: dict[object, list[tuple[Task, Progress]]] = defaultdict(list)
    silent: list[Task] = []
    for task in tasks:
        if progress := _current_progress(task):
            reports[progress.key].append((task, progress))
        elif not _spoke_for_another(task):
            silent.append(task)
    jobs = [_reported(*_best_informed(each), now) for each in reports.values()]
    known = {(job.task_id, job.map_index) for job in jobs}
    jobs += [_unreported(task) for task in silent if (task.task_id, task.map_index) not in known]
    order = {name: rank for rank, name in enumerate(dict.fromkeys(t.task_id for t in tasks))}
    return sorted(jobs, key=lambda job: (order.get(job.task_id, -1), job.task_id, job.map_index))


def thin_curves(jobs: Sequence[JobRow]) -> None:
    """Keep a large sweep light enough to poll and draw. Each curve keeps both its ends."""
    total = sum(len(curve) for job in jobs for curve in job.curves.values())
    if (stride := math.ceil(total / MOST_POINTS_IN_A_RUN)) > 1:
        for job in jobs:
            job.curves = {name: each[:-1:stride] + each[-1:] for name, each in job.curves.items()}


def _current_progress(task: Task) -> Progress | None:
    try:
        progress = Progress.read(task.progress)
    except Unreadable:
        return None
    # Airflow deletes a task's XComs only when its next try starts.
    if task.state in _ABOUT_TO_START and not task.is_resuming:
        is_between_pokes = task.state is not None and progress.state != "submitted"
        return progress if is_between_pokes and not progress.is_final else None
    return progress


def _spoke_for_another(task: Task) -> bool:
    said = task.progress
    return isinstance(said, dict) and said.get("task_id", task.task_id) != task.task_id


def _best_informed(reports: list[tuple[Task, Progress]]) -> tuple[Task, Progress]:
    latest = max(reports, key=lambda each: each[1].updated)[1].job
    return max(
        (each for each in reports if each[1].job == latest),
        key=lambda each: (each[1].is_final, each[1].state != "submitted", each[1].updated),
    )


def _reported(task: Task, progress: Progress, now: float) -> JobRow:
    state: str = progress.state
    detail, until = " ".join([progress.detail, *progress.warnings]).strip(), now
    if state == "submitted":
        detail = "No task has reported on it since. A WaitForTask follows it."
    elif not progress.is_final and task.state in (*_ENDED, "up_for_retry"):
        state, until = "unknown", task.ended or progress.updated
        detail = f"It was {progress.state} when its task stopped following it, as {task.state}."
    elif state == "succeeded" and task.state == "failed":
        detail = "Its task failed all the same."
    running = 0.0
    if progress.running_since is not None:
        running = max(0.0, until - progress.running_since) * progress.nodes
    cost = progress.cost
    if cost is not None and progress.price_per_hour:
        cost += progress.price_per_hour * running / 3600
    advice = progress.advice or _ADVICE.get(progress.reason or "")
    curves = {name: curve for name, curve in progress.curves.points.items() if curve}
    final = {name: _cell(value) for name, value in progress.metrics.items()}
    metrics = {**{name: curve[-1][1] for name, curve in curves.items()}, **final}
    output = progress.output_uri if state == "succeeded" else None
    return JobRow(
        progress.task_id,
        progress.map_index,
        state,
        (task.task_id, task.map_index),
        detail=detail,
        map_key=progress.map_key,
        reason=progress.reason,
        advice="Airflow will try again." if task.state == "up_for_retry" else advice,
        name=progress.job,
        backend=progress.backend,
        nodes=progress.nodes,
        attempts=progress.attempts,
        node_seconds=progress.node_seconds + running,
        cost=cost,
        env=progress.env,
        hyperparameters={name: _text(each) for name, each in progress.hyperparameters.items()},
        labels=progress.labels,
        metrics=metrics,
        directions={name: way for name in metrics if (way := direction(name))},
        axis=progress.curves.axis,
        curves=curves,
        console_url=backends.job_page(progress.backend, progress.url),
        output_uri=output,
        output_url=output_page(progress.backend, progress.output_uri),
    )


def _unreported(task: Task) -> JobRow:
    if task.state in _ABOUT_TO_START:
        state, detail = "pending", ""
    elif task.state in ("skipped", "upstream_failed", "removed"):
        state, detail = "skipped", f"Its task is {task.state}."
    elif task.progress is not None:
        state, detail = "unknown", f"Its task is {task.state}, and its report cannot be read."
    elif task.state in ("failed", "up_for_retry"):
        state, detail = "failed", "The task failed before it reported a job. Its log says why."
    elif task.state == "success":
        state, detail = "unknown", "Its task succeeded, but left no report."
    else:
        state, detail = "starting", ""
    advice = "Airflow will try again." if task.state == "up_for_retry" else None
    return JobRow(task.task_id, task.map_index, state, task[:2], detail, advice=advice)


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _cell(value: object) -> float | str:
    if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e308:
        return value
    return str(value)[:200]
