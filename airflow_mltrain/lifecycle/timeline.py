"""Where a task's time and money went, from its jobs' entries in the record."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from msgspec import Struct

from airflow_mltrain.launcher.protocol.activity import Phase, job_key
from airflow_mltrain.model.errors import Reason
from airflow_mltrain.model.formats import Amount, Count
from airflow_mltrain.model.spec import TargetName

_NOT_BILLED = ("queued", "stopped")
GIVES_WAY = (Reason.NO_CAPACITY, Reason.QUOTA, Reason.UNREACHABLE)
"""The reasons for which `Train` goes on to its next target."""


class JobEntry(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One job of a task. Times are Unix times."""

    name: str
    generation: str
    backend: str
    """Empty for a target that gave way before it had a job."""
    conn_id: str
    where: dict[str, str] = {}
    """The options with which the command line finds it, such as its region."""
    target: TargetName | None = None
    nodes: Count
    price_per_hour: Amount | None = None
    submitted: Amount
    started: Amount | None = None
    """When it got its nodes. That is anew, after it was seen back in the queue."""
    ended: Amount | None = None
    ending: str | None = None
    """`succeeded`, a failure's reason, or `unknown` if nobody saw it end."""
    run_seconds: Amount = 0
    """How long it held its nodes. While it is live, only before `started`."""
    attempts: int = 0
    """How often it started."""
    phases: list[tuple[Phase, Amount]] = []

    @property
    def key(self) -> str:
        return job_key(self.generation, self.name)

    @property
    def has_run(self) -> bool:
        return bool(self.run_seconds or self.attempts)

    @property
    def gave_way(self) -> bool:
        """Whether its target had no room or did not answer, so that the task looked further."""
        return self.target is not None and self.ending in GIVES_WAY

    def seconds_until(self, until: float) -> float:
        """How long it has held its nodes by then."""
        since = None if self.ended else self.started
        return self.run_seconds + max(0.0, until - (since or until))

    def cost_of(self, seconds: float) -> float | None:
        if self.price_per_hour is None:
            return None
        return self.price_per_hour * self.nodes * seconds / 3600


class Span(NamedTuple):
    job: str
    """Empty while a task rests between two rounds of its targets."""
    phase: str
    """`queued`, or one of the launcher's."""
    began: float
    seconds: float
    cost: float | None


def timeline(jobs: Sequence[JobEntry], until: float) -> list[Span]:
    """Give the spans in order, with no gap. A job that has not ended is followed to `until`."""
    spans: list[Span] = []
    is_looking = False
    for job in jobs:
        if spans and (gap := job.submitted - (end := spans[-1].began + spans[-1].seconds)) > 0:
            name, phase = ("", "queued") if is_looking else (spans[-1].job, "stopped")
            spans.append(Span(name, phase, end, gap, job.cost_of(0)))
        spans += _spans_of(job, until)
        is_looking = job.gave_way
    return spans


def _spans_of(job: JobEntry, until: float) -> list[Span]:
    marks = list(_marks(job, until))
    lengths = [(phase, began, end - began) for (phase, began), (_, end) in pairwise(marks)]
    held = sum(seconds for phase, _, seconds in lengths if phase not in _NOT_BILLED)
    billed = job.seconds_until(until)
    spans = []
    for phase, group in groupby((each for each in lengths if each[2] > 0), lambda each: each[0]):
        parts = list(group)
        seconds = sum(each[2] for each in parts)
        # The service bills by its own clock, so each phase gets its share of that.
        share = 0 if phase in _NOT_BILLED else billed * seconds / held
        spans.append(Span(job.name, phase, parts[0][1], seconds, job.cost_of(share)))
    return spans


def _marks(job: JobEntry, until: float) -> Iterator[tuple[str, float]]:
    """They come from three clocks, and are put in order."""
    phases: list[tuple[str, float]] = list(job.phases)
    if phases and phases[-1][0] == "stopped":
        phases.pop()  # The nodes bill until the service has seen that.
    if phases and job.started is None and job.ended is None:
        stops = [began for phase, began in job.phases[-1:] if phase == "stopped"]
        phases.append(("queued", stops[0] if stops else phases[0][1] + job.run_seconds))
    if job.started is not None:
        first = min([job.started, *(began for _, began in phases[:1])])
        phases.insert(0, ("starting" if job.phases or not job.ended else "running", first))
    latest, end = job.submitted, max(job.submitted, job.ended or until)
    for phase, began in [("queued", latest), *phases, ("stopped", end)]:
        latest = min(max(latest, began), end)
        yield phase, latest
