"""Each job counts once in Airflow's metrics, as a real listener hears them."""

import subprocess
import sys
from datetime import timedelta

import pytest

from airflow_mltrain import TrainingFailed
from airflow_mltrain.operators.failing import exceptions
from airflow_mltrain.testing import run
from tests.monitoring.collector import collecting
from tests.monitoring.jobs import local, on_vertex, sensor
from tests.support.tasks import TaskInstance

FAILS_ONCE = "sleep 1; test $MLTRAIN_ATTEMPT = 2"


def counts(heard):
    """The counts that name their backend."""
    kinds = ("submitted.", "succeeded.", "failed.")
    return {name: sum(values) for name, values in heard.items() if name.startswith(kinds)}


def end_after(cloud, seconds, index=0, code=0):
    cloud.clock.call_later(seconds, lambda: cloud.jobs.all[index].exit(code))


def test_each_job_adds_its_own_time_and_cost_though_a_result_has_the_sum(
    local_root, statsd, any_airflow
):
    task, operator = TaskInstance(), local(FAILS_ONCE, retries=2, deferrable=True)
    with pytest.raises(TrainingFailed) as failed:
        task.run(operator)
    result = task.run(operator)

    heard = statsd.take()
    assert counts(heard) == {
        "submitted.local": 2,
        "failed.local.exit_code": 1,
        "succeeded.local": 1,
    }
    assert heard["cost.local.exit_code"] == [failed.value.cost]
    assert heard["cost"] == heard["node_seconds"]
    assert min(heard["cost"]) >= 1
    assert sum(heard["cost"]) == pytest.approx(result["cost"], abs=0.11)
    assert len(heard["queue_time"]) == 2

    assert task.run(operator) == result
    assert statsd.take() == {}


def test_the_times_are_the_services(cloud, statsd):
    cloud.jobs.provisioning_time = 300
    end_after(cloud, 900)

    run(on_vertex())

    heard = statsd.take()
    assert heard["queue_time.vertex.succeeded"] == [pytest.approx(300_000, abs=15_000)]
    assert heard["node_seconds.vertex.succeeded"] == [pytest.approx(600, abs=30)]


def test_a_job_that_never_starts_gives_its_whole_wait_and_no_node_time(cloud, statsd):
    cloud.jobs.quotas, cloud.jobs.queues_over_quota = {"custom_model_training_cpus": 0}, True

    with pytest.raises(TrainingFailed):
        run(on_vertex(max_queue_time="10m"))

    heard = statsd.take()
    assert heard["queue_time.vertex.quota"] == [pytest.approx(600_000, abs=30_000)]
    assert (heard["failed.vertex.quota"], heard["node_seconds"]) == ([1], [0])


def test_a_submit_that_is_refused_counts_as_failed_and_not_as_submitted(cloud, statsd):
    cloud.jobs.quotas = {"custom_model_training_cpus": 0}

    with pytest.raises(TrainingFailed):
        run(on_vertex())

    assert statsd.take() == {"failed": [1], "failed.vertex.quota": [1]}


def test_a_retry_that_attaches_submits_nothing_and_counts_the_end(cloud, statsd, any_airflow):
    task = TaskInstance()
    task.run(on_vertex(wait=False, retries=1))
    end_after(cloud, 60)

    task.run(on_vertex(retries=1))

    assert counts(statsd.take()) == {"submitted.vertex": 1, "succeeded.vertex": 1}


def test_a_preempted_job_counts_though_its_task_goes_on(cloud, statsd, any_airflow):
    cloud.clock.call_later(100, lambda: cloud.jobs.all[0].preempt())
    end_after(cloud, 400, index=1)

    result = run(on_vertex())

    heard = statsd.take()
    expected = {"submitted.vertex": 2, "failed.vertex.preempted": 1, "succeeded.vertex": 1}
    assert counts(heard) == expected
    assert sum(heard["cost"]) == pytest.approx(result["cost"], abs=1.1)


