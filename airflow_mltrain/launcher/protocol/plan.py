"""What the worker tells the launcher to do. A plan holds no credential, so it may be printed."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, NamedTuple, Sequence

from .selection import Pattern, Selection

PLAN_VERSION = 1
PLAN_VARIABLE = "MLTRAIN_PLAN"
LONGEST_PLAN = 131_000  # Linux starts no program with a variable of 128 KiB, its name included.

# The first release named the service, in a field `cluster`.
_FIRST_RELEASE = {
    "vertex": {"cluster_spec_env": "CLUSTER_SPEC"},
    "azure_batch": {
        "master_env": "AZ_BATCH_MASTER_NODE",
        "is_master_env": "AZ_BATCH_IS_CURRENT_NODE_MASTER",
    },
}

ResumeMode = Literal["auto", "always", "never"]
Installer = Literal["pip", "uv"]


@dataclass(frozen=True)
class Location:
    """A file or a tree, in terms that the node can reach."""

    kind: Literal["path", "http", "blob", "rclone"]
    address: str
    """A path, a URL without its query, `https://HOST/CONTAINER/PREFIX`, or `REMOTE:PATH`."""
    uri: str
    """What people and later tasks call it, such as `pvc://claim/data`."""
    query_env: str | None = None
    """The variable that holds the URL's query, which may be a signature."""

    def __truediv__(self, name: str) -> Location:
        """Go down by a name of our own, which needs no quoting."""
        return replace(
            self, address=f"{self.address.rstrip('/')}/{name}", uri=f"{self.uri.rstrip('/')}/{name}"
        )


class Staged(NamedTuple):
    """A destination that this run's own stages filled. Its paths start at the input."""

    uri: str
    folder: str
    manifest: str
    """Empty if the URLs do not tell, as for a mounted bucket. Then the history's id may."""
    revision: tuple[str, int]
    """Of the manifest's history, when the first of those stages ended."""
    fingerprint: str
    """Of the destination when they ended. Empty if they differ on it."""


@dataclass(frozen=True)
class InputTerms:
    selection: Selection = field(default_factory=Selection)
    is_optional: bool = False
    streams_from: str | None = None
    """What the command gets in place of a copy."""
    staged: Sequence[Staged] = ()

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> InputTerms:
        patterns = {n: [Pattern(*each) for each in of] for n, of in fields["selection"].items()}
        staged = [Staged(*each) for each in fields["staged"]]
        return cls(**{**fields, "selection": Selection(**patterns), "staged": staged})


@dataclass(frozen=True)
class Project:
    """A `pyproject.toml`, `uv.lock` or `pylock.toml`, which uv reads."""

    file: str
    """From the top of `requirement_files`, or else of the code."""
    extras: list[str]
    requires_python: str
    pythons: list[int]
    """The minor versions of Python 3 that it allows."""
    installs_itself: bool
    has_libraries: bool
    """Whether it takes packages from the job's own files."""


