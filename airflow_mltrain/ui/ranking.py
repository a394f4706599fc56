"""Picks the metric that tells most about some jobs, and the job that stands for them."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from airflow_mltrain.launcher.protocol.curves import COUNTERS
from airflow_mltrain.model import directions
from airflow_mltrain.model.choices import Choice

from .jobs import Job

direction = lru_cache(4096)(directions.direction)

_HELD_OUT = re.compile("val|test", re.IGNORECASE)


class Pick(NamedTuple):
    job: Job
    metric: str
    value: float
    choice: Choice | None = None


def number(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return value if abs(value) < 1e308 else None


def ranked_metrics(jobs: Iterable[Job]) -> list[str]:
    """The most telling first: with a direction, of held-out data, and a score before a loss."""
    names = {name for job in jobs for name, each in job.metrics.items() if number(each) is not None}
    return sorted(names.difference(COUNTERS), key=_rank)


def chosen(jobs: Sequence[Job], choices: Iterable[Choice]) -> list[Pick]:
    """A choice among results that have since been trained again matches no job."""
    return [
        Pick(job, choice.metric, choice.score, choice)
        for choice in choices
        for job in jobs
        if job.map_index == choice.map_index
        and job.state == "succeeded"
        and job.progress
        and job.progress.output_uri == choice.output_uri
        and number(job.metrics.get(choice.metric)) == choice.last
    ]


def best(jobs: Sequence[Job], choices: Iterable[Choice], metric: str | None = None) -> Pick | None:
    """What `best_trial` chose, or else the best by the name of `metric`, or of the main one."""
    for pick in chosen(jobs, choices):
        if metric in (None, pick.metric):
            return pick
        if (value := number(pick.job.metrics.get(metric or ""))) is not None:
            return Pick(pick.job, metric or "", value)
    done = [job for job in jobs if job.state == "succeeded"]
    if (name := metric or next(iter(ranked_metrics(done)), None)) is None:
        return None
    values = ((job, number(job.metrics.get(name))) for job in done)
    picks = [Pick(job, name, value) for job, value in values if value is not None]
    if not picks or (len(picks) > 1 and direction(name) is None):
        return None
    return (min if direction(name) == "min" else max)(picks, key=lambda pick: pick.value)


@lru_cache(4096)
def _rank(name: str) -> tuple[bool, bool, bool, str]:
    way = direction(name)
    return way is None, not _HELD_OUT.search(name), way != "max", name
