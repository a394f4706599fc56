"""What Airflow's database says of a run and of its tasks."""

from datetime import datetime
from typing import NamedTuple

ENDED = ("success", "failed", "skipped", "upstream_failed", "removed")
ABOUT_TO_START = (None, "scheduled", "queued", "restarting")

TaskKey = tuple[str, int]
"""A task's id and its map index."""


class Run(NamedTuple):
    id: int
    dag_id: str
    run_id: str
    dag_name: str
    state: str
    logical_date: datetime | None
    run_after: datetime
    started: datetime | None
    ended: datetime | None


class Task(NamedTuple):
    task_id: str
    map_index: int = -1
    state: str | None = None
    ended: float | None = None
    is_resuming: bool = False
    """Whether it comes back from a trigger, rather than starts a new try."""
    progress: object = None
    """A `Progress`, or whatever else its XCom holds."""
    is_brief: bool = False
    """Whether `progress` may lack what is long."""
    name: str | None = None
    returned: object = None
    """Read only where the task succeeded and `progress` does not say so."""

    @property
    def key(self) -> TaskKey:
        return self.task_id, self.map_index
