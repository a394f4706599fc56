"""`mltrain jobs show`: what the Training page shows of a training, with no Airflow database."""

from argparse import Namespace
from collections.abc import Iterator
from statistics import fmean

from msgspec import structs, to_builtins

from airflow_mltrain.launcher.protocol.activity import Activity
from airflow_mltrain.launcher.protocol.report import HIDDEN_PREFIXES
from airflow_mltrain.lifecycle.curves import Curves
from airflow_mltrain.lifecycle.handle import JobHandle, StoredJob
from airflow_mltrain.lifecycle.job_log import take_progress
from airflow_mltrain.lifecycle.progress import Progress
from airflow_mltrain.lifecycle.service import Service
from airflow_mltrain.lifecycle.summary import Summary
from airflow_mltrain.lifecycle.timeline import JobEntry, timeline
from airflow_mltrain.lifecycle.verdict import ADVICE, Ending
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import Reason
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.money import Price
from airflow_mltrain.model.status import Failure, JobStatus
from airflow_mltrain.model.units import show_duration, show_size

from .console import Console, listing, table, timestamp
from .jobs import LogReader, entry_of, find, report_of, stop_of
from .services import service_for

_MOST_METRICS_AS_TEXT = 40


def show(options: Namespace, console: Console) -> None:
    service = service_for(options)
    status = find(service, options.job)
    facts = _facts(_progress(service, status), status)
    console.answer(facts, "\n\n".join(filter(None, _sections(facts))))


def _progress(service: Service, status: JobStatus) -> Progress:
    (handle, entry), activity, curves = _recorded(service, status), Activity(), Curves()
    summary = Summary(handle, activity, curves)
    summary.read()
    if not summary.is_from_the_record:
        for _, line in LogReader(service, status).lines(follow=False):
            if line.startswith(HIDDEN_PREFIXES):
                take_progress(line, curves, activity)
    if status.state.is_live:
        summary.see(status)
    else:
        ending = Ending(handle, status, report_of(service, status))
        failure = ending.failure
        # Its service knows only that it was cancelled.
        if failure and entry and entry.gave_way:
            message = f"It gave way on {entry.target}, and its task looked further."
            failure = Failure(Reason(str(entry.ending)), message, advice="See its task's log.")
        failure = failure and (stop_of(entry) or failure)
        summary.see_end(ending, failure, ending.own_report.log_tail if ending.own_report else "")
    return Progress.read(summary.progress())


def _recorded(service: Service, status: JobStatus) -> tuple[JobHandle, JobEntry | None]:
    """Only the record knows the price and the target."""
    job = StoredJob.of(status.job)
    handle = JobHandle(backend=service.backend, conn_id=service.conn_id, stored_job=job, task_id="")
    if not (entry := entry_of(service, status)):
        return handle, None
    price = Price.fixed(entry.price_per_hour) if entry.price_per_hour else None
    return structs.replace(handle, nodes=entry.nodes, price=price), entry


def _facts(progress: Progress, status: JobStatus) -> Json:
    now = clock.now()
    node_seconds, cost = progress.spent(now)
    advice = progress.advice or (ADVICE[Reason(progress.reason)] if progress.reason else None)
    return {
        "name": progress.job,
        "id": status.job.id,
        "state": progress.state,
        "reason": progress.reason,
        "detail": progress.detail,
        "advice": advice,
        "log_tail": progress.log_tail,
        "warnings": progress.warnings,
        "target": _target(progress.jobs[-1]),
        "attempts": progress.attempts,
        "node_seconds": round(node_seconds, 1),
        "cost": cost,
        "output_uri": progress.output_uri,
        "url": progress.url,
        "jobs": [
            {
                "name": job.name,
                "target": _target(job),
                "backend": job.backend or None,
                "conn_id": job.conn_id or None,
                "nodes": job.nodes,
                "submitted": timestamp(job.submitted),
                "ended": timestamp(job.ended),
                "ending": job.ending,
            }
            for job in progress.jobs
        ],
        "timeline": [
            {**span._asdict(), "began": timestamp(span.began), "seconds": round(span.seconds, 1)}
            for span in timeline(progress.jobs, now)
        ],
        "inputs": progress.inputs,
        "metrics": progress.metrics or progress.curves.last_values,
        "best_metrics": progress.best_metrics,
        "curves": to_builtins(progress.curves.points),
        "hardware": {
            measure: {rank: [each[:2] for each in curve] for rank, curve in ranks.items()}
            for measure, ranks in progress.hardware.items()
        },
    }


def _target(job: JobEntry) -> str | None:
    return str(job.target) if job.target else None


def _sections(facts: Json) -> Iterator[str]:
    first = ("name", "target", "state", "reason", "detail", "attempts")
    head = {name: facts[name] for name in first}
    yield listing(
        {
            **head,
            "node time": show_duration(facts["node_seconds"]),
            "cost": _number(facts["cost"]),
            "output": facts["output_uri"],
            "url": facts["url"],
            "warnings": " ".join(facts["warnings"]),
            "what to do": facts["advice"],
        }
    )
    yield "\n".join(f"  | {line}" for line in facts["log_tail"].splitlines())
    yield table(facts["jobs"]) if len(facts["jobs"]) > 1 else ""
    yield table(
        [
            {
                "phase": span["phase"],
                "began": span["began"],
                "time": show_duration(span["seconds"]),
                "cost": _number(span["cost"]),
                "job": span["job"] if len(facts["jobs"]) > 1 else None,
            }
            for span in facts["timeline"]
        ]
    )
    yield table([{"input": name, **each} for name, each in facts["inputs"].items()])
    metrics = list(facts["metrics"].items())
    yield table(
        [
            {
                "metric": name,
                "last": _number(value),
                "best": _number(facts["best_metrics"].get(name)),
            }
            for name, value in metrics[:_MOST_METRICS_AS_TEXT]
        ]
    )
    if (hidden := len(metrics) - _MOST_METRICS_AS_TEXT) > 0:
        yield f"--json has {hidden} more metric(s)."
    yield table(list(_hardware_rows(facts["hardware"])))


def _hardware_rows(hardware: Json) -> Iterator[dict[str, object]]:
    for rank in sorted(
        {rank for ranks in hardware.values() for rank in ranks}, key=lambda it: (len(it), it)
    ):
        seen = {
            name: [value for _, value in ranks.get(rank, ())] for name, ranks in hardware.items()
        }
        gpu, gpu_memory, cpu, memory = map(seen.get, ("gpu", "gpu_memory", "cpu", "memory"))
        yield {
            "rank": rank,
            "mean gpu use": f"{fmean(gpu):.0f}%" if gpu else None,
            "peak gpu memory": show_size(max(gpu_memory)) if gpu_memory else None,
            "mean cores": f"{fmean(cpu):.1f}" if cpu else None,
            "peak memory": show_size(max(memory)) if memory else None,
        }


def _number(value: object) -> object:
    return f"{value:.6g}" if isinstance(value, float) else value
