"""What the Training page is told about a job."""

import logging
from collections.abc import Callable
from typing import Any, Literal

from msgspec import field

from airflow_mltrain.model import clock
from airflow_mltrain.model.formats import Handle, Json

from .curves import Curves, Finite
from .handle import JobHandle

log = logging.getLogger(__name__)

PROGRESS_KEY = "mltrain_progress"


class Progress(Handle, frozen=True, kw_only=True, tag="progress"):
    """The XCom `mltrain_progress`. Anyone who may edit an XCom can put anything there."""

    job: str
    key: str
    backend: str
    task_id: str
    map_index: int
    state: Literal["submitted", "queued", "running", "stopping", "succeeded", "failed"]
    updated: Finite
    nodes: int
    attempts: int
    node_seconds: Finite
    map_key: str | None = None
    cost: Finite | None = None
    price_per_hour: Finite | None = None
    running_since: Finite | None = None
    reason: str | None = None
    detail: str = ""
    advice: str | None = None
    url: str | None = None
    output_uri: str | None = None
    env: dict[str, str] = {}
    hyperparameters: Json = {}
    labels: dict[str, str] = {}
    metrics: Json = {}
    curves: Curves = field(default_factory=Curves)

    @property
    def is_final(self) -> bool:
        return self.state in ("succeeded", "failed")


def describe(handle: JobHandle, **latest: Any) -> Json:
    """`latest` holds the state, and the other fields that a look at the job has changed."""
    identity, price = handle.job.identity, handle.price
    earlier = identity.history.billed_seconds * handle.nodes
    at_submit: Json = {
        "output_uri": handle.output_uri,
        "attempts": identity.history.attempts + 1,
        "node_seconds": earlier,
        "cost": price.cost(earlier) if price else None,
        "updated": clock.now(),
    }
    return Progress(
        job=identity.name,
        key=identity.key,
        backend=handle.backend,
        task_id=handle.task_id,
        map_index=handle.map_index,
        map_key=handle.map_key or None,
        url=handle.job.url,
        env=handle.env,
        hyperparameters=handle.hyperparameters or {},
        labels=handle.labels,
        nodes=handle.nodes,
        price_per_hour=price.estimate if price else None,
        **at_submit | latest,
    ).to_json()


def publish(progress: Json | None, push: Callable[[str, Json], object]) -> None:
    """Tell the UI. No training should fail because that did."""
    try:
        if progress is not None:
            push(PROGRESS_KEY, progress)
    except Exception:
        log.warning("The Training page could not be updated.", exc_info=True)
