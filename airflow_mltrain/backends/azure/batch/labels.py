"""What we keep in Batch's own pools, jobs and tasks."""

from math import inf
from typing import Literal, TypeVar

from msgspec import UNSET, UnsetType

from airflow_mltrain.model.errors import Refused
from airflow_mltrain.model.formats import Format, Json, Unreadable

POOL_LABEL = "mltrain-pool"
LEASE_LABEL = "mltrain-lease"
NOTES_VARIABLE = "MLTRAIN_BATCH_NOTES"
TITLE_MARK = "mltrain "

_Label = TypeVar("_Label", bound=Format)


class UnreadableLabel(Refused):
    """It is damaged, or is a later release's."""

    def __init__(self, subject: str, why: str) -> None:
        self.why = why
        super().__init__(
            f"The {subject} cannot be read. {why} It is left as it is.",
            "What to do: If a later release of airflow-mltrain wrote it, install that release on "
            "every worker and triggerer. Otherwise delete it in Batch. Then clear the task.",
        )


def decode(subject: str, text: str, kind: type[_Label]) -> _Label:
    try:
        return kind.read(text)
    except Unreadable as error:
        raise UnreadableLabel(subject, f"{str(error)[0].upper()}{str(error)[1:]}.") from None


class PoolLabel(Format, frozen=True):
    """Marks a pool as ours."""

    is_named: bool
    settings: Json
    """The arguments that it was made with, less any secret."""
    mounts: dict[str, str]
    """From each path that a user names to where a task finds it."""
    logins: dict[str, str] | UnsetType = UNSET
    """For each field of a named pool that holds passwords, a hash of them. Unset if not known."""
    mount_logins: str | UnsetType = UNSET
    """A hash of the connections that gave the passwords of its mounts."""
    updated: float | UnsetType = UNSET
    """When `update` last changed its settings."""

    def to_metadata(self) -> Json:
        return {"name": POOL_LABEL, "value": self.to_text()}


class LeaseLabel(Format, frozen=True, kw_only=True):
    """Marks a job as a lease."""

    taken_by: Literal["provision", "tasks", "hold"]
    """`ProvisionPool`, tasks that were given only a pool's name, or `mltrain pools resize`."""
    expires: float
    floor: int = 0
    """The nodes to keep even if they are idle."""
    ends_by_budget: bool = False
    generation: str | None = None
    most_per_hour: float | None = None
    """What the full pool can cost."""
    per_hour: float | UnsetType = UNSET
    """What one node is expected to cost."""
    meter: float = 0.0
    """The pool's node seconds when the lease began."""
    storage: str | None = None
    storage_conn_id: str | None = None
    deployment: str | UnsetType = UNSET
    """A hash of its name."""

    def to_metadata(self) -> Json:
        return {"name": LEASE_LABEL, "value": self.to_text()}


class TaskTitle(Format, frozen=True):
    """A task has no metadata, and its variables hold secrets, so its labels go in its title."""

    labels: Json
    max_requeues: float
    stopping: float | None
    """How long its launcher may take to stop. None if it has no launcher."""


UNKNOWN_TITLE = TaskTitle({}, inf, 600.0)
"""For one that cannot be read. A cancel still lets the task save."""


class TaskNotes(Format, frozen=True, kw_only=True):
    """What a waiter needs to know of the spec."""

    records: str | None
    storage_conn_id: str | None
    output_uri: str | None
    launcher: bool
    nodes: int
    labels: dict[str, str]
