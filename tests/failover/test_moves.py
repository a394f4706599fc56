"""Real local jobs that move between two pools of one slot each."""

import threading
import time

import pytest

from airflow_mltrain import ProvisionPool, SubmitBatchTask, Train, TrainingFailed, backends
from airflow_mltrain.lifecycle.handle import JobHandle
from airflow_mltrain.model import clock
from airflow_mltrain.targets import Local, Vertex
from airflow_mltrain.testing import run
from tests.support.servers import eventually
from tests.support.tasks import TaskInstance, is_final

SCRIPT = """
import os, pathlib, sys, time
with open(os.environ["TRACE"], "a") as trace:
    print(os.environ.get("WHERE"), file=trace)
while os.path.exists(os.environ["TRACE"] + ".hold"):
    time.sleep(0.05)
pathlib.Path(os.environ["MLTRAIN_OUTPUT_DIR"], "model").write_text("weights")
sys.exit(int(os.environ.get("CODE", 0)))
"""


class Crash(BaseException):
    pass


@pytest.fixture
def trace(tmp_path):
    (file := tmp_path / "trace").touch()
    return file


@pytest.fixture
def train(local_root, trace):
    def make(listed, **arguments):
        arguments["env"] = {"TRACE": str(trace), **arguments.get("env", {})}
        defaults = {"command": ["python", "-c", SCRIPT], "poll_interval": 0.1, "grace_period": 1}
        return Train(task_id="train", targets=listed, **defaults | arguments)

    return make


@pytest.fixture
def full(local_root):
    """A target whose one slot is taken."""
    run(ProvisionPool(task_id="pool", conn_id="local", name="full"))
    hog = SubmitBatchTask(
        task_id="hog", conn_id="local", compute="full", command=["sleep", "600"], wait=False
    )
    handle = JobHandle.from_json("job", run(hog))
    eventually(lambda: handle.open_backend().status(handle.job).state == "running", what="the hog")
    return Local(compute="full", try_for=0.5, env={"WHERE": "full"}, price_per_hour=3600)


@pytest.fixture
def skip_ahead(monkeypatch, task_log):
    """Moves the clock once so many turns have given way, however long those take."""

    def arrange(seconds, after_turns):
        def now():
            turns = sum("gives way. no_capacity" in line for line in task_log)
            return time.time() + (seconds if turns >= after_turns else 0)

        monkeypatch.setattr(clock, "now", now)

    return arrange


def free(where="free", **more):
    return Local(env={"WHERE": where}, **more)


def crash_once_it_trains(instance, operator, trace, monkeypatch):
    sleep, own = clock.sleep, threading.current_thread()

    def sleep_or_crash(seconds):
        if trace.read_text() and threading.current_thread() is own:
            raise Crash
        sleep(seconds)

    trace.with_suffix(".hold").touch()
    with monkeypatch.context() as patch:
        patch.setattr(clock, "sleep", sleep_or_crash)
        with pytest.raises(Crash):
            instance.run(operator)


@pytest.mark.parametrize("deferrable", [False, True])
def test_a_full_target_gives_way_and_costs_nothing(train, full, trace, task_log, deferrable):
    instance = TaskInstance()

    result = instance.run(
        train([full, free(price_per_hour=36)], max_cost=900, deferrable=deferrable)
    )

    assert trace.read_text().split() == ["free"]
    assert (result["target"], result["attempts"]) == (1, 1)
    assert result["cost"] == pytest.approx(result["node_seconds"] / 100, abs=0.001)
    shown = instance.xcoms["mltrain_progress"]
    endings = [(job["target"]["index"], job["ending"]) for job in shown["jobs"]]
    assert (endings, shown["cost"]) == ([(0, "no_capacity"), (1, "succeeded")], result["cost"])
    said = "\n".join(task_log)
    assert "gives way. no_capacity" in said
    assert "900.00 of max_cost" in said


