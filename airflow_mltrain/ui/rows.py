"""What the view of one run is told of each job."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import msgspec

from airflow_mltrain import backends
from airflow_mltrain.lifecycle.progress import Progress
from airflow_mltrain.lifecycle.timeline import JobEntry, timeline
from airflow_mltrain.model.choices import Choice
from airflow_mltrain.model.formats import Json
from airflow_mltrain.storage.consoles import output_page

from . import lanes, ranking
from .jobs import Job
from .tasks import Task, TaskKey
from .thinning import thinned
from .words import words_for

MOST_POINTS_IN_A_RUN = 50_000

_MOST_BLOCKERS = 3
_WEB = ("https://", "http://")
_WITHOUT_A_REPORT: Json = {
    **dict.fromkeys(("name", "map_key", "reason", "backend", "target", "nodes", "axis")),
    **dict.fromkeys(("console_url", "output_uri", "output_url", "mlflow_url", "saving")),
    **{n: {} for n in ("env", "hyperparameters", "labels", "metrics", "directions", "curves")},
}


def rows(
    jobs: Sequence[Job], opened: Collection[TaskKey], blockers: Mapping[str, list[Task]]
) -> list[Json]:
    """A row from a brief report lacks the keys of what is long. The browser keeps what it has."""
    found = []
    for job in jobs:
        row = _short(job)
        if job.state == "upstream_failed":
            failed = blockers.get(job.task_id, [])[:_MOST_BLOCKERS]
            row["blocked_by"] = [{"task": each.key, "name": each.name} for each in failed]
        if job.progress and not job.reporter.is_brief:
            row |= _long(job, job.progress, MOST_POINTS_IN_A_RUN // len(jobs))
            if job.map_index < 0 or job.reporter.key in opened:
                row["details"] = _details(job, job.progress)
        found.append(row)
    return found


def picks(jobs: Sequence[Job], choices: Sequence[Choice]) -> list[Json]:
    """For each task, the trials that `best_trial` chose, or else the best."""
    by_task = defaultdict(list)
    for job in jobs:
        by_task[job.task_id].append(job)
    found: list[ranking.Pick] = []
    for trials in by_task.values():
        found += ranking.chosen(trials, choices) or filter(None, [ranking.best(trials, ())])
    main = ranking.best(jobs, choices)
    return [
        {
            "task_id": each.job.task_id,
            "map_index": each.job.map_index,
            "metric": each.metric,
            "value": each.value,
            "choice": each.choice and {"mode": each.choice.mode, "at": each.choice.at},
            "is_main": main is not None and each.job is main.job and each.metric == main.metric,
        }
        for each in found
    ]


def _short(job: Job) -> Json:
    task = job.reporter
    row = {
        "task_id": job.task_id,
        "task_name": (task.name if task.task_id == job.task_id else None) or job.task_id,
        "map_index": job.map_index,
        "state": job.state,
        "reporter": task.key,
        "attempts": job.attempts,
        "node_seconds": job.node_seconds,
        "cost": job.cost,
        "may_bill": job.may_bill,
        **vars(words_for(job)),
    }
    if (progress := job.progress) is None:
        return row | _WITHOUT_A_REPORT
    return row | {
        "revision": f"{progress.updated} {progress.state}",
        "name": progress.job,
        "saving": progress.saving and str(progress.saving),
        "map_key": progress.map_key,
        "reason": progress.reason,
        "backend": progress.backend,
        "target": lanes.in_use(progress.jobs),
        "nodes": progress.nodes,
        "console_url": backends.job_page(progress.backend, progress.url) if progress.job else None,
        "output_uri": progress.output_uri if job.state == "succeeded" else None,
        "output_url": output_page(progress.backend, progress.output_uri),
        "mlflow_url": url if (url := progress.mlflow_url or "").startswith(_WEB) else None,
    }


def _long(job: Job, progress: Progress, most_points: int) -> Json:
    curves = progress.curves
    drawn = {name: curve for name, curve in curves.points.items() if curve}
    return {
        "env": progress.env,
        "hyperparameters": {name: _text(each) for name, each in progress.hyperparameters.items()},
        "labels": progress.labels,
        "log_tail": progress.log_tail,
        "metrics": {name: _cell(value) for name, value in job.metrics.items()},
        "best_metrics": progress.best_metrics,
        "directions": {name: way for name in job.metrics if (way := ranking.direction(name))},
        "curves": {name: thinned(each, most_points // len(drawn)) for name, each in drawn.items()},
        "axis": curves.axis,
        "axes": curves.axes,
        "resumes": curves.resumes,
    }


def _details(job: Job, progress: Progress) -> Json:
    seen = progress.jobs[:-1] if job.state == "submitted" else progress.jobs
    spans = timeline(seen, job.until)
    return {
        "timeline": [span._asdict() for span in spans],
        "targets": lanes.lanes(seen, job.until),
        "jobs": [_entry(each, job.until) for each in progress.jobs if not _is_idle(each)],
        "inputs": progress.inputs,
        "hardware": progress.hardware,
    }


def _is_idle(entry: JobEntry) -> bool:
    """A long search makes many such jobs, and the lanes tell of them."""
    return entry.gave_way and not entry.has_run


def _entry(entry: JobEntry, until: float) -> Json:
    seconds = entry.seconds_until(until)
    fields = msgspec.structs.asdict(entry)
    shown = {name: fields[name] for name in ("name", "backend", "submitted", "ending")}
    shown |= {"target": entry.target and entry.target.place, "gave_way": entry.gave_way}
    return {**shown, "node_seconds": seconds * entry.nodes, "cost": entry.cost_of(seconds)}


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _cell(value: object) -> float | str:
    if value is None:  # JSON has no NaN, so the launcher sends null for what is not finite.
        return "NaN"
    return _text(value)[:200] if (number := ranking.number(value)) is None else number
