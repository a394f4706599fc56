"""The list of runs, and what a whole period adds up to."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from airflow_mltrain.model.choices import Choice
from airflow_mltrain.model.formats import Json

from . import ranking
from .jobs import Job
from .tasks import Run
from .thinning import thinned
from .totals import shares, totals

RUNS_ON_A_PAGE = 20

_MOST_LINES = 10
_MOST_POINTS = 400
_MOST_NAMES = 100


class Trained(NamedTuple):
    run: Run
    jobs: list[Job]
    choices: list[Choice]

    @property
    def date(self) -> datetime:
        return self.run.logical_date or self.run.run_after


def overview(runs: Sequence[Trained], page: int, label: str | None) -> Json:
    """The spend is by `label`. With none it is by DAG, or within one DAG, by task."""
    jobs = [job for each in runs for job in each.jobs]
    is_one_dag = len({each.run.dag_id for each in runs}) == 1
    named = (
        (job.labels.get(label) if label else job.task_id if is_one_dag else each.run.dag_id, job)
        for each in runs
        for job in each.jobs
        if job.node_seconds or job.cost
    )
    first = page * RUNS_ON_A_PAGE
    return {
        "runs": [_row(each) for each in runs[first : first + RUNS_ON_A_PAGE]],
        "first": first,
        "run_count": len(runs),
        "more": len(runs) > first + RUNS_ON_A_PAGE,
        "is_live": any(each.run.ended is None for each in runs),
        "totals": totals(jobs),
        "spend": shares(named),
        "is_one_dag": is_one_dag,
        "labels": sorted({name for job in jobs for name in job.labels})[:_MOST_NAMES],
    }


def trend(runs: Sequence[Trained], metric: str | None) -> Json | None:
    """One DAG's metric by date: a line for each task and `map_key`, and of a sweep, its best."""
    runs = sorted(runs, key=lambda each: each.date)
    names = ranking.ranked_metrics(j for each in runs for j in each.jobs if j.state == "succeeded")
    if not names:
        return None
    if metric not in names:
        latest = (ranking.best(each.jobs, each.choices) for each in reversed(runs))
        metric = next((pick.metric for pick in latest if pick), names[0])
    lines = defaultdict(list)
    for each in runs:
        models = defaultdict(list)
        for job in each.jobs:
            models[job.task_id, job.progress and job.progress.map_key].append(job)
        for (task_id, key), jobs in models.items():
            if pick := ranking.best(jobs, each.choices, metric):
                name = f"{task_id} {key}" if key else task_id
                lines[name].append((each.date.timestamp(), pick.value))
    return {
        "metric": metric,
        "direction": ranking.direction(metric),
        "metrics": list(dict.fromkeys([metric, *names]))[:_MOST_NAMES],
        "lines": [
            {"name": name, "points": thinned(lines[name], _MOST_POINTS)}
            for name in sorted(lines)[:_MOST_LINES]
        ],
        "line_count": len(lines),
    }


def _row(each: Trained) -> Json:
    pick = ranking.best(each.jobs, each.choices)
    main = pick and {"metric": pick.metric, "value": pick.value}
    return {**each.run._asdict(), **totals(each.jobs), "main": main}
