"""What the Training page is told of a task that has no job to speak for it."""

from msgspec.structs import replace

from airflow_mltrain.launcher.protocol.activity import MOST_JOBS
from airflow_mltrain.model import clock
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.spec import JobSpec
from airflow_mltrain.model.status import Failure

from ..entries import spent_on
from ..progress import Progress
from ..refusal import without_a_job
from ..verdict import ADVICE
from .turns import Standing


def resting(spec: JobSpec, last: Progress | None, standing: Standing, until: float) -> Json:
    """Between two rounds. `last` is what the page showed as the last job ended."""
    said = [f"{each.target}: {each.failure.reason}." for each in standing.misses.values()]
    detail = " ".join(["No target has room.", *said, f"The next round is at {clock.show(until)}."])
    shown = _up_to_date(spec, last, standing)
    return replace(
        shown, state="queued", detail=detail, reason=None, advice=None, log_tail="", warnings=[]
    ).to_json()


def ended(
    spec: JobSpec, last: Progress | None, standing: Standing, failure: Failure | None = None
) -> Json:
    """With no `failure`, the task ends as its last job did."""
    shown = _up_to_date(spec, last, standing)
    if failure:
        reason, advice = failure.reason, failure.advice or ADVICE[failure.reason]
        shown = replace(shown, state="failed", reason=reason, detail=failure.message, advice=advice)
    return shown.to_json()


def _up_to_date(spec: JobSpec, last: Progress | None, standing: Standing) -> Progress:
    spent = spent_on(standing.jobs)
    return replace(
        last or without_a_job(spec.task, spec),
        jobs=standing.jobs[-MOST_JOBS:],
        node_seconds=spent.node_seconds,
        cost=spent.cost,
        updated=clock.now(),
    )
