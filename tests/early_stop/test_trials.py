"""Real trials on this machine, through crashes, retries and clears."""

import json
from pathlib import Path

import pytest

from airflow_mltrain import (
    K8sTrainingJob,
    ProvisionPool,
    ScaleToZero,
    SubmitBatchTask,
    Train,
    TrainingFailed,
)
from airflow_mltrain.cli import main
from airflow_mltrain.config import settings
from airflow_mltrain.lifecycle.progress import PROGRESS_KEY
from airflow_mltrain.lifecycle.waiting import Poller
from airflow_mltrain.model.waits import Done
from airflow_mltrain.operators.failing import exceptions
from airflow_mltrain.targets import Local
from tests.support.servers import eventually
from tests.support.tasks import trials

SCRIPT = """
import json, os, pathlib, sys, time
loss, seconds, code = sys.argv[1:]
state = pathlib.Path(os.environ["MLTRAIN_CHECKPOINT_DIR"], "state.json")
print("resumed" if state.exists() else "fresh", flush=True)
state.write_text("{}")
with open(os.environ["MLTRAIN_METRICS_FILE"], "a") as file:
    for epoch in range(1, 5):
        print(json.dumps({"epoch": epoch, "loss": float(loss)}), file=file)
time.sleep(float(seconds))
sys.exit(int(code))
"""
LONG = 60
Skip = exceptions.AirflowSkipException


@pytest.fixture(params=[K8sTrainingJob, Train])
def trial(request, local_root):
    def make(loss, seconds=0, code=0, **arguments):
        where = {"conn_id": "local"}
        if request.param is Train:
            where = {"targets": [Local(), Local(env={"SECOND": "1"})]}
        return request.param(
            task_id="trial",
            command=["python", "-c", SCRIPT, *map(str, (loss, seconds, code))],
            checkpoint_marker="state.json",
            **{"early_stop": "loss", "poll_interval": 0.1, "retries": 1, **where, **arguments},
        )

    return make


def stopped(instance, operator):
    with pytest.raises(Skip):
        instance.run(operator)
    return instance.xcoms["return_value"]


def test_a_trial_that_turns_nan_is_stopped_and_the_command_line_says_so(trial, capfd):
    good, poor = trials(2)
    good.run(trial(1))

    assert stopped(poor, trial("nan", LONG))["metrics"]["loss"] is None

    name = poor.xcoms[PROGRESS_KEY]["job"]
    for command in (["list"], ["show", name]):
        capfd.readouterr()
        assert main(["jobs", *command, "--conn-id", "local"]) == 0
        said = capfd.readouterr().out
        assert ("early_stop has ended this trial" in said, "failed " in said) == (True, False)


@pytest.mark.parametrize("who", ["a new triggerer", "a retry"])
def test_whoever_comes_after_a_waiter_that_died_keeps_its_decision(trial, task_log, who):
    good, poor = trials(2)
    good.run(trial(1))
    context = poor.context(operator := trial(2, LONG, deferrable=True))
    with pytest.raises(exceptions.TaskDeferred) as deferred:
        context["task"].execute(context)
    row = deferred.value.trigger.poller

    def end_of(poller):
        return eventually(lambda: isinstance(it := poller.poll(), Done) and it, 30, 0.1).value

    end_of(Poller.from_json(json.loads(row)))

    if who == "a retry":
        result = stopped(poor, operator)
    else:
        result = end_of(Poller.from_json(json.loads(row)))["result"]
    assert (result["state"], result["attempts"]) == ("stopped", 1)
    assert sum(line.startswith("Submitted job") for line in task_log) == 2


def test_a_trial_that_has_finished_by_the_time_that_it_is_seen_is_not_stopped(trial):
    good, poor = trials(2)
    good.run(trial(1))

    assert poor.run(trial(2))["state"] == "succeeded"


def test_a_trial_that_is_cleared_alone_resumes_and_runs_to_its_end(trial, task_log):
    good, poor = trials(2)
    good.run(trial(1))
    good.state = "success"
    stopped(poor, operator := trial(2, 3))

    poor.clear()

    assert poor.run(operator)["state"] == "succeeded"
    assert "resumed" in task_log


def test_after_a_clear_of_all_no_trial_is_held_to_an_earlier_value(trial):
    first, second = trials(2)
    first.run(trial(1))
    stopped(second, trial(2, LONG))

    first.clear(), second.clear()

    assert second.run(trial(20, 1.5))["state"] == "succeeded"
    assert stopped(first, trial(30, LONG))["metrics"]["loss"] == 30


def test_a_trial_from_the_cache_still_stops_those_that_it_beat(trial):
    for is_cached in (False, True):
        good, poor = trials(2)

        assert good.run(trial(1, cache="1d"))["cached"] is is_cached
        assert stopped(poor, trial(2, LONG, cache="1d"))["cached"] is False


def test_a_leader_that_has_failed_stops_nobody(trial):
    leader, other = trials(2)
    with pytest.raises(TrainingFailed, match="exit_code"):
        leader.run(trial(1, 1.5, code=1))

    assert other.run(trial(2, 1.5))["state"] == "succeeded"


def test_a_ledger_that_is_damaged_meanwhile_costs_no_training(trial, task_log):
    good, poor = trials(2)
    good.run(trial(1))
    context = poor.context(trial(2, 1.5, deferrable=True))
    with pytest.raises(exceptions.TaskDeferred) as deferred:
        context["task"].execute(context)
    (page,) = Path(settings.local_root()).glob("runs/mltrain-sweeps/*/000001.json")
    page.write_text("{")

    poller = Poller.from_json(json.loads(deferred.value.trigger.poller))
    done = eventually(lambda: isinstance(it := poller.poll(), Done) and it, 30, 0.1)

    assert done.value["result"]["state"] == "succeeded"
    assert any("early_stop cannot compare the trial now" in line for line in task_log)


def test_a_metric_that_is_never_reported_gets_a_warning_with_those_that_are(trial):
    (warning, *_) = trials(1)[0].run(trial(1, early_stop="val_loss"))["warnings"]

    assert "3 report(s) of 'val_loss', and got 0" in warning
    assert warning.endswith("The metrics that are reported: loss.")


def test_a_pool_is_freed_without_complaint_after_a_stop(local_root):
    good, poor, steps = trials(3)
    steps.map_index = -1
    pool = steps.run(ProvisionPool(task_id="pool", conn_id="local"))

    def on_the_pool(*arguments):
        command = ["python", "-c", SCRIPT, *map(str, arguments), "0"]
        return SubmitBatchTask(
            task_id="trial", compute=pool, command=command, early_stop="loss", poll_interval=0.1
        )

    used = good.run(on_the_pool(1, 0)), stopped(poor, on_the_pool(2, LONG))

    usage = steps.run(ScaleToZero(task_id="down", compute=pool))
    assert usage["node_seconds"] == pytest.approx(sum(it["node_seconds"] for it in used), abs=0.5)
