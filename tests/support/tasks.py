"""The task instance of `airflow_mltrain.testing`, with the retries and clears of a real Airflow.

It is for tests that need many task runs. `tests/end_to_end` holds the same promises on a real
scheduler.
"""

import json
import uuid
from datetime import UTC, datetime

from airflow_mltrain.offline import context, instance
from airflow_mltrain.operators.failing import exceptions


class TaskInstance(instance.TaskInstance):
    """Each `run` is a new try: a retry, unless `clear` came before it."""

    def __init__(self, run_id=None, map_index=-1, dag_id="tests", params=None, day=None, peers=()):
        """`peers` are other instances of its run, whose XComs it can read."""
        run_id = run_id or f"manual__{uuid.uuid4()}"
        date = day and datetime(2025, 1, day, tzinfo=UTC)
        super().__init__(context.dag_run(dag_id, run_id, date, params or {}), map_index, {})
        self.peers = list(peers)
        self.state = None
        self.deferrals = []
        """The serialized trigger of each deferral, as the database would hold it."""

    def clear(self):
        self.cleared_at, self.state = self.try_number, None

    def context(self, task):
        self.state = "running"
        return super().context(task)

    def rebuild(self, trigger):
        self.deferrals.append(json.dumps(trigger.serialize()[1]))
        return super().rebuild(trigger)

    def xcom_push(self, key, value):
        super().xcom_push(key, value)
        assert self.xcoms[key] == value, "Airflow would store this as encoded objects."

    def xcom_pull(self, task_ids, key):
        return [each.xcoms.get(key) for each in self._instances_of(task_ids)]

    def get_task_states(self, dag_id, task_ids, run_ids):
        found = self._instances_of(task_ids)
        return {self.run_id: {f"{each.task_id}_{each.map_index}": each.state for each in found}}

    def _instances_of(self, task_ids):
        return [each for each in (self, *self.peers) if getattr(each, "task_id", None) in task_ids]


def trials(count):
    """The instances of one mapped task, in one run."""
    first = TaskInstance(map_index=0)
    found = [first, *(TaskInstance(first.run_id, index) for index in range(1, count))]
    for each in found:
        each.dag_run, each.peers = first.dag_run, [it for it in found if it is not each]
    return found


def is_final(error):
    """Whether Airflow would fail the task without a retry."""
    return isinstance(error, exceptions.AirflowFailException)
