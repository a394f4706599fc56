"""Runs one operator in this process, through the tries and clears that Airflow would give it.

It is for tests that need many task runs. `tests/end_to_end` holds the same promises on a real
scheduler.
"""

import asyncio
import copy
import json
import uuid
from collections import defaultdict
from datetime import UTC, datetime
from types import SimpleNamespace

from airflow_mltrain.model import clock
from airflow_mltrain.operators.failing import exceptions


class TaskInstance:
    """Each `run` is a new try: a retry, unless `clear` came before it."""

    def __init__(self, run_id=None, map_index=-1, dag_id="tests", params=None, day=None, peers=()):
        """`peers` are other instances of its run, whose XComs it can read."""
        self.dag_id = dag_id
        self.run_id = run_id or f"manual__{uuid.uuid4()}"
        self.map_index = map_index
        self.params = params or {}
        self.dag_run = SimpleNamespace(start_date=_now(), run_after=_now(), clear_number=0)
        self.dag_run.logical_date = day and datetime(2025, 1, day, tzinfo=UTC)
        self.peers = list(peers)
        self.state = None
        self.try_number = 0
        self.deferrals = []
        """The serialized trigger of each deferral, as the database would hold it."""
        self.xcoms = {}
        self.outlet_events = defaultdict(lambda: SimpleNamespace(extra={}))
        self._cleared_at = 0

    def clear(self):
        self._cleared_at, self.state = self.try_number, None

    def xcom_pull(self, task_ids, key):
        return [each.xcoms.get(key) for each in self._instances_of(task_ids)]

    def get_task_states(self, dag_id, task_ids, run_ids):
        found = self._instances_of(task_ids)
        return {self.run_id: {f"{each.task_id}_{each.map_index}": each.state for each in found}}

    def _instances_of(self, task_ids):
        return [each for each in (self, *self.peers) if getattr(each, "task_id", None) in task_ids]

    def xcom_push(self, key, value):
        self.xcoms[key] = json.loads(json.dumps(value, allow_nan=False))
        assert self.xcoms[key] == value, "Airflow would store this as encoded objects."

    def context(self, operator):
        """Begin a try. `context["task"]` is a rendered copy of the operator."""
        self.try_number, self.state = self.try_number + 1, "running"
        self.max_tries = self._cleared_at + (operator.retries or 0)
        self.task_id, self.start_date, self.xcoms = operator.task_id, _now(), {}
        return self._render(operator)

    def run(self, operator):
        """Give the return value. A trigger is rebuilt from JSON, and run until it fires."""
        context = self.context(operator)
        call, arguments = context["task"].execute, {}
        while True:
            try:
                self.xcom_push("return_value", call(context, **arguments))
                return self.xcoms["return_value"]
            except exceptions.TaskDeferred as deferral:
                event = asyncio.run(_first_event(self.rebuild(deferral.trigger)))
                context = self._render(operator)
                call, arguments = getattr(context["task"], deferral.method_name), {"event": event}

    def rebuild(self, trigger):
        self.deferrals.append(json.dumps(trigger.serialize()[1]))
        return type(trigger)(**json.loads(self.deferrals[-1]))

    def _render(self, operator):
        context = {
            "ti": self,
            "task": copy.copy(operator),
            "dag_run": self.dag_run,
            "run_id": self.run_id,
            "params": self.params,
            "outlet_events": self.outlet_events,
        }
        context["task"].render_template_fields(context)
        return context


def run(operator):
    """Run the first try of a task in a DAG run of its own."""
    return TaskInstance().run(operator)


def is_final(error):
    """Whether Airflow would fail the task without a retry."""
    return isinstance(error, exceptions.AirflowFailException)


def _now():
    return datetime.fromtimestamp(clock.now(), UTC)


async def _first_event(trigger):
    async for event in trigger.run():
        return json.loads(json.dumps(event.payload))
    raise AssertionError("The trigger ended without an event.")
