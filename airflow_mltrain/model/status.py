"""What a service says about a job or a pool, in words that all backends share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from msgspec import Struct

from . import clock
from .errors import NEW_LEASE, Reason
from .formats import Format, Json
from .naming import JobIdentity

Scope = dict[str, str]
"""What one request can list the jobs of: a namespace, a region, a lease."""


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    STOPPING = "stopping"
    """Cancelled or failing, and some of it may still be running."""
    SUCCEEDED = "succeeded"
    FAILED = "failed"

    @property
    def is_live(self) -> bool:
        return self not in (State.SUCCEEDED, State.FAILED)


class Failure(Struct, frozen=True):
    reason: Reason
    message: str
    """The service's own words."""
    retryable: bool = True
    advice: str | None = None
    """What to do, where the usual advice for this reason does not fit."""


INTERRUPTED = Failure(
    Reason.CANCELLED, "ScaleToZero stopped it before it had finished.", False, NEW_LEASE
)


@dataclass(frozen=True)
class JobRef:
    """All that a backend needs to find one job again. It goes into XCom, so it holds no secret."""

    scope: Scope
    id: str
    """What the service calls the job."""
    identity: JobIdentity
    expires: float | None = None
    """The time by which the service will have ended the job."""
    url: str | None = None
    """The job's page in the service's console."""
    notes: Json = field(default_factory=dict)
    """The backend's own, such as where the job's records are."""


@dataclass(frozen=True)
class JobStatus:
    job: JobRef
    state: State
    created: float
    detail: str = ""
    """What the job is waiting for or doing. It is logged when it changes, so it holds no timer."""
    failure: Failure | None = None
    """Why a job failed. On a live job: why it can never succeed, and so is to be cancelled."""
    queued_since: float | None = None
    """When the wait began, if it counts against `max_queue_time`."""
    queue_reason: Reason = Reason.NO_CAPACITY
    """What to call it if the wait lasts too long."""
    run_seconds: float | None = None
    """How long the job has held its nodes, if the service says."""
    started: float | None = None
    """When it got its nodes, if the service says."""
    waits_its_turn: bool = False
    """Whether it is queued behind other work on a pool of ours, as most of a sweep is."""
    has_setup_log: bool = False
    """Whether a queued job has a log that tells why it waits, and that a cancel would delete."""
    report_loss: str = ""
    """On a success whose report the service has thrown away: a warning that says so.

    Unless storage has a copy, the job then counts as a success without one.
    """
    clock_skew: float = 0.0
    """How far the service's clock, which gave these times, is ahead of ours."""
    has_nodes_coming: bool = False
    """Whether it is queued only until nodes have started that the service has found for it."""

    @property
    def now(self) -> float:
        """The time with which to compare them."""
        return clock.now() + self.clock_skew

    @property
    def is_cancelled(self) -> bool:
        """A preemption can put a cancelled job back in the queue."""
        is_marked = self.failure is not None and self.failure.reason is Reason.CANCELLED
        return is_marked or self.state is State.STOPPING

    @property
    def queue_seconds(self) -> float | None:
        return None if self.started is None else max(0.0, self.started - self.created)


def latest_by_key(jobs: Iterable[JobStatus]) -> dict[str, JobStatus]:
    """Of each task, the job with the highest sequence."""
    in_order = sorted(jobs, key=lambda each: each.job.identity.sequence)
    return {each.job.identity.key: each for each in in_order}


@dataclass(frozen=True)
class LogChunk:
    streams: dict[str, bytes]
    """New text by its source, such as `rank 1`. The main source is named `""`."""
    cursor: Json
    """Where the next read goes on."""
    more: bool = False
    """Whether more is there already or, for a job that has ended, is still on its way."""


@dataclass(frozen=True)
class Pending:
    """Not yet: ask again."""

    detail: str = ""
    """It is logged when it changes."""
    after: float | None = None
    """Seconds until it is worth asking, if not the usual interval."""


class Usage(Format, frozen=True):
    """What a run's leases on a pool used. What is not known is None, and never a guess."""

    node_seconds: float | None
    cost: float | None = None

    @classmethod
    def total(cls, parts: "Sequence[Usage]") -> "Usage":
        """Add up those whose time is known."""
        if not (known := [each for each in parts if each.node_seconds is not None]):
            return cls(None)
        costs = [each.cost for each in known if each.cost is not None]
        seconds = round(sum(each.node_seconds or 0.0 for each in known), 1)
        return cls(seconds, round(sum(costs), 6) if len(costs) == len(known) else None)