def test_a_failure_of_the_trainer_never_moves_the_job(train, full, trace):
    instance, listed = TaskInstance(), [full, free("second"), free("third")]

    for _ in range(2):
        with pytest.raises(TrainingFailed, match="exit_code"):
            instance.run(train(listed, env={"CODE": 3}, retries=1))

    assert trace.read_text().split() == ["second", "second"]


def test_the_search_ends_with_max_queue_time_and_names_each_target(train, full, skip_ahead):
    instance = TaskInstance()
    skip_ahead(600, after_turns=2)

    with pytest.raises(TrainingFailed) as failure:
        instance.run(train([full, full], max_queue_time=600))

    assert (failure.value.reason, is_final(failure.value)) == ("no_capacity", False)
    assert "targets[1] (This machine, full): no_capacity" in str(failure.value)
    assert instance.xcoms["mltrain_progress"]["state"] == "failed"


def test_only_the_clock_turns_the_job_to_the_sure_target(train, full, task_log, skip_ahead):
    skip_ahead(3 * 3600, after_turns=2)

    result = run(train([full, free("sure")], expected_runtime="8h", finish_within="12h"))

    assert (result["target"], result["warnings"]) == (1, [])
    assert sum(line.startswith("Trying targets[0]") for line in task_log) == 2
    assert any("the job turns to targets[1] (This machine) at" in line for line in task_log)
    assert any(line.startswith("Turning to the sure target") for line in task_log)


def test_a_target_that_the_money_does_not_reach_for_is_named(train, trace, task_log):
    listed = [free("dear", price_per_hour=900), free(price_per_hour=1), free(price_per_hour=4)]

    run(train(listed, expected_runtime="8h", finish_within="12h", max_cost=60))

    assert trace.read_text().split() == ["free"]
    assert any("max_cost leaves too little for targets[0] " in line for line in task_log)


def test_a_deadline_that_cannot_be_met_is_said_and_the_training_goes_on(train, trace, task_log):
    result = run(train([free("spot"), free("sure")], expected_runtime=600, finish_within=0.01))

    assert trace.read_text().split() == ["sure"]
    assert any("finish_within can no longer be met" in line for line in task_log)
    assert "after finish_within" in result["warnings"][0]


def test_a_retry_with_another_list_follows_the_job_that_is_live(train, trace, monkeypatch):
    instance = TaskInstance()
    crash_once_it_trains(instance, train([free("old")], retries=1), trace, monkeypatch)
    threading.Timer(1, trace.with_suffix(".hold").unlink).start()

    result = instance.run(train([free("new"), free("newer")], retries=1))

    assert (trace.read_text().split(), result["attempts"]) == (["old"], 1)


def test_a_clear_stops_the_job_of_a_target_that_has_left_the_list(
    train, trace, monkeypatch, local_root
):
    instance = TaskInstance()
    crash_once_it_trains(instance, train([free("old")]), trace, monkeypatch)
    instance.clear()

    run_and_look = train([free("new")], command=["sh", "-c", 'echo new >> "$TRACE"'])
    instance.run(run_and_look)

    assert trace.read_text().split() == ["old", "new"]
    assert backends.for_jobs("local", "local").statuses({"root": str(local_root)}) == []
    endings = [job["ending"] for job in instance.xcoms["mltrain_progress"]["jobs"]]
    assert endings == ["cancelled", "succeeded"]


def test_conn_id_local_runs_a_task_for_the_cloud_as_it_is(train, trace):
    listed = [Vertex(spot=True, price_per_hour=1.5), Vertex(price_per_hour=4.2)]
    cloudy = {"image": "pytorch/pytorch", "storage": "gs://ml/runs", "gpu_type": "A100"}
    limits = {"expected_runtime": "8h", "finish_within": "12h", "max_cost": 60}

    result = run(train(listed, conn_id="local", **cloudy, **limits))

    assert (trace.read_text().split(), result["state"]) == (["None"], "succeeded")
