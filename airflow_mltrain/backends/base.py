"""What a backend does.

A backend is made from a `conn_id`, and the threads of a process share it. It never sleeps, loops
or resends a request, and each request has a timeout. Any call may raise `Unavailable`, and is
then made again later, or `Refused`, which ends the task.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, Self, runtime_checkable

from typing_extensions import TypeVar

from airflow_mltrain.launcher.protocol.report import Report
from airflow_mltrain.model.errors import Refused, Unavailable
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.launch import Launch
from airflow_mltrain.model.money import Price
from airflow_mltrain.model.results import Deletion
from airflow_mltrain.model.spec import Compute, JobSpec, Lease, PoolSpec
from airflow_mltrain.model.status import JobRef, JobStatus, LogChunk, Pending, Scope, Usage
from airflow_mltrain.model.urls import Url

if TYPE_CHECKING:
    from airflow_mltrain.storage.credentials import Credentials
    from airflow_mltrain.storage.store import Objects

Placement = TypeVar("Placement", contravariant=True, default=Any)


class JobBackend(Protocol[Placement]):
    log_reads_per_minute: float
    """How many calls of `read_log` all the waiters of one process may make together."""

    @staticmethod
    def render(launch: Launch[Placement]) -> Json:
        """Give the native requests, with placeholders for secrets and for what needs a look-up.

        It uses no connection and no network. It raises `BadArgument` for whatever this service
        would not take, and is called before anything is created or cancelled.
        """

    def scope(self, spec: JobSpec[Placement]) -> Scope:
        """Say where this task's jobs live. A second call gives the same."""

    def submit(self, scope: Scope, launch: Launch[Placement]) -> JobStatus:
        """Create the job, with its labels and limits. A name that is taken is `AlreadyExists`."""

    def repair(self, job: JobRef, launch: Launch[Placement]) -> None:
        """Finish the submit of a live job, in case it died halfway. Idempotent."""

    def find(self, scope: Scope, key: str) -> list[JobStatus]:
        """Give this key's jobs in full detail: at least the newest, and every live one.

        A job whose labels cannot be read is among them, identified by `JobIdentity.read`.
        """

    def status(self, job: JobRef) -> JobStatus | None:
        """Give one job in full detail, or None if the service does not know it."""

    def statuses(self, scope: Scope) -> list[JobStatus]:
        """Give every live job of ours, in a number of requests that does not grow with them.

        Jobs that have ended may be left out, and so may the `notes` of the rest.
        """

    def read_log(self, job: JobRef, cursor: Json, ended: bool) -> LogChunk:
        """Give up to a few MiB of what follows `cursor`, which is `{}` at the start."""

    def report(self, job: JobRef) -> Report | None:
        """Give what the launcher said last for this job's generation, if anything."""

    def cancel(self, job: JobRef) -> None:
        """Begin to stop the job, which `find` then still shows, in the end as `cancelled`.

        Idempotent. A job that has ended, or is unknown, stays as it is.
        """


@runtime_checkable
class SignsInToStorage(Protocol[Placement]):
    """For a backend whose own sign-in may be what opens a task's storage."""

    def storage_credentials(self, spec: JobSpec[Placement], url: Url) -> "Credentials | None":
        """Give None where the usual choice of a storage connection holds."""


@runtime_checkable
class OpensRecords(Protocol):
    """For a backend that knows from a job where its task's folder is."""

    def record(self, job: JobRef) -> "Objects | None":
        """Give None where only the nodes can reach it. Metrics then come through the log."""


@dataclass(frozen=True)
class WayIn:
    """How a person gets a shell on one node of a job."""

    steps: list[str]
    """What to type or open, in order. The last enters the command's folder and variables."""
    needs: str = ""
    here: list[str] | None = None
    """For a job on this machine, the program to run in place of showing the steps."""


@runtime_checkable
class OpensShells(Protocol):
    """For a backend whose service has its own way onto a node."""

    def way_in(self, job: JobRef, rank: int) -> WayIn | None:
        """Give None if no node runs this rank now. It changes nothing, and gives no secret."""


class PoolBackend(Protocol):
    @staticmethod
    def render_pool(spec: PoolSpec) -> Json:
        """Give the native requests, on the terms of `JobBackend.render`."""

    def acquire(self, spec: PoolSpec) -> Pending | Lease:
        """Take a lease that the service ends by itself, or give this task's live one.

        It raises `PoolInUse` if `update` has to wait until `check_vacant` gives None.
        """

    def check_vacant(self, pool: str, account: Json | None) -> Pending | None:
        """Give None once the pool has no lease and no node."""

    def check_ready(self, lease: Lease) -> Pending | None:
        """Give None once work can be submitted. Raise `TrainingFailed` if it never can."""

    def jobs_under(self, lease: Lease) -> list[JobStatus]:
        """Give the jobs of this lease and of those before it, those that have ended too."""

    def interrupt(self, job: JobRef) -> None:
        """Cancel the job so that, unless it still succeeds, its failure is `INTERRUPTED`.

        Idempotent. One that was already being cancelled stays cancelled.
        """

    def release(self, compute: Compute, *, delete: bool, force: bool, by: str) -> Pending | Usage:
        """Take the next step toward ending the lease and freeing what no other lease needs.

        It waits for the lease's jobs to stop. `by` is who asks, for whoever misses the pool.
        """


