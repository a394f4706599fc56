"""The release leaves a job running, and the current code takes it over."""

import json

import pytest

from airflow_mltrain import best_trial
from tests.support.tasks import TaskInstance
from tests.upgrade import current
from tests.upgrade.services import SERVICES, on

pytestmark = pytest.mark.parametrize("service", [on(name) for name in SERVICES], indirect=True)

TRAIN = """
print("epoch 1", flush=True)
report(loss=2)
if start == 1:
    wait_for("finish")
print("epoch 2")
report(loss=1, start=start)
(output / "model").write_text("weights")
"""


def name_and_digest(handle):
    return handle["job"]["id"], handle["job"]["identity"]["mltrain-digest"]


def test_a_retry_attaches_to_the_live_job_and_a_sensor_takes_its_handle(
    service, release, trainer, task_log
):
    instance, task = TaskInstance(), service.training(**trainer.arguments(TRAIN))
    handle = release.run(instance, {**task, "wait": False})
    trainer.wait_until_started()

    attached = current.run(instance, {**task, "wait": False})
    assert name_and_digest(attached) == name_and_digest(handle)
    assert not [line for line in task_log if "have changed" in line]

    trainer.signal("finish")
    sensor = {"operator": "WaitForTask", "task_id": "wait", "job": handle, "poll_interval": 0.2}
    result = current.run(TaskInstance(), sensor)
    assert result["metrics"] == {"loss": 1, "start": 1}
    assert service.files(result["output_uri"])["model"] == b"weights"
    assert "epoch 2" in task_log

    # Every key of the release's result is still there, with its value.
    released = release.run(TaskInstance(), sensor)
    assert {name: result[name] for name in released} == released
    assert best_trial([released], "loss", "min")["output_uri"] == result["output_uri"]

    assert current.run(instance, task)["output_uri"] == result["output_uri"]
    assert (service.job_count(), trainer.starts) == (1, 1)


def test_a_deferred_task_goes_on_whichever_release_ran_its_trigger(service, release, trainer):
    instance, task = TaskInstance(), service.training(**trainer.arguments(TRAIN))
    deferral = release.defer(instance, task)
    trainer.signal("finish")

    for event in (current.fire(deferral), release.fire(deferral)):
        result = current.resume(instance, task, deferral, event)
        assert result["metrics"] == {"loss": 1, "start": 1}
        assert service.files(result["output_uri"])["model"] == b"weights"

    assert (service.job_count(), trainer.starts) == (1, 1)


def test_a_clear_stops_the_live_job_before_it_starts_the_next(service, release, trainer):
    instance, task = TaskInstance(), service.training(**trainer.arguments(TRAIN))
    release.run(instance, {**task, "wait": False})
    trainer.wait_until_started()

    instance.clear()
    result = current.run(instance, task)

    assert (result["metrics"]["start"], service.job_count()) == (2, 2)
    listed = release.mltrain("jobs", "list", "--conn-id", service.conn_id, "--json")
    assert sorted(each["reason"] or each["state"] for each in json.loads(listed)) == [
        "cancelled",
        "succeeded",
    ]
