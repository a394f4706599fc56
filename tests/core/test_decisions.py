"""What to do about a job that exists, and what to make of one that has ended."""

import pytest

from airflow_mltrain.launcher.protocol.report import Report
from airflow_mltrain.lifecycle.handle import JobHandle, StoredJob
from airflow_mltrain.lifecycle.submit import Step, newest, next_step
from airflow_mltrain.lifecycle.summary import Summary
from airflow_mltrain.lifecycle.verdict import ADVICE, Ending, explain
from airflow_mltrain.model.errors import Reason
from airflow_mltrain.model.money import Price
from airflow_mltrain.model.naming import Generation, History, JobIdentity
from airflow_mltrain.model.status import Failure, JobRef, JobStatus, State

EARLIER, OURS, LATER = Generation(1), Generation(2), Generation(3)


def job(state, generation=OURS, sequence=2, created=0, reason=None, history=(), **more):
    identity = JobIdentity("key", sequence, generation, "digest", History(*history))
    failure = reason and Failure(Reason(reason), "said the service")
    return JobStatus(JobRef({}, f"id-{created}", identity), state, created, "", failure, **more)


def report(reason=None, job="key-2", **more):
    return Report(job, OURS.token, succeeded=reason is None, reason=reason, **more)


def ending(status, report, **handle):
    ref = (status or job(State.FAILED)).job
    return Ending(
        JobHandle(backend="", conn_id="", stored_job=StoredJob.of(ref), task_id="", **handle),
        status,
        report,
    )


@pytest.mark.parametrize(
    ("found", "step"),
    [
        (None, Step.SUBMIT),
        (job(State.QUEUED), Step.ATTACH),
        (job(State.RUNNING), Step.ATTACH),
        (job(State.STOPPING), Step.REPLACE),
        (job(State.SUCCEEDED), Step.JUDGE),
        (job(State.FAILED), Step.JUDGE),
        (job(State.RUNNING, EARLIER), Step.REPLACE),
        (job(State.SUCCEEDED, EARLIER), Step.REPLACE),
        (job(State.RUNNING, LATER), Step.STAND_DOWN),
        (job(State.FAILED, LATER), Step.STAND_DOWN),
    ],
)
def test_next_step(found, step):
    assert next_step(found, OURS) is step


def test_the_job_that_counts_is_the_latest_generations_last_and_of_twins_the_older():
    keeper = job(State.RUNNING, sequence=3, created=5)
    others = [
        job(State.RUNNING, sequence=3, created=6),
        job(State.FAILED, sequence=2, created=1),
        job(State.RUNNING, EARLIER, sequence=4, created=7),
    ]

    assert newest([*others, keeper]) is newest([keeper, *others]) is keeper


@pytest.mark.parametrize(
    ("status", "reported", "reason"),
    [
        (job(State.SUCCEEDED), report(), None),
        (job(State.SUCCEEDED), report(job="key-1"), None),
        (job(State.SUCCEEDED), None, "storage"),
        (job(State.SUCCEEDED), report("exit_code", job="key-1"), "storage"),
        (job(State.SUCCEEDED), report("preempted"), "preempted"),
        (job(State.FAILED, reason="exit_code"), report(), "exit_code"),
        (job(State.FAILED, reason="exit_code"), report("setup_failed"), "setup_failed"),
        (job(State.FAILED, reason="exit_code"), report("preempted", job="key-1"), "exit_code"),
        (job(State.FAILED, reason="exit_code"), report("from a later release"), "exit_code"),
        (job(State.FAILED, reason="cancelled"), report("preempted"), "cancelled"),
        (job(State.FAILED, reason="out_of_memory"), report("exit_code"), "out_of_memory"),
        (job(State.FAILED, reason="deadline"), report("budget"), "budget"),
        (job(State.FAILED), None, "lost"),
        (None, report(), None),
        (None, report("exit_code"), "exit_code"),
        (None, None, "lost"),
    ],
)
def test_success_needs_the_service_and_the_stored_result(status, reported, reason):
    failure = ending(status, reported).failure

    assert (failure and failure.reason) == reason


def test_a_time_limit_that_came_from_max_cost_is_a_budget_and_is_final():
    status = job(State.FAILED, reason="deadline", run_seconds=100)

    failure = ending(status, None, budget_seconds=100).failure

    assert (failure.reason, failure.retryable) == ("budget", False)
    assert ending(status, None, budget_seconds=500).failure.reason == "deadline"


def test_a_result_counts_every_attempt_and_every_node():
    status = job(State.SUCCEEDED, history=(2, 1000, 2, 1000), run_seconds=800)

    ended = ending(status, report(attempts=4), nodes=2, price=Price(3, 10))
    (summary := Summary(ended.handle)).see_end(ended, None)
    result = summary.result(ended).to_json()

    assert (result["attempts"], result["node_seconds"], result["cost"]) == (4, 3600, 3)


def test_a_job_that_never_started_is_no_attempt_but_is_a_preemption():
    assert ending(job(State.FAILED, reason="preempted"), None).history == History(0, 0, 1, 0)


def test_metrics_hold_nothing_that_xcom_would_decode_or_refuse():
    metrics = {"__classname__": "os.system", "a": {"__type": "x", "b": "\0\ud800"}, "n": 2**70}

    result = ending(job(State.SUCCEEDED), report(metrics=metrics)).result.to_json()

    assert result["metrics"] == {"a": {"b": "?"}, "n": str(2**70)}


def test_a_result_says_when_a_checkpoint_stands_in_for_the_output():
    result = ending(job(State.SUCCEEDED), report(output_is_checkpoint=True)).result.to_json()

    assert result["output_is_checkpoint"] is True


@pytest.mark.parametrize(
    ("given", "reported", "advice"),
    [
        ("exit_code", "storage", "Set output_dir=."),
        ("out_of_memory", "out_of_memory", "Set output_dir=."),
        ("cancelled", "preempted", ADVICE[Reason.CANCELLED]),
    ],
)
def test_a_failure_says_what_is_kept_and_takes_the_advice_that_fits_its_reason(
    given, reported, advice
):
    said = report(reported, kept="Step 3 is in s3://b/c.", advice="Set output_dir=.")
    ended = ending(job(State.FAILED, reason=given), said)

    message = str(explain(ended.handle, ended.failure, "", ended.kept))

    assert message.endswith(f"\nStep 3 is in s3://b/c.\nWhat to do: {advice}")


def test_what_an_earlier_job_kept_is_not_told_as_this_ones():
    said = report("exit_code", job="key-1", kept="No checkpoint is stored.")

    assert ending(job(State.FAILED), said).kept == ""


def test_no_fixed_advice_promises_a_checkpoint():
    assert [reason for reason in Reason if "checkpoint" in ADVICE[reason]] == ["exit_code"]
    assert 'set resume_mode="always"' in ADVICE[Reason.EXIT_CODE]


def test_a_failure_holds_no_control_sequence_from_the_service_or_the_stored_log():
    failure = Failure(Reason.EXIT_CODE, "It said \x1b]0;title\x07no.")

    message = str(explain(ending(None, None).handle, failure, "\x1b[2Jone\ncut \x1b[3"))

    assert "It said no.\nThe end of its log:\n  | one\n  | cut 3\n" in message


def test_every_reason_has_advice():
    assert set(ADVICE) == set(Reason)
