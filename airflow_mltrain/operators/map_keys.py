"""The name of a mapped task's item, which stays the same when its index does not."""

from typing import Any

from airflow.sdk import Context

from airflow_mltrain.config import xcoms
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.spec import JobSpec

from . import arguments
from .base import task_states

CLAIM_KEY = "mltrain_map_key"

_LONGEST = 200
_PATIENCE = 10.0
# Airflow removes a cleared task's XComs only when that starts again.
NOT_STARTED = (None, "removed", "scheduled", "queued")


def parse(name: str, value: object) -> str:
    """Native rendering turns the key `"7"` into a number."""
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise BadArgument(name, value, "is not text or a whole number.", "Write it like 'berlin'.")
    key = arguments.text(name, str(value)).strip()
    if key in (".", "..") or "/" in key or not key.isprintable() or len(key.encode()) > _LONGEST:
        fix = f"Use up to {_LONGEST} bytes, with no '/' and no line break."
        raise BadArgument(name, value, "cannot be the name of a folder.", fix)
    return key


def claim_for(spec: JobSpec, context: Context) -> None:
    if spec.map_key and spec.task.map_index >= 0:
        claim(spec.map_key, context)


def claim(key: str, context: Context) -> None:
    """Refuse a key that another item has. Of two that start together, the lower index keeps it."""
    task: Any = context["ti"]
    xcoms.push(task, CLAIM_KEY, {"version": 1, "key": key, "map_index": task.map_index})
    give_up = clock.now() + _PATIENCE
    while rivals := _rivals(key, task):
        if min(rivals) < task.map_index or clock.now() > give_up:
            xcoms.push(task, CLAIM_KEY, {"version": 1, "key": None, "map_index": task.map_index})
            fault = f"is also the key of item {min(rivals)}, and the two would share one model."
            raise BadArgument("map_key", key, fault, "Give each item a key of its own.")
        clock.sleep(0.5)


def _rivals(key: str, task: Any) -> list[int]:
    claims = xcoms.of_all_indexes(task, CLAIM_KEY)
    indexes = {each["map_index"] for each in claims if each and each["key"] == key}
    if not (indexes := indexes - {task.map_index}):
        return []
    states = task_states(task, [task.task_id])
    return [at for at in indexes if states.get(f"{task.task_id}_{at}") not in NOT_STARTED]
