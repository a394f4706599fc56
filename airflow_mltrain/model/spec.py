"""What a user asked for, checked and frozen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Literal, TypedDict

from msgspec import UNSET, Struct, UnsetType
from typing_extensions import TypeVar

from . import clock
from .bundle import Bundle
from .early_stop import EarlyStop
from .errors import NEW_LEASE, Reason, Refused, TrainingFailed
from .formats import Handle, Json
from .function import Function
from .hyperparameters import DEFAULT_FORMAT, Values
from .inputs import InputOptions, argument_of
from .money import Price
from .naming import Generation, JobIdentity, TaskRef, fingerprint
from .secrets import SecretRef
from .urls import Url

if TYPE_CHECKING:
    from airflow_mltrain.launcher.protocol.plan import Project, Staged

Placement = TypeVar("Placement", covariant=True, default=object)

WRITTEN = ("storage", "output_uri", "checkpoint_uri")
"""The arguments that say where a job writes."""
POOL_SETTINGS = (
    *("machine", "min_nodes", "max_nodes", "nodes_per_job", "slots_per_node", "spot", "disk"),
    *("containers", "registry_conn_id", "os_image", "setup", "mounts", "ssh", "subnet"),
    "overrides",
)
"""The arguments that describe a pool, and not one run's lease on it."""
SET_BY_TRAIN = {
    *("target", "task_digest", "wanted_gpu", "wants_spot", "function"),
    *("installer", "is_strict", "has_gate", "ends_by", "input_copies", "tracking_env"),
}
"""The fields of a `JobSpec` that no argument fills, since a subclass may have one of that name."""
WIND_DOWN = 60.0
"""Seconds, after the grace period, in which the launcher stores the last checkpoint."""
REACTION_TIME = 30.0
"""Seconds that we allow a service to notice that a limit has passed."""


class TargetName(Struct, frozen=True):
    """One of a `Train`'s targets, as people know it."""

    index: int
    place: str
    """Like `Vertex AI, europe-west4, spot`."""

    def __str__(self) -> str:
        return f"targets[{self.index}] ({self.place})"