def test_the_sensor_counts_the_end_and_clearing_it_counts_nothing(cloud, statsd, any_airflow):
    cloud.jobs.provisioning_time = 30
    handle, waiting = run(on_vertex(wait=False)), TaskInstance()
    assert counts(statsd.take()) == {"submitted.vertex": 1}
    end_after(cloud, 60)
    cloud.clock.advance(3600)

    waiting.run(sensor(handle))
    heard = statsd.take()
    assert counts(heard) == {"succeeded.vertex": 1}
    assert heard["queue_time"] == [pytest.approx(30_000, abs=5_000)]

    waiting.clear()
    waiting.run(sensor(handle))
    assert statsd.take() == {}


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (0, {"succeeded.vertex": 1}),
        (3, {"failed.vertex.exit_code": 1, "submitted.vertex": 1, "succeeded.vertex": 1}),
    ],
)
def test_a_job_that_ends_between_two_tries_is_counted_by_the_second(
    cloud, statsd, state_store, code, expected
):
    task, operator = TaskInstance(), on_vertex(retries=1, deferrable=True)
    context = task.context(operator)
    with pytest.raises(exceptions.TaskDeferred):
        context["task"].execute(context)
    statsd.take()
    end_after(cloud, 60, code=code)
    cloud.clock.advance(600)
    if code:
        end_after(cloud, 60, index=1)

    task.run(on_vertex(retries=1))

    assert counts(statsd.take()) == expected


@pytest.mark.parametrize("deferrable", [False, True], ids=["blocking", "deferred"])
def test_a_job_that_a_timeout_stops_counts_once(local_root, statsd, state_store, deferrable):
    task, limit = TaskInstance(), timedelta(seconds=2)
    with pytest.raises(exceptions.AirflowTaskTimeout):
        task.run(local("sleep 600", retries=1, execution_timeout=limit, deferrable=deferrable))
    assert counts(statsd.take()) == {"submitted.local": 1, "failed.local.cancelled": 1}

    task.run(local(retries=1))

    assert counts(statsd.take()) == {"submitted.local": 1, "succeeded.local": 1}


def test_a_sensor_that_times_out_and_leaves_the_job_running_counts_nothing(
    cloud, statsd, state_store
):
    handle, waiting = run(on_vertex(wait=False)), TaskInstance()
    statsd.take()

    def alarm():
        raise exceptions.AirflowTaskTimeout("As Airflow's signal handler does.")

    cloud.clock.call_later(1, alarm)
    with pytest.raises(exceptions.AirflowTaskTimeout):
        waiting.run(sensor(handle, retries=1))

    assert (statsd.take(), len(cloud.jobs.live)) == ({}, 1)


def test_every_node_counts_and_with_no_price_no_cost_is_made_up(local_root, statsd):
    result, heard = run(local(nodes=2, price_per_hour=None)), statsd.take()

    assert heard["node_seconds"] == [result["node_seconds"]]
    assert {name.split(".")[0] for name in heard} == {
        *("submitted", "succeeded", "node_seconds", "queue_time")
    }


def test_where_tags_arrive_no_name_repeats_them(cloud, statsd, start_metrics):
    start_metrics({"AIRFLOW__METRICS__STATSD_INFLUXDB_ENABLED": "True"})
    end_after(cloud, 60, code=3)

    with pytest.raises(TrainingFailed):
        run(on_vertex())

    tags = ",backend=vertex,reason=exit_code"
    assert set(statsd.take()) == {
        "submitted,backend=vertex",
        *(name + tags for name in ("failed", "node_seconds", "cost", "queue_time")),
    }


def test_opentelemetry_gets_one_series_with_attributes():
    program = """
from airflow.sdk.observability import stats as airflows
from airflow.sdk.observability.metrics.stats_utils import get_stats_factory
from airflow_mltrain.lifecycle.tally import JobCount

airflows.initialize(factory=get_stats_factory(), export_legacy_names=True)
used = {"node_seconds": 9, "cost": 0.25, "queue_seconds": 2}
JobCount(backend="vertex", job={}, reason="quota", **used).send()
"""
    with collecting() as (env, points):
        subprocess.run([sys.executable, "-c", program], env=env, check=True)

    tags = {"backend": "vertex", "reason": "quota"}
    assert points == {
        "airflow.mltrain.failed": (1, tags),
        "airflow.mltrain.node_seconds": (9, tags),
        "airflow.mltrain.cost": (0.25, tags),
        "airflow.mltrain.queue_time": (2000, tags),
    }


def test_metrics_that_cannot_be_sent_or_noted_fail_no_task(
    cloud, statsd, start_metrics, state_store, task_log
):
    start_metrics({"AIRFLOW__METRICS__STATSD_PORT": "eighty"})
    state_store.default_factory = lambda: type("Down", (), {"get": lambda *_: 1 / 0})()
    end_after(cloud, 60)

    assert run(on_vertex())["state"] == "succeeded"
    assert any("metrics may miss this job" in line and "eighty" in line for line in task_log)
    assert any("ZeroDivisionError" in line for line in task_log)


def test_with_metrics_off_nothing_is_noted(cloud, state_store):
    end_after(cloud, 60)

    run(on_vertex())

    assert list(state_store.values()) == [{}]
