"""What the page says of a job, from real reports and the states of their tasks."""

import json
from types import SimpleNamespace

import pytest
from msgspec import structs

from airflow_mltrain.lifecycle.handle import JobHandle, StoredJob
from airflow_mltrain.lifecycle.summary import Summary
from airflow_mltrain.model.money import Price
from airflow_mltrain.model.naming import Generation, JobIdentity
from airflow_mltrain.model.results import Result
from airflow_mltrain.model.status import JobRef
from airflow_mltrain.ui.jobs import jobs_of
from airflow_mltrain.ui.rows import MOST_POINTS_IN_A_RUN, rows
from airflow_mltrain.ui.tasks import Task

NOW = 10_000.0


def report(state, sequence=1, key="key", updated=NOW, **latest):
    job = JobRef({}, "id", JobIdentity(key, sequence, Generation(0), "digest"))
    handle = JobHandle(
        backend="vertex", conn_id="c", stored_job=StoredJob.of(job), task_id="train", nodes=2
    )
    said = Summary(structs.replace(handle, price=Price(3, 3))).progress()
    said |= {"state": state, "updated": updated}
    return json.loads(json.dumps(said | latest))


def shown(tasks):
    return [SimpleNamespace(**row) for row in rows(jobs_of(tasks, NOW), (), {})]


def only_job(*tasks):
    (job,) = shown(tasks)
    return job


@pytest.mark.parametrize(
    ("task_state", "said", "state"),
    [
        (None, None, "pending"),
        ("running", None, "starting"),
        ("failed", None, "failed"),
        ("skipped", None, "skipped"),
        ("upstream_failed", None, "upstream_failed"),
        ("success", None, "unknown"),
        ("deferred", "queued", "queued"),
        ("running", "running", "running"),
        ("up_for_reschedule", "running", "running"),
        ("queued", "running", "running"),
        ("success", "submitted", "submitted"),
        ("success", "succeeded", "succeeded"),
        ("up_for_retry", "failed", "failed"),
        ("skipped", "stopped", "stopped"),
        # Killed, or marked by a person: nobody saw how the job ended.
        ("failed", "running", "unknown"),
        ("success", "running", "unknown"),
        ("up_for_retry", "queued", "unknown"),
        # Cleared: the report is the last try's.
        (None, "succeeded", "pending"),
        (None, "running", "pending"),
        ("queued", "failed", "pending"),
        ("queued", "submitted", "pending"),
        ("upstream_failed", "succeeded", "upstream_failed"),
    ],
)
def test_the_state_comes_from_both_the_report_and_the_task(task_state, said, state):
    task = Task("train", state=task_state, progress=said and report(said))
    assert only_job(task).state == state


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


def test_a_large_sweep_is_thinned_and_each_curve_keeps_its_ends_and_extremes():
    curves = {"points": {"loss": [[step, {77: 9, 78: -9}.get(step, 1)] for step in range(240)]}}
    reports = [report("succeeded", key=str(i), map_index=i, curves=curves) for i in range(500)]
    jobs = shown([Task("train", i, "success", progress=r) for i, r in enumerate(reports)])
    assert all({(77, 9), (78, -9)} < set(job.curves["loss"]) for job in jobs)
    assert 500 * 40 < sum(len(job.curves["loss"]) for job in jobs) <= MOST_POINTS_IN_A_RUN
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


@pytest.mark.parametrize(
    ("returned", "accuracy", "cost", "output"),
    [
        (Result(output_uri="gs://b/o", metrics={"acc": 0.9}, cost=7).to_json(), 0.9, 7, "gs://b/o"),
        ("s3://xcom-backend/reference", 0.5, 3, "gs://b/planned"),
    ],
)
def test_a_task_that_returned_succeeded_though_its_last_report_never_came(
    returned, accuracy, cost, output
):
    said = report(
        "running", running_since=NOW - 3600, metrics={"acc": 0.5}, output_uri="gs://b/planned"
    )
    job = only_job(Task("train", -1, "success", NOW - 1800, progress=said, returned=returned))

    assert (job.state, job.may_bill, job.output_uri) == ("succeeded", False, output)
    assert (job.metrics, job.cost) == ({"acc": accuracy}, cost)


