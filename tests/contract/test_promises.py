"""No false success, no duplicate and no leak, on every backend."""

import copy
import time

import pytest

from airflow_mltrain import TrainingFailed
from airflow_mltrain.lifecycle.handle import JobHandle
from airflow_mltrain.model.errors import Refused
from airflow_mltrain.operators.failing import exceptions
from tests.support.tasks import is_final

HANGS = "print('under' + 'way'); time.sleep(600)"
SAVES_WHEN_STOPPED = """
    def save(*_):
        (checkpoints / "epoch").write_text("5")
        sys.exit(0)
    if (checkpoints / "epoch").exists():
        report(resumed_at=int((checkpoints / "epoch").read_text()), attempt=attempt)
    else:
        signal.signal(signal.SIGTERM, save)
        print("under" + "way")
        time.sleep(600)
"""
FAILS_ONCE = """
    if not (checkpoints / "epoch").exists():
        (checkpoints / "epoch").write_text("3")
        sys.exit(1)
    report(resumed_at=int((checkpoints / "epoch").read_text()), attempt=attempt)
"""
STAMPS = "report(stamp=time.time(), resumed=len(list(checkpoints.iterdir())))"


def test_retry_attaches_to_the_running_job(task, task_log):
    first = task.submit(HANGS)
    second = task.submit(HANGS, env={"EDITED": "since"})

    assert second.job.id == first.job.id
    assert task.live_jobs(first) == [first.job.identity.name]
    assert any("have changed since" in line for line in task_log)


def test_retry_after_a_success_returns_its_result_and_a_clear_trains_again(task):
    script = f"{STAMPS}; (checkpoints / 'last').write_text('x')"
    first = task.run(script)
    assert task.run(script)["metrics"] == first["metrics"]

    task.instance.clear()
    again = task.run(script)

    assert again["metrics"]["stamp"] > first["metrics"]["stamp"]
    assert (again["metrics"]["resumed"], again["attempts"]) == (0, 1)
    assert again["output_uri"] != first["output_uri"]


def test_retry_after_a_failure_resumes_from_the_checkpoint(task):
    with pytest.raises(TrainingFailed):
        task.run(FAILS_ONCE)

    result = task.run(FAILS_ONCE)

    assert result["metrics"] == {"resumed_at": 3, "attempt": 2}
    assert result["attempts"] == 2


def test_clear_stops_the_earlier_job_first_and_a_stale_worker_leaves_the_new_one(task):
    earlier = task.submit(HANGS)
    stale = copy.copy(task.instance)
    stale.try_number -= 1
    task.instance.clear()

    later = task.submit(HANGS)
    assert task.live_jobs(later) == [later.job.identity.name] != [earlier.job.identity.name]

    with pytest.raises(Refused, match="was cleared"):
        stale.run(task.operator(HANGS))
    assert task.live_jobs(later) == [later.job.identity.name]


def test_exit_0_after_a_cancel_is_no_success_and_a_clear_keeps_the_checkpoint(task):
    handle = task.submit(SAVES_WHEN_STOPPED)
    task.wait_for_line(handle, "underway")

    task.backend(handle).cancel(handle.job)
    with pytest.raises(TrainingFailed) as caught:
        task.wait(handle)
    task.backend(handle).cancel(handle.job)

    assert caught.value.reason == "cancelled"
    assert is_final(caught.value)
    assert "clear 'train'" in str(caught.value)
    task.instance.clear()
    assert task.run(SAVES_WHEN_STOPPED, max_runtime="2h")["metrics"]["resumed_at"] == 5


def test_preemption_resumes_from_the_checkpoint_and_uses_no_retry(task):
    script = """
        if (checkpoints / "epoch").exists():
            report(resumed_at=int((checkpoints / "epoch").read_text()), attempt=attempt)
        else:
            (checkpoints / "epoch").write_text("5")
            time.sleep(600)
    """
    operator = task.operator(script, env={"MLTRAIN_CHECKPOINT_QUIET": "0.2"})
    context = task.instance.context(operator)
    submitted = copy.copy(context["task"])
    submitted.wait = False
    handle = JobHandle.from_json("job", submitted.execute(context))
    task.handles.append(handle)
    # Some services give no warning, so only what was stored before is sure to be kept.
    task.wait_for_line(handle, "Stored checkpoint")

    task.harness.preempt(handle.job)
    result = context["task"].execute(context)

    assert result["metrics"] == {"resumed_at": 5, "attempt": 2}


def test_a_hung_trainer_stops_at_max_runtime_with_nobody_watching(task):
    script = f"signal.signal(signal.SIGTERM, signal.SIG_IGN); {HANGS}"
    handle = task.submit(script, max_runtime=2, grace_period=1)

    task.wait_until_stopped(handle)

    with pytest.raises(TrainingFailed) as caught:
        task.wait(handle)
    assert caught.value.reason == "deadline"


def test_a_spent_budget_stops_the_job_for_good_after_a_last_checkpoint(task):
    # One unit a second: 95 pay for stopping, and the rest for training.
    budget = {"price_per_hour": 3600, "max_cost": 95 + task.patience / 24}
    for _ in range(2):
        with pytest.raises(TrainingFailed) as caught:
            task.run(SAVES_WHEN_STOPPED, **budget)
        assert caught.value.reason == "budget"
        assert is_final(caught.value)

    task.instance.clear()
    result = task.run(SAVES_WHEN_STOPPED, price_per_hour=3600, max_cost=100_000)

    assert result["metrics"]["resumed_at"] == 5


def test_the_sensors_timeout_cancels_the_job(task):
    handle = task.submit(HANGS)

    with pytest.raises(exceptions.AirflowSensorTimeout):
        task.wait(handle, timeout=1, deferrable=True)

    task.wait_until_stopped(handle)


def test_one_list_shows_the_live_job_and_the_service_holds_its_limit(task):
    handle = task.submit(HANGS)
    backend, job = task.backend(handle), handle.job
    task.wait_for_line(handle, "underway")

    listed = [each for each in backend.statuses(job.scope) if each.job.id == job.id]

    assert [(each.job.identity, each.state.is_live) for each in listed] == [(job.identity, True)]
    assert time.time() < job.expires < time.time() + 2 * 86400
