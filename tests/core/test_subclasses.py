"""A subclass keeps its own names, whatever our operators and `JobSpec` have gained since."""

import json

import pytest

from airflow_mltrain import K8sTrainingJob, SubmitBatchTask, VertexTrainingJob, backends
from airflow_mltrain.lifecycle.waiting import Poller
from airflow_mltrain.model.waits import Done, Wait
from airflow_mltrain.operators import arguments
from airflow_mltrain.triggers import WaitTrigger
from tests.support.tasks import TaskInstance

JOB = {"task_id": "train", "conn_id": "local", "command": ["python", "train.py"]}


@pytest.mark.parametrize("base", [K8sTrainingJob, SubmitBatchTask, VertexTrainingJob])
@pytest.mark.parametrize(
    "name",
    [
        *("adapted", "own_pool", "route", "map_index"),
        *("target", "task_digest", "wanted_gpu", "wants_spot", "is_strict", "has_gate", "ends_by"),
    ],
)
def test_an_argument_of_its_own_reaches_its_adapt_and_changes_nothing_else(local_root, base, name):
    seen = []

    class Ours(base):
        ARGUMENTS = {name: arguments.text, **base.ARGUMENTS}  # noqa: RUF012

        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.keep({name: "churn"})

        def adapt(self, given):
            seen.append(given[name])
            return super().adapt(given)

    job = JOB | ({"compute": "gpus"} if base is SubmitBatchTask else {})
    context = TaskInstance("run").context(Ours(**job))

    assert context["task"].job_spec(context) == base(**job).job_spec(context)
    assert seen == ["churn"]


def test_an_adapt_may_pass_on_only_the_arguments_and_an_item_still_has_its_own_job_dir(tmp_path):
    class Ours(VertexTrainingJob):
        def adapt(self, given):
            return super().adapt({name: given[name] for name in given if name in self.ARGUMENTS})

    (tmp_path / "task.py").touch()
    operator = Ours(
        task_id="train", python_module="task", code=str(tmp_path), job_dir="gs://ml/job"
    )
    context = TaskInstance("run", map_index=3).context(operator)

    spec = context["task"].job_spec(context)

    assert spec.command[-2:] == ("--job-dir", "gs://ml/job/3")


class Frozen(Wait, frozen=True):
    KIND = "frozen"

    def step(self, interval):
        return Done("ready")


def test_a_backends_own_wait_may_be_frozen(monkeypatch):
    monkeypatch.setattr(backends, "wait", lambda kind: f"{__name__}:Frozen")
    trigger = WaitTrigger(json.dumps(Poller(Frozen(), 1).to_json()), False)

    assert trigger._poller().poll() == Done("ready")