def test_a_clear_takes_nothing_from_what_was_spent():
    job = only_job(Task("train", progress=report("failed", attempts=2, node_seconds=54, cost=1.5)))
    assert (job.state, job.attempts, job.node_seconds, job.cost) == ("pending", 2, 54, 1.5)


def test_a_job_that_lost_its_sensor_may_still_bill_and_says_how_to_stop_it():
    job = only_job(
        Task("train", state="success", progress=report("submitted")),
        Task("wait", state="failed", progress=report("running")),
    )
    assert (job.may_bill, job.command) == (True, "mltrain jobs cancel key-1 --conn-id c")


@pytest.mark.parametrize("run_has_ended", [True, False])
def test_a_job_that_no_sensor_ever_saw_may_still_bill_once_its_run_has_ended(run_has_ended):
    task = Task("train", state="success", progress=report("submitted"))
    (row,) = rows(jobs_of([task], NOW, run_has_ended), (), {})
    assert (row["may_bill"], bool(row["command"])) == (run_has_ended, run_has_ended)
    assert row["details"]["timeline"] == []


def test_a_job_that_nobody_follows_bills_no_longer_than_its_time_limit():
    job = only_job(Task("train", state="failed", progress=report("running", expires=NOW - 1)))
    assert (job.state, job.may_bill, job.command) == ("unknown", False, None)


def test_a_failure_that_a_sensor_saw_names_the_task_to_clear():
    job = only_job(Task("wait", 3, "failed", progress=report("failed", map_index=3)))
    assert job.advice == "The task to clear is 'train', map index 3, with Downstream selected."


def test_a_held_job_says_how_to_get_a_shell():
    said = report("running")
    said["jobs"][-1]["phases"] = [["training", NOW - 9], ["held", NOW - 5]]
    job = only_job(Task("train", state="deferred", progress=said))
    assert (job.state, job.command) == ("held", "mltrain jobs shell key-1 --conn-id c")


@pytest.mark.parametrize(
    ("task_state", "said", "count"),
    [("failed", "succeeded", 1), ("success", "failed", 1), ("success", "succeeded", 0)],
)
def test_a_task_that_disagrees_with_its_job_is_warned_of(task_state, said, count):
    assert len(only_job(Task("train", state=task_state, progress=report(said))).warnings) == count


def test_a_value_that_is_not_finite_is_nan_and_not_the_last_that_was():
    said = report("running", metrics={"loss": None}, curves={"points": {"loss": [[1, 2]]}})
    assert only_job(Task("train", state="running", progress=said)).metrics == {"loss": "NaN"}


@pytest.mark.parametrize("stored", [dict, json.dumps], ids=["as it was", "edited, and so text"])
@pytest.mark.parametrize(("submitter", "state"), [(None, "pending"), ("success", "submitted")])
def test_a_clear_takes_nothing_from_what_a_sensor_saw_spent(submitter, state, stored):
    seen = report("failed", attempts=2, node_seconds=54, cost=1.5)
    job = only_job(
        Task("train", state=submitter, progress=report("submitted", updated=NOW - 60)),
        Task("wait", progress=stored(seen)),
    )
    assert (job.state, job.attempts, job.node_seconds, job.cost) == (state, 2, 54, 1.5)


def test_a_job_with_no_report_has_the_fields_that_scripts_read():
    job = only_job(Task("train"))
    nulls = "map_key reason name backend nodes axis console_url output_uri output_url"
    empties = "env hyperparameters labels metrics directions curves"
    assert [getattr(job, name) for name in nulls.split()] == [None] * 9
    assert [getattr(job, name) for name in empties.split()] == [{}] * 6


@pytest.mark.parametrize("said", ["stopped", "stopping"], ids=["told", "its last report is lost"])
def test_a_stopped_trial_is_no_success_though_its_task_left_a_result(said):
    result = Result(state="stopped", output_uri=None).to_json()

    job = only_job(Task("train", 0, "skipped", progress=report(said), returned=result))

    assert (job.state, job.output_uri, job.warnings) == ("stopped", None, [])
    assert "clear its task alone" in job.advice
