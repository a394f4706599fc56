"""What the page says of a job, from real reports and the states of their tasks."""

import json

import pytest
from msgspec import structs

from airflow_mltrain.lifecycle.handle import JobHandle, StoredJob
from airflow_mltrain.lifecycle.summary import Summary
from airflow_mltrain.model.money import Price
from airflow_mltrain.model.naming import Generation, JobIdentity
from airflow_mltrain.model.status import JobRef
from airflow_mltrain.ui.jobs import MOST_POINTS_IN_A_RUN, Task, jobs_of, thin_curves

NOW = 10_000.0


def report(state, sequence=1, key="key", updated=NOW, **latest):
    job = JobRef({}, "id", JobIdentity(key, sequence, Generation(0), "digest"))
    handle = JobHandle(
        backend="vertex", conn_id="c", stored_job=StoredJob.of(job), task_id="train", nodes=2
    )
    said = Summary(structs.replace(handle, price=Price(3, 3))).progress()
    said |= {"state": state, "updated": updated}
    return json.loads(json.dumps(said | latest))


def only_job(*tasks):
    (job,) = jobs_of(tasks, NOW)
    return job


@pytest.mark.parametrize(
    ("task_state", "said", "shown"),
    [
        (None, None, "pending"),
        ("running", None, "starting"),
        ("failed", None, "failed"),
        ("upstream_failed", None, "skipped"),
        ("success", None, "unknown"),
        ("deferred", "queued", "queued"),
        ("running", "running", "running"),
        ("up_for_reschedule", "running", "running"),
        ("queued", "running", "running"),
        ("success", "submitted", "submitted"),
        ("success", "succeeded", "succeeded"),
        ("up_for_retry", "failed", "failed"),
        # Killed, or marked by a person: nobody saw how the job ended.
        ("failed", "running", "unknown"),
        ("success", "running", "unknown"),
        ("up_for_retry", "queued", "unknown"),
        # Cleared: the report is the last try's.
        (None, "succeeded", "pending"),
        (None, "running", "pending"),
        ("queued", "failed", "pending"),
        ("queued", "submitted", "pending"),
    ],
)
def test_the_state_comes_from_both_the_report_and_the_task(task_state, said, shown):
    task = Task("train", state=task_state, progress=said and report(said))
    assert only_job(task).state == shown


def test_a_result_stays_while_its_task_comes_back_from_the_trigger():
    task = Task("train", state="scheduled", is_resuming=True, progress=report("succeeded"))
    assert only_job(task).state == "succeeded"


def test_a_sensor_speaks_for_the_task_that_submitted_even_with_a_slow_clock():
    job = only_job(
        Task("train", state="success", progress=report("submitted")),
        Task("wait", state="deferred", progress=report("running", updated=NOW - 5)),
    )
    assert (job.task_id, job.state, job.reporter) == ("train", "running", ("wait", -1))


def test_a_new_job_replaces_what_the_sensor_said_of_the_last():
    job = only_job(
        Task("train", state="success", progress=report("submitted", sequence=2)),
        Task("wait", state="failed", progress=report("failed", updated=NOW - 5)),
    )
    assert (job.name, job.state) == ("key-2", "submitted")


def test_a_cleared_sensor_is_no_job_of_its_own():
    job = only_job(
        Task("train", progress=report("submitted")), Task("wait", progress=report("failed"))
    )
    assert (job.task_id, job.state) == ("train", "pending")


@pytest.mark.parametrize(
    ("state", "ended", "hours"), [("running", None, 1), ("failed", NOW - 1800, 0.5)]
)
def test_node_time_and_cost_count_up_for_as_long_as_a_task_follows_the_job(state, ended, hours):
    said = report("running", running_since=NOW - 3600, node_seconds=1200, cost=1.0)
    job = only_job(Task("train", state=state, ended=ended, progress=said))
    assert (job.node_seconds, job.cost) == (1200 + 2 * 3600 * hours, 1 + 2 * 3 * hours)


@pytest.mark.parametrize(
    "damage",
    [
        {"version": 2},
        {"env": []},
        {"cost": float("nan")},
        {"curves": {"points": {"loss": [[1, "x"]]}}},
    ],
)
def test_a_report_that_cannot_be_read_spoils_no_other(damage):
    jobs = jobs_of(
        [
            Task("train", 0, "success", progress={**report("succeeded", key="a"), **damage}),
            Task("train", 1, "success", progress=report("succeeded", key="b", map_index=1)),
            Task("train", 2, "success", progress="s3://xcom-backend/reference"),
        ],
        NOW,
    )
    assert [job.state for job in jobs] == ["unknown", "succeeded", "unknown"]


def test_a_large_sweep_is_thinned_and_each_curve_keeps_its_ends():
    curves = {"points": {"loss": [[step, 1.0] for step in range(240)]}}
    reports = [report("succeeded", key=str(i), map_index=i, curves=curves) for i in range(500)]
    jobs = jobs_of([Task("train", i, "success", progress=r) for i, r in enumerate(reports)], NOW)
    thin_curves(jobs)
    assert 500 * 60 < sum(len(job.curves["loss"]) for job in jobs) <= MOST_POINTS_IN_A_RUN
    assert {(job.curves["loss"][0][0], job.curves["loss"][-1][0]) for job in jobs} == {(0, 239)}


def test_a_job_shows_its_hyperparameters_and_which_way_each_metric_is_better():
    said = report(
        "succeeded",
        hyperparameters={"lr": 2e-5, "model": "gpt2", "fp16": True, "dims": [1, 2]},
        metrics={"eval_loss": 1, "f1": 2, "epoch": 3},
    )

    job = only_job(Task("train", state="success", progress=said))

    assert job.hyperparameters == {"lr": "2e-05", "model": "gpt2", "fp16": "true", "dims": "[1, 2]"}
    assert job.directions == {"eval_loss": "min", "f1": "max"}
