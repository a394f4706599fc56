"""Adds up jobs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from airflow_mltrain.lifecycle.progress import Saving
from airflow_mltrain.model.formats import Json

from .jobs import Job
from .words import warnings_of

_MOST_SHARES = 8


def totals(jobs: Sequence[Job]) -> Json:
    reports = [job.progress for job in jobs if job.progress]
    return {
        "states": Counter(job.state for job in jobs),
        "reasons": sorted({each.reason for each in reports if each.reason}),
        "backends": sorted({each.backend for each in reports if each.backend}),
        "warnings": sum(len(warnings_of(job)) for job in jobs),
        "may_bill": sum(job.may_bill for job in jobs),
        "saved": _saved([each.saving for each in reports if each.saving]),
        **_spent(jobs),
    }


def shares(named_jobs: Iterable[tuple[str | None, Job]]) -> list[Json]:
    """Give what each name spent, the dearest first. The last share may hold several names."""
    groups = defaultdict(list)
    for name, job in named_jobs:
        groups[name].append(job)
    spent = {name: _spent(jobs) for name, jobs in groups.items()}
    names = sorted(spent, key=lambda n: (spent[n]["cost"] or 0, spent[n]["node_seconds"]))[::-1]
    rest = names[_MOST_SHARES - 1 :] if len(names) > _MOST_SHARES else []
    found = [{"name": name, **spent[name]} for name in names[: len(names) - len(rest)]]
    others = {"others": len(rest), **_spent([job for name in rest for job in groups[name]])}
    return [*found, others] if rest else found


def _saved(savings: Sequence[Saving]) -> Json:
    costs = [each.cost for each in savings if each.cost is not None]
    return {
        "hits": len(savings),
        "node_seconds": sum(each.node_seconds for each in savings),
        "cost": sum(costs) if costs else None,
    }


def _spent(jobs: Sequence[Job]) -> Json:
    costs = [job.cost for job in jobs if job.cost is not None]
    return {
        "job_count": len(jobs),
        "node_seconds": sum(job.node_seconds or 0 for job in jobs),
        "cost": sum(costs) if costs else None,
        "unpriced": sum(job.cost is None and bool(job.node_seconds) for job in jobs),
    }
