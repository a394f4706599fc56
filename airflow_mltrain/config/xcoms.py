"""Our own small XComs, which go straight to Airflow's table, past any custom backend.

The API server reads the page and the links from that table, and a backend for object storage would
write a new file at every poll.
"""

import sys
from typing import Any


def push(task: Any, key: str, value: object) -> None:
    if table := _table():
        index = -1 if task.map_index is None else task.map_index
        table.set(key, value, **_names(task), map_index=index)
    else:
        task.xcom_push(key, value)


def pull(task: Any, key: str) -> Any:
    if table := _table():
        return table.get_one(key=key, **_names(task), map_index=task.map_index)
    return None


def of_all_indexes(task: Any, key: str) -> list[Any]:
    if table := _table():
        found = table.get_all(key=key, **_names(task)) or []
        # Text is a custom backend's reference to what an earlier release gave it.
        if not any(isinstance(each, str) for each in found):
            return found
    return list(task.xcom_pull(task_ids=[task.task_id], key=key))


def storable(value: object) -> Any:
    """Leave out what XCom would take for an encoded object, or PostgreSQL would refuse."""
    if isinstance(value, dict):
        kept = {name: each for name, each in value.items() if not name.startswith("__")}
        return {storable(name): storable(each) for name, each in kept.items()}
    if isinstance(value, list):
        return [storable(each) for each in value]
    if isinstance(value, str):
        return value.replace("\0", "").encode(errors="replace").decode()
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return str(value)
    return value


def _table() -> Any:
    """None where no Airflow runs the task, as in a test."""
    from airflow.sdk.bases.xcom import BaseXCom

    runner = sys.modules.get("airflow.sdk.execution_time.task_runner")
    return BaseXCom if getattr(runner, "SUPERVISOR_COMMS", None) else None


def _names(task: Any) -> dict[str, str]:
    return {"dag_id": task.dag_id, "task_id": task.task_id, "run_id": task.run_id}
