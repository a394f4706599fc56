"""A change to the task between two tries hides no live job, even one that is in no record."""

import os

import pytest

from airflow_mltrain import Train, backends
from airflow_mltrain.model import clock
from airflow_mltrain.operators.failing import exceptions
from airflow_mltrain.targets import Vertex
from tests.support.tasks import TaskInstance


class Memory(dict):
    """As `task_state_store`, which Airflow has from 3.3 on."""

    set = dict.__setitem__


@pytest.fixture
def cloud(vertex, monkeypatch):
    vertex.jobs.runs_processes = False
    monkeypatch.setattr(clock, "now", vertex.clock.now)
    monkeypatch.setattr(clock, "sleep", vertex.clock.advance)
    return vertex


def leave_running(instance, memory, *targets, **arguments):
    """A try that has deferred, and of which nothing more is heard."""
    arguments |= {"image": "python:3.12-slim", "command": ["train"], "retries": 3}
    context = instance.context(Train(task_id="t", targets=targets, deferrable=True, **arguments))
    if memory is not None:
        context["task_state_store"] = memory
    with pytest.raises(exceptions.TaskDeferred):
        context["task"].execute(context)


def live(cloud):
    return [job.region for job in cloud.jobs.live]


@pytest.mark.parametrize("has_record", [False, True], ids=["no record", "the target's storage"])
def test_the_job_of_a_single_target_is_stopped_before_another_starts(cloud, has_record):
    instance, memory = TaskInstance(), Memory()

    for region in ("us-west1", "europe-west1"):
        own = {"storage": f"{cloud.bucket}/{region}"} if has_record else {}
        leave_running(instance, memory, Vertex(region=region, **own), launcher=has_record)

    assert live(cloud) == ["europe-west1"]


@pytest.mark.parametrize("has_record", [False, True], ids=["no record", "the target's storage"])
def test_a_retry_with_the_same_target_attaches(cloud, has_record):
    instance, memory = TaskInstance(), Memory()
    own = {"storage": f"{cloud.bucket}/runs"} if has_record else {}

    for _ in range(2):
        leave_running(instance, memory, Vertex(region="us-west1", **own), launcher=has_record)

    assert [job.is_running for job in cloud.jobs.all] == [True]


def test_with_no_memory_a_job_is_found_on_a_target_that_is_still_listed(cloud):
    instance, first = TaskInstance(), Vertex(region="us-west1")
    leave_running(instance, None, first, launcher=False)

    more = Vertex(region="europe-west1"), first
    leave_running(instance, None, *more, storage=f"{cloud.bucket}/runs")

    assert live(cloud) == ["europe-west1"]


def test_a_job_whose_connection_has_been_deleted_is_shut_out(cloud, monkeypatch):
    instance, places = TaskInstance(), {"storage": f"{cloud.bucket}/runs"}
    monkeypatch.setenv("AIRFLOW_CONN_OLD", os.environ["AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT"])
    places["storage_conn_id"] = "google_cloud_default"
    cloud.jobs.provisioning_time = 3000
    leave_running(instance, None, Vertex(region="us-west1", conn_id="old"), **places)

    monkeypatch.delenv("AIRFLOW_CONN_OLD")
    backends.forget()
    leave_running(instance, None, Vertex(region="europe-west1"), **places)

    assert live(cloud) == ["us-west1", "europe-west1"]
    [closed] = cloud.storage.mount.rglob("*-1/closed")
    assert "'old'" in closed.read_text()