@dataclass(frozen=True, kw_only=True)
class JobSpec(Generic[Placement]):
    """One training. Durations are in seconds and sizes in bytes."""

    task: TaskRef
    generation: Generation
    backend: str
    conn_id: str
    placement: Placement = None  # type: ignore[assignment]
    """The arguments that only this backend knows."""

    command: tuple[str, ...] = ()
    """Without the flags of `hyperparameters`. Empty for an image's own entrypoint."""
    entrypoint_args: tuple[str, ...] = ()
    """For a module or an image's entrypoint. A command already ends with them."""
    hyperparameters: Values = field(default_factory=dict)
    flag_format: str = DEFAULT_FORMAT
    image: str | None = None
    code: Bundle | Url | None = None
    function: Function | None = None
    """What the command calls. `hyperparameters` are then its arguments, and become no flags."""
    requirements: tuple[str, ...] = ()
    requirement_files: Bundle | None = None
    """A requirements file, with what it names. `requirements` is then one `-r` line for it."""
    uv_project: "Project | None" = None
    """A file that uv reads. `requirements` is then its name, with its extras."""
    setup: tuple[str, ...] = ()
    launcher: bool = True
    env: Mapping[str, str] = field(default_factory=dict)
    secrets: Mapping[str, SecretRef] = field(default_factory=dict)
    inputs: Mapping[str, Url] = field(default_factory=dict)
    input_options: Mapping[str, InputOptions] = field(default_factory=dict)
    """For those of `inputs` that were given as an `Input`."""
    previous_outputs: tuple[str, ...] = ()
    """The names that were given `PreviousOutput()`. `inputs` does not have them."""
    staged: Mapping[str, Sequence["Staged"]] = field(default_factory=dict)
    """For each input, where this run's own stages wrote."""
    map_key: str | None = None
    order: str = ""
    """Sorts as the task's runs do."""
    also_trained: tuple[str, ...] = ()
    """Whatever in `placement` decides what is trained, for the digest."""
    further_settings: Json = field(default_factory=dict)
    """By argument, whatever else in `placement` can change the model, for `cache`."""
    further_code: tuple[Url, ...] = ()
    """Code that the service itself fetches."""
    mounted: tuple[str, ...] = ()
    """In words, each place that the script can read though it is no input."""

    storage: Url | None = None
    storage_conn_id: str | None = None
    output_uri: Url | None = None
    checkpoint_uri: Url | None = None
    output_dir: str | None = None
    checkpoint_dir: str | None = None
    checkpoint_marker: str | None = None
    resume_mode: Literal["auto", "always", "never"] = "auto"
    metric_patterns: Mapping[str, str] = field(default_factory=dict)
    early_stop: EarlyStop | None = None
    cache: float = 0
    """How old an earlier run's result may be. It is infinite for `True`."""
    tracking_env: Mapping[str, str] = field(default_factory=dict)
    """By which a script joins the task's MLflow run. It is no part of what is trained."""

    cpus: float | None = None
    memory: int | None = None
    gpus: int = 0
    nodes: int = 1
    max_runtime: float = 86400
    max_queue_time: float = 3600
    limits_its_turn: bool = False
    """Whether `max_queue_time` was given, and so also holds behind other work on our own pool."""
    job_priority: int | None = None
    stall_timeout: float | None = None
    keep_on_failure: float = 0
    grace_period: float = 30
    max_preemptions: int = 10
    max_cost: float | None = None
    price: Price | None = None

    labels: Mapping[str, str] = field(default_factory=dict)
    overrides: Json = field(default_factory=dict)

    target: TargetName | None = None
    task_digest: str | None = None
    """For a target: the digest of its task, to which nothing that a target sets adds."""
    wanted_gpu: str | None = None
    wants_spot: bool | None = None
    """A target's `gpu_type`, as `gpus.py` spells it, and its `spot`."""
    installer: Literal["pip", "uv"] = "pip"
    is_strict: bool = False
    """Whether it must not run without what it asks for, as on a target and unlike on a laptop."""
    input_copies: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """As in a `Plan`."""
    has_gate: bool = False
    """Whether Airflow may shut the job out, and start another elsewhere."""
    ends_by: float | None = None
    """When the launcher stops it, since Airflow may then start another without seeing it end."""

    @property
    def digest(self) -> str:
        """Covers what is trained, and not where, for how long or with which credentials."""
        if self.task_digest:
            return self.task_digest
        code = self.code.digest if isinstance(self.code, Bundle) else str(self.code)
        code += self.function.digest_with(self.hyperparameters) if self.function else ""
        inputs = {name: str(url) for name, url in self.inputs.items()}
        inputs |= dict.fromkeys(self.previous_outputs, "PreviousOutput()")
        patterns = {n: str(at.selection) for n, at in self.input_options.items() if at.selection}
        always = (self.command, self.image, code, dict(self.env), inputs, self.also_trained)
        optional = {
            "hyperparameters": self.hyperparameters
            and [dict(self.hyperparameters), self.flag_format],
            "output_dir": self.output_dir,
            "checkpoint_dir": self.checkpoint_dir,
            "patterns": patterns,
        }
        # What a task does not use must not count, or an upgrade would cost it its checkpoints.
        return fingerprint(*always, *(each for each in optional.items() if each[1]))

    @property
    def time_to_exit(self) -> float:
        """Seconds between telling a job to stop and killing it."""
        return self.grace_period + (WIND_DOWN if self.launcher else 0)

    @property
    def time_to_stop(self) -> float:
        """Seconds for which a job may go on billing after its limit has passed."""
        return self.grace_period + WIND_DOWN + REACTION_TIME

    @property
    def first_job(self) -> JobIdentity:
        return JobIdentity(self.task.key, 1, self.generation, self.digest)

    @property
    def records(self) -> Url | None:
        """The task's own folder."""
        return self.storage / self.task.key if self.storage else None

    def own_conn_id(self, argument: str) -> str | None:
        """The connection that an `Input` names, by what `Launch.plan` calls that input."""
        options = {argument_of(name): each for name, each in self.input_options.items()}
        return options[argument].conn_id if argument in options else None


