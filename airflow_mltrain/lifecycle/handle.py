"""All that is needed to wait for a job and give its result, without the task that made it."""

import re
from functools import cached_property
from typing import Any, Self

from msgspec import UNSET, Struct, UnsetType, field

from airflow_mltrain import backends
from airflow_mltrain.backends.base import JobBackend
from airflow_mltrain.config import connections
from airflow_mltrain.model.formats import Handle, Json
from airflow_mltrain.model.hyperparameters import Values
from airflow_mltrain.model.launch import Launch, output_of
from airflow_mltrain.model.money import Price
from airflow_mltrain.model.naming import JobIdentity
from airflow_mltrain.model.spec import Lease, TargetName
from airflow_mltrain.model.status import JobRef, Scope


class StoredJob(Struct, frozen=True):
    """A `JobRef`, with its identity as the labels that the service holds."""

    scope: Scope
    id: str
    labels: dict[str, str] = field(name="identity")
    expires: float | None = None
    url: str | None = None
    notes: Json = {}

    @classmethod
    def of(cls, job: JobRef) -> Self:
        return cls(job.scope, job.id, job.identity.to_labels(), job.expires, job.url, job.notes)


class JobHandle(Handle, frozen=True, kw_only=True, dict=True, tag="job"):
    """As JSON, it is what a training operator returns with `wait=False`."""

    FIX = "Pass the output of a training task that has wait=False."

    backend: str
    conn_id: str
    stored_job: StoredJob = field(name="job")
    task_id: str
    map_index: int = -1
    map_key: str | UnsetType = UNSET
    target: TargetName | UnsetType = UNSET
    env: dict[str, str] = {}
    hyperparameters: Json | UnsetType = UNSET
    """Left out if there are none, since the first release refuses a field that it lacks."""
    labels: dict[str, str] = {}
    nodes: int = 1
    price: Price | None = None
    output_uri: str | None = None
    needs_report: bool = True
    max_queue_time: float = 3600
    limits_its_turn: bool | UnsetType = UNSET
    is_on_lease: bool | UnsetType = UNSET
    grace_period: float = 30
    budget_seconds: float | None = None
    """How long the job may run, if it is `max_cost` that decides."""
    bare_secrets: dict[str, str] = {}
    """References to the secrets of a job that has no launcher to hide their values."""

    def __post_init__(self) -> None:
        JobIdentity.from_labels(self.stored_job.labels)

    @cached_property
    def job(self) -> JobRef:
        job, identity = self.stored_job, JobIdentity.from_labels(self.stored_job.labels)
        return JobRef(job.scope, job.id, identity, job.expires, job.url, job.notes)

    @classmethod
    def of(cls, launch: Launch, job: JobRef) -> Self:
        spec = launch.spec
        bare = {} if spec.launcher else spec.secrets
        output = output_of(spec, job.identity.generation)
        return cls(
            backend=spec.backend,
            conn_id=spec.conn_id,
            stored_job=StoredJob.of(job),
            task_id=spec.task.task_id,
            map_index=spec.task.map_index,
            map_key=spec.map_key or UNSET,
            target=spec.target or UNSET,
            env=connections.without_masked(dict(spec.env)),
            hyperparameters=starred_hyperparameters(spec.hyperparameters) or UNSET,
            labels=dict(spec.labels),
            nodes=spec.nodes,
            price=spec.price,
            output_uri=str(output) if output else None,
            needs_report=spec.launcher and spec.storage is not None,
            max_queue_time=spec.max_queue_time,
            limits_its_turn=spec.limits_its_turn or UNSET,
            is_on_lease=isinstance(spec.placement, Lease) or UNSET,
            grace_period=spec.grace_period,
            budget_seconds=launch.run_limit if launch.is_limited_by_budget else None,
            bare_secrets={name: str(secret) for name, secret in bare.items()},
        )

    def open_backend(self) -> JobBackend:
        """Ask for it in each step, since an expired token makes a new one."""
        return backends.for_jobs(self.backend, self.conn_id)


def starred_hyperparameters(values: Values) -> Json:
    """Star what Airflow would: the secrets that it knows, and text under a name like `api_key`."""

    def starred(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [starred(name, each) for each in value]
        if isinstance(value, dict):  # A function's argument.
            return {key: starred(f"{name}.{key}", each) for key, each in value.items()}
        if isinstance(value, str):
            # To Airflow, `tokenizer` holds a token and `api-key` no key.
            name = re.sub("token(?=[a-z])", "", str(name).lower()).replace("-", "_")
            return connections.without_masked({name: value})[name]
        return value if connections.without_masked(str(value)) == str(value) else "***"

    return {name: starred(name, value) for name, value in values.items()}