@dataclass(frozen=True)
class Plan:
    job: str
    generation: str
    """The same for every job that retries the same work; a clear makes a new one."""
    digest: str
    command: list[str]
    """With the flags of `hyperparameters`, and with our variables not yet expanded."""
    settings: str = ""
    """With `cache`, a digest of all that can change the model, for the report to repeat."""
    env: dict[str, str] = field(default_factory=dict)
    """Set by the launcher, so that no service gets to expand or refuse a user's text."""
    secrets: dict[str, str] = field(default_factory=dict)
    """A variable's name to `env` if it is already set, or to `gsm:RESOURCE_NAME`."""
    private_env: list[str] = field(default_factory=list)
    """Variables with credentials for the launcher alone, which the command must not inherit."""

    code: Location | None = None
    code_is_bundle: bool = False
    """Whether `code` is a zip file that the worker packed, to be unpacked."""
    function: dict[str, Any] | None = None
    """For `@task.train`: its `name`, `file`, `line`, `source` and `inputs`."""
    requirements: list[str] = field(default_factory=list)
    """The lines of a pip requirements file."""
    requirement_files: Location | str | None = None
    """A zip file, or its base64, at whose top those lines are read. By default, `code`'s top."""
    installer: Installer = "pip"
    project: Project | None = None
    """`requirements` is then only its name."""
    setup: list[str] = field(default_factory=list)
    inputs: dict[str, Location] = field(default_factory=dict)
    """A `path` is used in place, and anything else is copied."""
    input_terms: dict[str, InputTerms] = field(default_factory=dict)
    """For the inputs that have any. One with no location is absent, or is out of our reach."""
    input_copies: dict[str, list[str]] = field(default_factory=dict)
    """By input, a hash of every target's place for it, and what tells this one's apart."""
    run: str = ""
    """The DAG run, as its stages name it in a destination's history."""

    records: Location | None = None
    """The task's own folder, with the log, the count of starts and `result.json`."""
    successes: Location | None = None
    order: str = ""
    """The index that gets an entry after a success, and this run's place in it."""
    output: Location | None = None
    checkpoints: Location | None = None
    checkpoints_are_users: bool = False
    """Whether the user named it, so that it is then always resumed and never emptied."""
    output_dir: str | None = None
    """Where the command writes its output, from its working directory. By default, our folder."""
    checkpoint_dir: str | None = None
    checkpoint_marker: str | None = None
    """A pattern for the file that the command writes last in each checkpoint."""
    resume_mode: ResumeMode = "auto"
    doubts_mounts: bool = False
    """Whether a `path` that the job writes to may turn out to be on the node's own disk."""
    metric_patterns: dict[str, str] = field(default_factory=dict)
    rung_metric: str = ""
    rungs: list[int] = field(default_factory=list)
    """For `early_stop`: a metric, and the counts of its reports at which trials are compared."""
    activity_interval: float = 30.0
    """Seconds between two writes of `activity.json`, and so between Airflow's reads."""

    nodes: int = 1
    gpus: int = 0
    nvidia_gpus: int = 0
    """How many of NVIDIA's GPUs this node is paid for, so that it warns if they do not work."""
    needs_gpus: bool = False
    """Whether it then fails instead."""
    gpu_locks: str | None = None
    """On a node that jobs share, the folder in which they settle who has which GPU."""
    rank_env: str = "MLTRAIN_NODE_RANK"
    master_env: str = "MLTRAIN_MASTER_ADDR"
    """The variables in which the service gives this node's rank, and the address of rank 0."""
    is_master_env: str | None = None
    """In place of `rank_env`, for a service that says only whether this is rank 0."""
    cluster_spec_env: str | None = None
    """In place of all three, a variable in the format of TensorFlow's `TF_CONFIG`."""
    master_port: int = 29500
    launcher_port: int = 29499
    """Where the launchers of the other ranks find that of rank 0."""
    meeting_key: str = ""
    """What the launchers of this job know, and whoever only reaches their port does not."""
    meeting_timeout: float = 3600.0
    """Seconds to wait for the other ranks, which count as running only with `start_folder`."""
    instance_env: str | None = None
    """A variable that tells apart two jobs of one name, where a service lets those exist."""

    max_runtime: float = 86400.0
    """Seconds that this job may run, over all its starts."""
    start_folder: str | None = None
    """A folder that the service makes as its own limit begins to run, before it pulls the image.
    `max_runtime` then counts from there, so that the service leaves the time to stop."""
    deadline: float | None = None
    """The Unix time at which to stop in any case."""
    limit_reason: Literal["deadline", "budget"] = "deadline"
    """What to call it when `max_runtime` runs out."""
    deadline_reason: Literal["deadline", "budget"] = "deadline"
    """What to call it when `deadline` passes."""
    deadline_advice: str | None = None
    """What to do then, where a longer limit would not help."""
    ends_by: float | None = None
    """Like `deadline`. After it Airflow starts another job, even if it cannot see this one end."""
    has_gate: bool = False
    """Whether Airflow may close the job's gate in `records`, and start another job elsewhere."""
    stall_timeout: float | None = None
    """Seconds with no sign of progress after which the command is stopped."""
    keep_on_failure: float = 0.0
    """Seconds for which to hold the node after the command has failed."""
    submission: str = ""
    """With `keep_on_failure`, what tells this job from a forgotten one that had its name."""
    grace_period: float = 30.0
    earlier_attempts: int = 0
    """How often earlier jobs of this generation started, as far as the worker knows."""
    max_preemptions: int = 10
    """How often the service may start this job again."""

    work_dir: str | None = None
    """A folder that the launcher may fill, the same for all jobs of the task. Checkpoints often
    hold absolute paths. By default, a temporary one."""
    other_work_dirs: str | None = None
    """A pattern for the `work_dir` of the node's other tasks, where nothing else removes those."""
    shared_dir: str | None = None
    """A folder that the jobs of one node share, so that an input is copied once for each node."""
    report_file: str | None = None
    """Where to leave a short copy of the report, such as a pod's termination message."""
    python: str | None = None
    """What `python` means for the command. By default, what it means on the PATH."""
    rclone: str = "rclone"
    secret_manager: str = ""
    google_token_url: str = ""
    """For `gsm:` secrets: the service's address, and where the node gets a token for it."""

    @property
    def task(self) -> str:
        """The same for all jobs of one task in one run."""
        return self.job.rpartition("-")[0] or self.job

    def to_json(self) -> str:
        fields = {"version": PLAN_VERSION, **asdict(self)}
        if self.installer == "pip":
            del fields["installer"]
        if not self.function:
            del fields["function"]
        if not self.project:
            del fields["project"]
        return json.dumps(fields, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> Plan:
        fields = json.loads(text)
        version = fields.pop("version", None)
        if version != PLAN_VERSION:
            raise ValueError(f"This launcher reads plans of version {PLAN_VERSION}, not {version}.")
        fields.pop("resume_earlier", None)  # The first release always set it.
        fields.update(_FIRST_RELEASE.get(fields.pop("cluster", ""), {}))
        for name in ("code", "records", "successes", "output", "checkpoints"):
            fields[name] = fields.get(name) and Location(**fields[name])
        if isinstance(files := fields.get("requirement_files"), dict):
            fields["requirement_files"] = Location(**files)
        fields["project"] = fields.get("project") and Project(**fields["project"])
        terms = fields.get("input_terms", {})
        fields["input_terms"] = {name: InputTerms.from_json(each) for name, each in terms.items()}
        fields["inputs"] = {name: Location(**each) for name, each in fields["inputs"].items()}
        return cls(**fields)