class Adapted(TypedDict, Generic[Placement], total=False):
    """The fields of a `JobSpec` that an operator works out from its own arguments."""

    placement: Placement
    conn_id: str
    command: tuple[str, ...]
    entrypoint_args: tuple[str, ...]
    requirements: tuple[str, ...]
    also_trained: tuple[str, ...]
    further_settings: Json
    further_code: tuple[Url, ...]
    mounted: tuple[str, ...]
    storage: Url
    gpus: int
    nodes: int
    price: Price | None


@dataclass(frozen=True, kw_only=True)
class PoolSpec:
    """A pool, and one run's lease on it."""

    task: TaskRef
    generation: Generation
    conn_id: str
    given: frozenset[str] = frozenset()
    """The arguments that the user gave. The other fields hold defaults."""
    is_unattended: bool = False
    """Whether no `ScaleToZero` is still to come, so that `min_nodes` would bill for nothing."""
    may_wait: bool = True
    """Whether there is still time for idle nodes to leave, so that a new password can be set."""
    name: str | None = None
    update: bool = False
    job_priority: int | None = None
    machine: str | None = None
    min_nodes: int = 0
    max_nodes: int = 1
    nodes_per_job: int = 1
    slots_per_node: int = 1
    spot: bool = False
    lease: float = 86400
    max_queue_time: float = 3600
    os_image: str | Json | None = None
    disk: int | None = None
    containers: bool = False
    registry_conn_id: tuple[str, ...] = ()
    setup: tuple[str, ...] = ()
    storage: Url | None = None
    storage_conn_id: str | None = None
    mounts: Any = None
    """As the user wrote it, like `ssh` and `account`: only the backend knows their shapes."""
    ssh: Json | None = None
    account: Json | None = None
    subnet: str | None = None
    max_cost: float | None = None
    price_per_hour: float | None = None
    overrides: Json = field(default_factory=dict)

    @property
    def given_price(self) -> Price | None:
        return Price.fixed(self.price_per_hour) if self.price_per_hour else None

    @property
    def has_only_a_name(self) -> bool:
        return self.name is not None and self.given.isdisjoint(POOL_SETTINGS)

    @property
    def least_nodes(self) -> int:
        return max(self.min_nodes, self.nodes_per_job)

    def lease_named(self, lease_id: str, pool: str, seconds: float) -> "Lease":
        """For a pool that no service has anything to add to."""
        return Lease(
            conn_id=self.conn_id,
            pool=pool,
            id=lease_id,
            expires=clock.now() + seconds,
            ends_by_budget=seconds < self.lease,
            storage=str(self.storage) if self.storage else None,
            storage_conn_id=self.storage_conn_id,
            price=self.given_price,
            priority=self.job_priority or UNSET,
        )


class Lease(Handle, frozen=True, kw_only=True, tag="pool"):
    """A run's right to a pool until a certain time. As JSON, it is the pool handle."""

    FIX = "Pass the output of ProvisionPool, or the name of a pool."

    conn_id: str
    pool: str
    id: str
    expires: float
    ends_by_budget: bool = False
    """Whether it was `max_cost`, and not `lease`, that set `expires`."""
    storage: str | None = None
    storage_conn_id: str | None = None
    price: Price | None = None
    notes: Json = {}
    """The backend's own. No secrets."""
    priority: int | UnsetType = UNSET
    """Left out if it is 0, since the first release refuses a field that it lacks."""

    @property
    def family(self) -> str:
        """What the leases that one `ProvisionPool` takes in a run have in common."""
        return self.id.rpartition("-")[0]

    def ended(self) -> Exception:
        """The error for a task that comes after the lease is over."""
        if self.ends_by_budget and clock.now() >= self.expires:
            return TrainingFailed(
                Reason.BUDGET,
                f"The max_cost of pool {self.pool} is spent.",
                retryable=False,
                fix=f"Raise it. {NEW_LEASE}",
            )
        return Refused(f"This run's lease on pool {self.pool} has ended.", NEW_LEASE)


Compute = Lease | str
"""A lease, or the name of a pool. It is the `placement` of a job that runs on a pool."""


def fields_of(spec: type, given: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the arguments that the class `spec` has a field for."""
    return {name: given[name] for name in spec.__annotations__ if name in given}
