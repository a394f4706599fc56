"""The local backend under a real scheduler, API server and triggerer."""

from pathlib import Path

import psutil
import pytest

from airflow_mltrain.backends.local import files
from airflow_mltrain.backends.local.jobs import is_alive
from airflow_mltrain.model.naming import TaskRef
from tests.staging.trees import Folder
from tests.support import digits
from tests.support.airflow import DagRun, descendants
from tests.support.servers import eventually

BOTH_MODES = pytest.mark.parametrize("deferrable", [False, True], ids=["blocking", "deferred"])
COUNTS = """
for line in range(400):
    print("line", line)
    if line == 200:
        wait_for_test()
"""


def lines(log):
    return [line for line in log if line.startswith("line ")]


@BOTH_MODES
def test_the_five_step_example_trains_a_good_model(airflow, deferrable):
    dag_id = "train_digits_deferred" if deferrable else "train_digits"
    # Stand first in the pool's queue, so that the sensor is sure to have something to wait for.
    pool = airflow.home / f"mltrain/pools/{TaskRef(airflow.url, dag_id, 'run', 'provision').key}-1"
    pool.mkdir(parents=True)
    with open(files.try_lock(pool / "queue")):
        run = airflow.trigger(dag_id, "run", epochs=25)
        run.wait_for_log("wait", "It waits for a free node")
        run.wait_for_task("wait", "deferred" if deferrable else "running")

    assert run.wait() == "success"

    result, log = run.xcom("wait"), run.log("wait")
    assert digits.score(Path(result["output_uri"], "model.joblib").read_bytes()) > 0.95
    assert [line.split()[1] for line in log if line.startswith("epoch ")] == [
        f"{epoch}/25" for epoch in range(1, 26)
    ]
    assert run.xcom("wait", "output_uri") == result["output_uri"]
    assert run.xcom("scale_down")["node_seconds"] == pytest.approx(result["node_seconds"], abs=0.2)


def test_the_sweep_picks_the_best_model_although_a_trial_failed(airflow):
    rates = ["0.00001", "1e999", "0.005"]  # The form takes the second, and the trainer does not.
    run = airflow.trigger("sweep_digits", learning_rates=rates, epochs=10)

    assert run.wait() == "success"

    assert run.task("trial", 1)["state"] == "failed"
    assert run.xcom("choose")["map_index"] == 2
    assert run.xcom("evaluate", "metrics")["test_accuracy"] > 0.95


@BOTH_MODES
def test_the_log_streams_while_the_job_runs_and_no_line_is_lost_or_repeated(
    airflow, trainer, deferrable
):
    script = trainer.script(
        "print(json.dumps({'loss': 1.5}), file=open(os.environ['MLTRAIN_METRICS_FILE'], 'a'), "
        f"flush=True){COUNTS}"
    )
    run = airflow.trigger("once", script=script, deferrable=deferrable)
    run.wait_for_log("train", "underway")
    run.wait_for_task("train", "deferred" if deferrable else "running")

    def curves():
        progress = run.xcom("train", "mltrain_progress")
        return progress["state"] == "running" and progress["curves"]["points"]

    assert eventually(curves, interval=0.3) == {"loss": [[1, 1.5]]}
    trainer.let_go()
    assert run.wait() == "success"
    assert lines(run.log("train")) == [f"line {number}" for number in range(400)]
    assert run.xcom("train", "mltrain_progress")["state"] == "succeeded"


def test_a_rescheduled_sensor_frees_its_worker_and_repeats_no_line(airflow, trainer):
    run = airflow.trigger("rescheduled", script=trainer.script(COUNTS))
    run.wait_for_log("wait", "underway")
    run.wait_for_task("wait", "up_for_reschedule")

    trainer.let_go()

    assert run.wait() == "success"
    assert lines(run.log("wait")) == [f"line {number}" for number in range(400)]


@BOTH_MODES
def test_a_failing_trainer_fails_the_run_and_the_pool_is_still_freed(airflow, deferrable):
    script = "import sys, time; time.sleep(2); print('loss is', 'nan'); sys.exit(3)"
    run = airflow.trigger("on_a_pool", script=script, deferrable=deferrable)

    assert run.wait() == "failed"

    assert [run.task(name)["state"] for name in ("train", "down")] == ["failed", "success"]
    (error,) = [text for text in run.log("train") if text.startswith("exit_code: ")]
    assert "| loss is nan" in error


def test_exit_0_with_an_output_that_cannot_be_stored_is_a_failure(airflow, trainer):
    place = trainer.folder / "models"
    script = trainer.script(
        "pathlib.Path(os.environ['MLTRAIN_OUTPUT_DIR'], 'model').write_text('weights')\n"
        f"subprocess.run(['rm', '-rf', {str(place)!r}]); pathlib.Path({str(place)!r}).touch()"
    )
    run = airflow.trigger("once", script=script, output_uri=str(place / "digits"))

    assert run.wait() == "failed"
    assert any(text.startswith("storage: ") for text in run.log("train"))


def test_exit_0_because_it_was_told_to_stop_is_a_failure(airflow, trainer):
    script = trainer.script(
        "signal.signal(signal.SIGTERM, lambda *_: sys.exit(0)); wait_for_test()"
    )
    run = airflow.trigger("once", script=script, max_runtime=3)

    assert run.wait() == "failed"
    assert any(text.startswith("deadline: ") for text in run.log("train"))