@runtime_checkable
class Quotes(Protocol):
    """For a backend with pools whose service lists its prices."""

    def quote(self, spec: PoolSpec) -> Usage:
        """Give the most that a pool with no name can use, and create nothing."""


@runtime_checkable
class ListsPrices(Protocol):
    """For the same, so that its target of `Train` needs no `price_per_hour` under `max_cost`."""

    def price(self, spec: PoolSpec) -> Price | None:
        """Give that of one node of the pool, or None if it is not listed. Create nothing."""


@runtime_checkable
class ChecksPools(Protocol):
    """For a backend whose target of `Train` may name a pool that is already there."""

    def check_pool(self, spec: JobSpec[Any], pool: PoolSpec | None) -> None:
        """Raise `BadArgument` if its nodes contradict the target. Create nothing."""


@dataclass(frozen=True)
class EndedLease:
    """All the leases that one run has had on a pool, since its cost is their sum."""

    name: str
    deployment: str | None
    """The `fingerprint` of its name, if the service was told."""
    ended: float
    jobs: list[JobStatus]
    obstacle: str | None = None
    """Why it has to stay."""


@runtime_checkable
class KeepsLeases(Protocol):
    """For a backend whose service keeps a lease, and its jobs' secrets, after it has ended."""

    def ended_leases(self, before: float) -> list[EndedLease]:
        """Give those that had ended by then."""

    def delete_lease(self, lease: EndedLease) -> bool:
        """Delete it with its jobs, unless its run has had another since. Idempotent."""


@dataclass(frozen=True)
class Check:
    """One finding of `mltrain doctor`."""

    subject: str
    passed: bool
    detail: str
    fix: str | None = None

    @classmethod
    def of(cls, subject: str, probe: Callable[[], str], fix: str | None = None) -> Self:
        """A probe says what it found, or raises. `fix` takes the place of the error's own."""
        try:
            return cls(subject, True, probe())
        except (Refused, Unavailable) as error:
            return cls.failed(subject, error, fix)

    @classmethod
    def failed(cls, subject: str, error: Refused | Unavailable, fix: str | None = None) -> Self:
        if isinstance(error, Unavailable):
            usual = "Check the network and the connection's address, and renew its credentials."
            return cls(subject, False, str(error), fix or usual)
        usual = error.fix or "Change what the message names, and check again."
        return cls(subject, False, str(error) if fix else error.problem, fix or usual)


class JobSurvey(Protocol):
    """What the command line needs. `where` holds the options of its `Description`."""

    def jobs(self, where: Mapping[str, str]) -> list[JobStatus]:
        """Give our jobs in full detail, those that have ended too."""

    def checks(self, where: Mapping[str, str]) -> Iterator[Check]:
        """Check credentials, permissions, quota and storage, and start no compute."""


@dataclass(frozen=True)
class PoolStatus:
    name: str
    is_ours: bool
    machine: str | None
    state: str
    nodes: int
    live_leases: int
    live_jobs: int
    expires: float | None
    """The end of its latest lease."""
    details: Json = field(default_factory=dict)


@dataclass(frozen=True)
class NodeStatus:
    id: str
    state: str
    address: str | None = None
    port: int | None = None
    user: str | None = None


class PoolAdmin(Protocol):
    """What the command line needs for pools. Each change is repeated until it gives None."""

    def pools(self) -> list[PoolStatus]: ...

    def nodes(self, pool: str) -> list[NodeStatus]: ...

    def create_pool(self, spec: PoolSpec) -> Pending | None:
        """Make a named pool with no lease, and so with no nodes, on the terms of `acquire`."""

    def linking_storage(self) -> Callable[[], Pending | Json | None]:
        """Give a step to repeat, which gives the account storage, and ends with its handle."""

    def hold(self, pool: str, nodes: int, seconds: float) -> Pending | None:
        """Keep this many nodes for so long. Zero ends the hold, and frees all idle nodes."""

    def delete_pool(self, pool: str) -> Pending | None:
        """End the pool's leases and delete it. Idempotent."""


@dataclass(frozen=True)
class FilesystemStatus:
    name: str
    id: str
    """What the service calls it."""
    expires: float | None
    is_expired: bool
    export: str | None
    """The folder that is exported before it is deleted."""


class FilesystemAdmin(Protocol):
    """What `reap` needs for file systems. It is asked about `conn_id="local"` too."""

    def out_of_sight(self, conn_id: str) -> Mapping[str, str]:
        """Say why this connection cannot list `"jobs"`, `"pools"` or `"file systems"`."""

    def list_filesystems(self, conn_id: str) -> list[FilesystemStatus]: ...

    def reaping(self, conn_id: str, it: FilesystemStatus, /) -> Callable[[], Pending | Deletion]:
        """Give a step to repeat. Each looks again, and leaves alone what has not expired."""
