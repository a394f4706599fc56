"""What the Training page is told about a job."""

import logging
from typing import Any, Literal

from msgspec import Struct, field

from airflow_mltrain.config import xcoms
from airflow_mltrain.config.connections import without_masked
from airflow_mltrain.model import clock
from airflow_mltrain.model.formats import Amount, Count, Finite, Handle, Json
from airflow_mltrain.model.units import show_duration

from .curves import Curves
from .handle import JobHandle
from .timeline import JobEntry

log = logging.getLogger(__name__)

PROGRESS_KEY = "mltrain_progress"
BRIEF_KEY = "mltrain_progress_brief"
"""The same without what is long, so that the page can add up thousands of jobs."""
_LONG = ("curves", "hardware", "inputs", "env", "hyperparameters", "log_tail")
_TEXTS = ("detail", "advice", "log_tail")
"""These may quote a secret."""


class Saving(Struct, frozen=True):
    """The run whose result a cache hit gave, and what that one used."""

    run_id: str
    node_seconds: Amount
    cost: Amount | None

    def __str__(self) -> str:
        money = "" if self.cost is None else f", and about {self.cost:.2f}"
        return (
            f"Run {self.run_id} did the same work, so no job was started. That saved "
            f"{show_duration(self.node_seconds)} of node time{money}. To train all the same, "
            "clear the task."
        )


class Progress(Handle, frozen=True, kw_only=True, tag="progress"):
    """The XCom `mltrain_progress`. Anyone who may edit an XCom can put anything there."""

    job: str
    """Empty if the task failed before it had one, or needed none."""
    key: str
    backend: str
    task_id: str
    map_index: int
    state: Literal["submitted", "queued", "running", "stopping", "succeeded", "failed", "stopped"]
    updated: Amount
    nodes: Count
    attempts: int
    node_seconds: Amount
    """Of all the task's jobs, over retries and clears, less the time since `running_since`."""
    map_key: str | None = None
    cost: Amount | None = None
    price_per_hour: Amount | None = None
    running_since: Amount | None = None
    reason: str | None = None
    detail: str = ""
    advice: str | None = None
    log_tail: str = ""
    warnings: list[str] = []
    expires: Amount | None = None
    """The time by which the service will have ended the job."""
    url: str | None = None
    output_uri: str | None = None
    env: dict[str, str] = {}
    hyperparameters: Json = {}
    labels: dict[str, str] = {}
    metrics: Json = {}
    best_metrics: dict[str, Finite] = {}
    curves: Curves = field(default_factory=Curves)
    hardware: dict[str, dict[str, list[tuple[Amount, Finite, int]]]] = {}
    inputs: dict[str, dict[str, str | None]] = {}
    jobs: list[JobEntry] = []
    """For `timeline`. The last is `job`."""
    saving: Saving | None = None
    mlflow_url: str | None = None

    @property
    def is_final(self) -> bool:
        return self.state in ("succeeded", "failed", "stopped")

    def spent(self, until: float) -> tuple[float, float | None]:
        """Give the node time and the cost, with a job that runs counted up to `until`."""
        since = until if self.running_since is None else self.running_since
        running = max(0.0, until - since) * self.nodes
        cost = self.cost
        if cost is not None and self.price_per_hour:
            cost += self.price_per_hour * running / 3600
        return self.node_seconds + running, cost


def describe(handle: JobHandle, **latest: Any) -> Json:
    """`latest` holds the state, and the other fields that a look at the job has changed."""
    identity, price = handle.job.identity, handle.price
    at_submit: Json = {"output_uri": handle.output_uri, "updated": clock.now()}
    return Progress(
        job=identity.name,
        key=identity.key,
        backend=handle.backend,
        task_id=handle.task_id,
        map_index=handle.map_index,
        map_key=handle.map_key or None,
        expires=handle.job.expires,
        url=handle.job.url,
        env=handle.env,
        hyperparameters=handle.hyperparameters or {},
        labels=handle.labels,
        nodes=handle.nodes,
        price_per_hour=price.estimate if price else None,
        **at_submit | latest,
    ).to_json()


def brief_of(progress: Json) -> Json:
    short = {name: each for name, each in progress.items() if name not in _LONG}
    return {**short, "jobs": progress["jobs"][-1:]}


def without_texts(progress: Json) -> Json:
    return {name: each for name, each in progress.items() if name not in _TEXTS}


def starred(progress: Json) -> Json:
    return progress | {name: without_masked(progress[name]) for name in _TEXTS if name in progress}


class Publisher:
    """Tells the UI. No training should fail because that did."""

    def __init__(self, task: Any) -> None:
        self.unsent: Json | None = None
        self._task = task

    def send(self, progress: Json | None = None) -> None:
        """With nothing new, try again what could not be sent."""
        if (latest := progress or self.unsent) is None:
            return
        latest = starred(latest)
        try:
            xcoms.push(self._task, PROGRESS_KEY, latest)
            xcoms.push(self._task, BRIEF_KEY, brief_of(latest))
        except Exception:
            if self.unsent is None:
                log.warning("The Training page could not be updated.", exc_info=True)
            self.unsent = latest
        else:
            self.unsent = None
