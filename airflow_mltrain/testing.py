"""Run or render one task in a test, with no database and no scheduler."""

import os
import uuid
from collections.abc import Mapping
from datetime import datetime
from typing import Any
from unittest import mock

from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.offline import context
from airflow_mltrain.offline.dry_run import DryRun
from airflow_mltrain.offline.instance import TaskInstance
from airflow_mltrain.offline.resolving import index_of, is_ours
from airflow_mltrain.offline.unknowns import Unknowns

__all__ = ["render", "run"]


def run(
    operator: Any,
    *,
    conf: Mapping[str, Any] | None = None,
    outputs: Mapping[str, Any] | None = None,
    variables: Mapping[str, str] | None = None,
    logical_date: datetime | None = None,
    map_index: int = 0,
    **changes: Any,
) -> Any:
    """Run the task's first try, in a DAG run of its own, and give what it returns.

    It raises what the task raises, such as `TrainingFailed`. The job is real: on a cloud's
    connection it costs money. Connections come from `AIRFLOW_CONN_*` or a secrets backend.

    :param operator: One of this package's operators, alone or from a DAG. It may be mapped.
    :param conf: Values for the DAG's Params, as in a trigger's form.
    :param outputs: By task id, what the tasks before this one returned.
    :param variables: Airflow Variables, by key.
    :param logical_date: What `ds` and its like show. Today by default.
    :param map_index: Which instance of a mapped task.
    :param changes: Arguments to use in place of the task's own, like `conn_id="local"`.
    """
    _check(operator := _task_of(operator), outputs or {}, changes)
    run_id, date = f"test__{uuid.uuid4()}", logical_date or context.today()
    dag_run = context.dag_run(operator.dag_id, run_id, date, conf or {})
    instance = TaskInstance(dag_run, index_of(operator, map_index), outputs or {})
    instance.changes = changes
    as_environment = {f"AIRFLOW_VAR_{key.upper()}": each for key, each in (variables or {}).items()}
    with mock.patch.dict(os.environ, as_environment):
        return instance.run(operator)


def render(
    operator: Any,
    *,
    conf: Mapping[str, Any] | None = None,
    outputs: Mapping[str, Any] | None = None,
    variables: Mapping[str, str] | None = None,
    logical_date: datetime | None = None,
    map_index: int = 0,
    **changes: Any,
) -> dict[str, Any]:
    """Give the requests that the task would send, as `mltrain render` prints them.

    It takes the arguments of `run`, and uses no connection and no network. A value that is not
    given, and that only a DAG run has, shows as a label like `<variable:bucket>`.
    """
    _check(operator := _task_of(operator), outputs or {}, changes)
    unknowns, date = Unknowns(variables or {}), logical_date or context.today()
    with unknowns.in_place_of_airflows():
        dry_run = DryRun(unknowns, conf or {}, outputs or {}, map_index, date)
        return dry_run.requests(operator, **changes)


def _task_of(given: Any) -> Any:
    """Calling a decorated function gives its task's output."""
    return getattr(given, "operator", given)


def _check(task: Any, outputs: Mapping[str, Any], changes: Mapping[str, Any]) -> None:
    if not is_ours(task):
        fix = "Pass one of its operators, or dag.get_task(TASK_ID)."
        raise BadArgument("operator", task, "is not a task of airflow-mltrain.", fix)
    for name in changes.keys() - task.operator_class.ARGUMENTS.keys():
        fault = f"is not one of the own arguments of {task.task_type}."
        raise BadArgument(name, changes[name], fault, "Check its spelling.")
    dag = task.get_dag()
    for task_id in outputs.keys() - dag.task_dict.keys() if dag else ():
        fix = f"It has: {', '.join(dag.task_dict)}."
        raise BadArgument("outputs", task_id, f"is not a task of the DAG {dag.dag_id!r}.", fix)
