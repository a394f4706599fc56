"""What a task's record holds of each turn that a target had, and what those add up to."""

from dataclasses import replace as replace_fields
from typing import Literal, Self

from msgspec import Struct, field
from msgspec.structs import replace

from airflow_mltrain.config.connections import without_masked
from airflow_mltrain.model.formats import Format, Json
from airflow_mltrain.model.naming import Generation, History
from airflow_mltrain.model.spec import Lease, TargetName
from airflow_mltrain.model.status import Failure

from ..entries import with_no_job
from ..handle import JobHandle
from ..timeline import JobEntry

_MOST_THAT_NEVER_RAN = 20
_MOST_STRAYS = 10

Sequel = Literal["stay", "move", "stop"]
"""What follows a turn: another on its target, one on the next, or the end of Airflow's try."""


class Site(Struct, frozen=True):
    """Where a target's jobs store their work. It outlives that target's place in the list."""

    target_id: str
    record: str | None
    """The task's folder there. None if only the nodes can reach it."""
    conn_id: str | None = None


class Miss(Struct, frozen=True):
    """A turn that gave way."""

    target: TargetName
    began: float
    failure: Failure


class Stray(Struct, frozen=True):
    """A job that can no longer train, and whose service was not there to confirm its end."""

    handle: JobHandle
    lease: Lease | None


class Standing(Struct, frozen=True, kw_only=True):
    """All that the turns so far mean for the next."""

    began: float
    """When the first try after the last clear did."""
    waiting_since: float
    history: History = field(default_factory=History)
    sequence: int = 0
    spent: float = 0.0
    """The most that the jobs since the last clear can have cost."""
    saved: float = 0.0
    """The seconds of training in the checkpoint that the last target would get."""
    last_target: str | None = None
    moves_on: bool = False
    """Whether that one gave way."""
    misses: dict[str, Miss] = {}
    """By target, the latest since a job last ran."""
    holder: Site | None = None
    """Where the newest work is that a worker can read."""
    jobs: list[JobEntry] = []
    strays: list[Stray] = []

    def for_a_new_try(self, now: float) -> Self:
        history = replace_fields(self.history, preemptions=0, run_seconds=0)
        return replace(self, history=history, waiting_since=now, misses={})

    def for_a_clear(self, began: float, now: float) -> "Standing":
        return Standing(
            began=began,
            waiting_since=now,
            sequence=self.sequence,
            holder=self.holder,
            jobs=self.jobs,
            strays=self.strays,
        )


class Outcome(Format, frozen=True, kw_only=True):
    """It is written once the turn's job can no longer train."""

    ended: float
    sequel: Sequel
    try_number: int = 0
    """The try that sent the job or found it healthy, and so ends with it."""
    failure: Failure | None = None
    error: Json = {}
    """That failure as the task reports it."""
    result: Json | None = None
    job: JobEntry | None = None
    history: History | None = None
    """None if the job never ran."""
    spent: float = 0.0
    saved: float | None = None
    is_stray: bool = False
    """Whether the service may still have the job, since it has not shown its end."""


class Turn(Format, frozen=True, kw_only=True):
    """It is written before anything is submitted, and has all that is needed to find the job."""

    number: int
    generation: str
    began: float
    target_id: str
    target: TargetName
    standing: Standing
    """Before this turn."""
    author: str = ""
    """Tells the worker that wrote it from one that wrote the same, at the same moment."""
    passed_over: Failure | None = None
    """Why no job is sent. Of what follows, it then has at most a lease."""
    lease: Lease | None = None
    pool_is_shared: bool = False
    handle: JobHandle | None = None
    """With no id, which only the service can give."""
    site: Site | None = None
    home: Site | None = None
    """The task's own storage, for a triggerer to open."""
    send_by: float = 0.0
    try_for: float | None = None
    leave_at: float | None = None
    """When a job that waits gives way to the sure target, unless it has saved more work by then."""
    late_at: float | None = None
    """When it can no longer be on time, likewise."""
    keeps_work: bool = True
    """Whether a checkpoint that it stores can get to the last target."""
    budget: float | None = None
    has_reserve: bool = False
    """Whether `budget` leaves out the sure target's share."""
    ends_by: float | None = None
    live_until: float | None = None
    """When its launcher stops it in any case, and when it is sure to have stopped."""

    @property
    def of_generation(self) -> Generation:
        return Generation.from_label(self.generation)

    def cost_of(self, seconds: float) -> float:
        """The most that its job costs in that time."""
        handle = self.handle
        return handle.price.most(handle.nodes, seconds) if handle and handle.price else 0.0

    def standing_after(self, outcome: Outcome) -> Standing:
        before, ran = self.standing, outcome.history is not None
        misses, job = {} if ran else dict(before.misses), outcome.job
        if outcome.sequel == "move" and (why := outcome.failure):
            misses[self.target_id] = Miss(self.target, self.began, why)
            job = job or with_no_job(self.number, self.of_generation, self.target, self.began, why)
        strays = [Stray(self.handle, self.lease)] if self.handle and outcome.is_stray else []
        saved = outcome.saved if self.keeps_work else None
        return replace(
            before,
            waiting_since=outcome.ended if ran else before.waiting_since,
            history=outcome.history or before.history,
            sequence=self.handle.job.identity.sequence if self.handle else before.sequence,
            spent=before.spent + outcome.spent,
            saved=before.saved if saved is None else saved,
            last_target=self.target_id,
            moves_on=outcome.sequel == "move",
            misses=misses,
            holder=self.site if ran and self.site and self.site.record else before.holder,
            jobs=_thinned([*before.jobs, job] if job else before.jobs),
            strays=[*before.strays, *strays][-_MOST_STRAYS:],
        )


def without_secrets(failure: Failure) -> Failure:
    """For one that is to be stored. A service's words may repeat what it was sent."""
    message, advice = without_masked(failure.message), without_masked(failure.advice)
    return replace(failure, message=message, advice=advice)


def _thinned(jobs: list[JobEntry]) -> list[JobEntry]:
    """Days of looking for a GPU make hundreds of jobs that never got one."""
    idle = [each.key for each in jobs if not each.has_run]
    dropped = set(idle[:-_MOST_THAT_NEVER_RAN])
    return [each for each in jobs if each.key not in dropped]