def test_after_sigkill_the_retry_attaches_and_a_clear_trains_again(airflow, trainer):
    run = airflow.trigger("retried", script=trainer.script("wait_for_test()"))
    run.wait_for_log("train", "underway")
    pid = run.task("train")["pid"]
    (worker,) = [each for each in descendants(airflow.services["scheduler"]) if each.pid == pid]

    worker.kill()
    run.wait_for_log("train", "Attached to job")
    trainer.let_go()

    assert run.wait() == "success"
    assert (run.task("train")["try_number"], len(trainer.starts)) == (2, 1)

    run.clear("train")

    assert run.wait_for_task("train")["state"] == "success"
    assert len(trainer.starts) == 2


def test_a_retry_resumes_from_a_whole_checkpoint_and_never_from_half_of_one(airflow, trainer):
    script = trainer.script("""
files = [checkpoints / "weights", checkpoints / "optimizer"]
if files[0].exists():
    print("resumed from", [file.read_text() for file in files])
    sys.exit()
for file in files:
    file.write_text("epoch 1")
wait_for_test()
files[0].write_text("epoch 2")
os.kill(os.getpid(), signal.SIGKILL)
""")
    run = airflow.trigger("retried", script=script, deferrable=True)
    run.wait_for_log("train", "Stored checkpoint")

    trainer.let_go()

    assert run.wait() == "success"
    assert "resumed from ['epoch 1', 'epoch 1']" in run.log("train")
    assert run.xcom("train")["attempts"] == 2


@BOTH_MODES
def test_marking_the_task_failed_stops_the_job_and_its_children(airflow, trainer, deferrable):
    script = trainer.script(
        "subprocess.Popen(['sleep', '600'])\n"
        "subprocess.Popen(['sleep', '600'], start_new_session=True)\n"
        "time.sleep(2); wait_for_test()"
    )
    run = airflow.trigger("once", script=script, deferrable=deferrable)
    run.wait_for_log("train", "underway")
    run.wait_for_task("train", "deferred" if deferrable else "running")
    if deferrable:
        run.wait_for_log("train", "starting")
    family = [parent := psutil.Process(trainer.starts[0]), *parent.children()]
    assert len(family) == 3

    run.mark("train", "failed")

    eventually(lambda: not any(map(is_alive, family)), what="the job and its children to stop")


def test_a_new_model_schedules_the_dag_that_evaluates_it(airflow, scheduling):
    training = airflow.trigger("publish_model")
    assert training.wait() == "success"

    (started,) = eventually(
        lambda: airflow.call("GET", "dags/evaluate_model/dagRuns")["dag_runs"], 240, 0.5
    )

    evaluation = DagRun(airflow, "evaluate_model", started["dag_run_id"])
    assert (started["run_type"], evaluation.wait()) == ("asset_triggered", "success")
    result = training.xcom("train")
    (event,) = airflow.call("GET", f"{evaluation.path}/upstreamAssetEvents")["asset_events"]
    assert event["extra"] == {"output_uri": result["output_uri"], "metrics": result["metrics"]}
    model = Path(result["output_uri"], "model.joblib").read_bytes()
    assert evaluation.xcom("evaluate", "metrics", 0)["test_accuracy"] == digits.score(model)

    newer = {"asset_id": event["asset_id"], "extra": {"output_uri": "/newer"}}
    airflow.call("POST", "assets/events", json=newer)
    evaluation.clear("new_models")
    evaluation.wait_for_task("new_models")
    assert [each["model"] for each in evaluation.xcom("new_models")] == [result["output_uri"]]


def test_a_cleared_training_refuses_what_a_later_run_has_staged(airflow, tmp_path):
    Folder(tmp_path).write({"labels/y": b"1", "lake/mon": b"1", "lake/tue": b"2"})
    runs = []
    for day in ("mon", "tue"):
        runs.append(airflow.trigger("one_destination", folder=str(tmp_path), day=day))
        assert runs[-1].wait() == "success"
        assert f"has ./a/{day} ./b/{day} ./y/y" in runs[-1].log("train")

    runs[0].clear("train")

    assert runs[0].wait() == "failed"
    assert any(f"{runs[1].run_id} has changed it" in line for line in runs[0].log("train"))


def test_of_two_items_with_one_key_one_is_refused(airflow):
    run = airflow.trigger("one_key_twice")

    assert run.wait() == "failed"
    tasks = [run.task("train", index) for index in range(3)]
    assert sorted((each["rendered_map_index"], each["state"]) for each in tasks) == [
        ("berlin", "failed"),
        ("berlin", "success"),
        ("lyon", "success"),
    ]
    assert any("is also the key of item" in line for line in run.log("train"))


def test_a_hung_trainer_stops_at_max_runtime_although_airflow_is_dead(airflow, trainer, request):
    script = trainer.script("signal.signal(signal.SIGTERM, signal.SIG_IGN); wait_for_test()")
    run = airflow.trigger("once", script=script, max_runtime=15)
    hung = psutil.Process(eventually(lambda: trainer.starts, timeout=240)[0])
    run.wait_for_log("train", "Submitted job")

    airflow.stop()
    request.addfinalizer(airflow.start)

    assert is_alive(hung)
    eventually(lambda: not is_alive(hung), what="the trainer to be stopped")
