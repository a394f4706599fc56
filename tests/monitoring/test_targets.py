"""What metrics, lineage, callbacks, the page and the commands say of a training that moves."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from airflow.utils.state import TaskInstanceState as State

from airflow_mltrain import Train, TrainingFailed
from airflow_mltrain.lifecycle.failover.ledger import Ledger
from airflow_mltrain.lifecycle.progress import PROGRESS_KEY
from airflow_mltrain.operators.links import ConsoleLink
from airflow_mltrain.targets import Local, Vertex
from airflow_mltrain.ui.jobs import jobs_of
from airflow_mltrain.ui.rows import rows
from airflow_mltrain.ui.tasks import Task
from tests.cli.conftest import mltrain  # noqa: F401
from tests.failover.test_moves import full  # noqa: F401
from tests.monitoring.test_lineage import names
from tests.support.servers import eventually
from tests.support.tasks import TaskInstance

# ruff: noqa: F811


class Watched(TaskInstance):
    """It keeps each report that the page could have shown."""

    def __init__(self):
        super().__init__()
        self.reports = []

    def xcom_push(self, key, value):
        super().xcom_push(key, value)
        if key == PROGRESS_KEY:
            self.reports.append(value)

    def rows(self, state="running"):
        tasks = (Task("train", state=state, progress=each) for each in self.reports)
        return [rows(jobs_of([it], it.progress["updated"]), (), {})[0] for it in tasks]


def train(*targets, **arguments):
    usual = {"command": "true", "poll_interval": 0.1, "grace_period": 1}
    return Train(task_id="train", targets=list(targets), **usual | arguments)


def counts(statsd):
    kinds = ("succeeded.", "failed.", "gave_way.")
    return {name: sum(values) for name, values in statsd.take().items() if name.startswith(kinds)}


def test_a_target_that_gives_way_is_no_failure_anywhere(full, statsd, state_store, mltrain):
    task = Watched()

    result = task.run(train(full, Local(price_per_hour=3600), command="sleep 0.5"))

    assert counts(statsd) == {"gave_way.local.no_capacity": 1, "succeeded.local": 1}
    shown = task.rows()
    assert "failed" not in {row["state"] for row in shown}
    places = [row["target"] for row in shown]
    assert list(dict.fromkeys(places)) == ["This machine, full", None, "This machine"]
    details = shown[-1]["details"]
    assert [lane["endings"] for lane in details["targets"]] == [
        ["gave way for no_capacity"],
        ["succeeded"],
    ]
    assert [job["name"] for job in details["jobs"]] == [shown[-1]["name"]]
    assert shown[-1]["cost"] == pytest.approx(result["cost"], abs=0.1)

    first = mltrain("jobs show --json --conn-id local", shown[0]["name"]).json
    assert (first["target"], first["reason"]) == ("targets[0] (This machine, full)", "no_capacity")
    assert (
        "targets[1] (This machine)" in mltrain("jobs show --conn-id local", shown[-1]["name"]).out
    )
    assert mltrain("reap --json --conn-id local").json["leftovers"] == []


def test_a_person_can_enter_and_cancel_its_job_and_it_does_not_move(local_root, mltrain, tmp_path):
    task, started = Watched(), tmp_path / "started"
    operator = train(Local(env={"AT": "first"}), Local(), command=f"touch {started}; sleep 600")

    with ThreadPoolExecutor() as threads:
        ending = threads.submit(task.run, operator)
        eventually(started.exists, what="the training")
        (job,) = mltrain("jobs list --json --conn-id local").json
        try:
            mltrain("jobs shell --conn-id local", job["name"], "-c", 'test "$AT" = first')
        finally:
            mltrain("jobs cancel --conn-id local", job["name"])

    assert ending.exception().reason == "cancelled"
    assert len(mltrain("jobs list --json --conn-id local").json) == 1


def test_a_task_that_no_target_takes_fails_once(cloud, statsd, state_store):
    task, cloud.jobs.quotas = Watched(), {"custom_model_training_nvidia_t4_gpus": 0}
    targets = Vertex(region="us-east1"), Vertex(region="us-west1")
    given = {"image": "trainer", "storage": cloud.bucket, "gpu_type": "T4", "max_queue_time": "7m"}

    with pytest.raises(TrainingFailed) as failed:
        task.run(train(*targets, labels={"team": "vision"}, **given))

    heard = counts(statsd)
    assert heard.pop("gave_way.vertex.quota") >= 2
    assert heard == {"failed.vertex.quota": 1}
    assert failed.value.labels == {"team": "vision"}
    *before, last = task.rows()
    assert {row["state"] for row in before} == {"queued"}
    assert "No target has room. targets[0] (Vertex AI, us-east1" in before[-1]["detail"]
    assert (last["state"], last["reason"], last["target"]) == ("failed", "quota", None)
    assert [lane["endings"] for lane in last["details"]["targets"]] == [["gave way for quota"]] * 2
    marked = task.rows("failed")[-2]
    assert (marked["state"], marked["may_bill"]) == ("failed", False)


def test_a_try_that_cannot_reach_its_record_counts_as_failed(local_root, statsd, monkeypatch):
    def is_away(*_):
        raise TrainingFailed("storage", "The storage has not answered.")

    monkeypatch.setattr(Ledger, "latest", is_away)

    with pytest.raises(TrainingFailed) as failed:
        TaskInstance().run(train(Local(), Local(), labels={"team": "vision"}))

    assert counts(statsd) == {"failed.local.storage": 1}
    assert failed.value.labels == {"team": "vision"}


def test_the_links_follow_the_job_and_outlive_a_retry(vertex_harness, vertex):
    vertex.jobs.quotas = {"custom_model_training_nvidia_t4_gpus": 0}
    targets = Vertex(region="us-east1", gpu_type="T4"), Vertex(region="us-central1")
    task, operator = TaskInstance(), train(*targets, image="python", storage=vertex.bucket)

    for _ in range(2):
        task.run(operator)
        assert "us-central1" in task.xcoms[ConsoleLink().xcom_key]


def test_lineage_names_the_inputs_of_the_target_that_ran(full, contexts, tmp_path):
    for name in ("far", "near"):
        (tmp_path / name).write_text(name)
    near = Local(inputs={"data": str(tmp_path / "near")})
    command = 'echo weights > "$MLTRAIN_OUTPUT_DIR/model"'

    result = TaskInstance().run(
        train(full, near, command=command, inputs={"data": str(tmp_path / "far")})
    )

    assert names(contexts[-1], State.SUCCESS) == (
        [("file", str(tmp_path / "near"))],
        [("file", result["output_uri"])],
    )
