"""Runs a task in this process, through its deferrals and reschedules, with XComs in memory."""

import asyncio
import contextvars
import json
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import partial
from types import SimpleNamespace
from typing import Any, NoReturn

from airflow.sdk.bases.operator import ExecutorSafeguard
from airflow.sdk.execution_time.context import (
    ConnectionAccessor,
    OutletEventAccessors,
    VariableAccessor,
)

from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import Refused
from airflow_mltrain.operators.failing import exceptions
from airflow_mltrain.triggers import WaitTrigger

from . import context as contexts
from .resolving import RETURN_VALUE, Resolver


class TaskInstance:
    """What an operator knows as `context["ti"]`. Each `run` is another try."""

    def __init__(
        self, dag_run: SimpleNamespace, map_index: int, outputs: Mapping[str, Any]
    ) -> None:
        """`outputs` has, by task, the return values of the tasks before this one."""
        self.dag_run, self.dag_id, self.run_id = dag_run, dag_run.dag_id, dag_run.run_id
        self.map_index = map_index
        self.try_number = self.cleared_at = 0
        self.xcoms: dict[str, Any] = {}
        self.outlet_events = OutletEventAccessors()
        self.changes: Mapping[str, Any] = {}
        self._outputs = outputs

    def context(self, task: Any) -> Any:
        """Begin a try. `context["task"]` is a rendered copy of the task."""
        self.try_number += 1
        self.max_tries = self.cleared_at + (task.retries or 0)
        self.task_id, self.start_date, self.xcoms = task.task_id, contexts.now(), {}
        return self.rendered(task)

    def rendered(self, task: Any) -> Any:
        """Give the context afresh, as Airflow does whenever the task comes back to a worker."""
        context = contexts.build(task, self, self.dag_run, _refuse) | {
            **dict.fromkeys(contexts.OF_EARLIER_RUNS),
            "outlet_events": self.outlet_events,
            "conn": ConnectionAccessor(),
            "var": {
                "value": VariableAccessor(deserialize_json=False),
                "json": VariableAccessor(deserialize_json=True),
            },
        }
        context["task"] = Resolver(task, context, _refuse, self.changes).operator()
        context["task"].render_template_fields(context)
        return context

    def run(self, task: Any) -> Any:
        context = self.context(task)
        step = context["task"].execute
        while True:
            operator = context["task"]
            try:
                try:
                    self.xcom_push(RETURN_VALUE, _on_a_worker(step, context))
                    return self.xcoms[RETURN_VALUE]
                except exceptions.TaskDeferred as deferral:
                    resumes = deferral.method_name
                    event = asyncio.run(_first_event(self.rebuild(deferral.trigger)))
                    context = self.rendered(task)
                    step = partial(getattr(context["task"], resumes), event=event)
                except exceptions.AirflowRescheduleException as reschedule:
                    clock.sleep(max(0.0, reschedule.reschedule_date.timestamp() - clock.now()))
                    context = self.rendered(task)
                    step = context["task"].execute
            except KeyboardInterrupt:
                operator.on_kill()
                raise

    def rebuild(self, trigger: Any) -> Any:
        """Give the trigger as a triggerer would read it from the database."""
        rebuilt = type(trigger)(**_as_stored(trigger.serialize()[1]))
        if isinstance(rebuilt, WaitTrigger):
            rebuilt.earliest_event = 0.0  # There is no scheduler to wait for.
        return rebuilt

    def xcom_push(self, key: str, value: object) -> None:
        self.xcoms[key] = _as_stored(value)

    def xcom_pull(self, task_ids: Any = None, *_: Any, key: str = RETURN_VALUE, **__: Any) -> Any:
        if isinstance(task_ids, list | tuple | set):
            return [self.xcom_pull(task_id, key=key) for task_id in task_ids]
        if task_ids in (None, self.task_id):
            return self.xcoms.get(key)
        if key.startswith("mltrain_"):  # Our own notes, which a task does without.
            return None
        if task_ids not in self._outputs:
            _refuse(f"output of {task_ids}")
        output = self._outputs[task_ids]
        if key == RETURN_VALUE:
            return output
        if not (isinstance(output, Mapping) and key in output):
            _refuse(f"output of {task_ids}.{key}")
        return output[key]

    def get_task_states(self, **_: Any) -> dict[str, dict[str, str | None]]:
        """No other task of its run has a state."""
        return {}

    def get_first_reschedule_date(self, context: object) -> datetime:
        return self.start_date


def _refuse(label: str) -> NoReturn:
    raise Refused(
        f"The task needs <{label}>, which only a DAG run has.",
        "Give a Param in conf={NAME: ...}, and what a task returns in outputs={TASK_ID: ...}.",
    )


def _on_a_worker(step: Callable[[Any], Any], context: Any) -> Any:
    operator = context["task"]
    variables = contextvars.copy_context()
    # Without this, Airflow warns that `execute` was called outside its task runner.
    variables.run(ExecutorSafeguard.tracker.set, operator)
    if operator._pre_execute_hook:
        operator._pre_execute_hook(context)
    operator.pre_execute(context)
    result = variables.run(step, context)
    if operator._post_execute_hook:
        operator._post_execute_hook(context, result)
    operator.post_execute(context, result)
    return result


def _as_stored(value: object) -> Any:
    return json.loads(json.dumps(value, allow_nan=False))


async def _first_event(trigger: Any) -> Any:
    return _as_stored((await anext(trigger.run())).payload)
