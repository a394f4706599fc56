"""A hang is stopped and a failure is held, on every backend, with nobody watching."""

import threading

import pytest

from airflow_mltrain import TrainingFailed
from airflow_mltrain.lifecycle.verdict import Ending
from tests.support.servers import eventually
from tests.support.tasks import is_final

SPINS_ONCE = """\
import itertools, os, pathlib
epoch = pathlib.Path(os.environ["MLTRAIN_CHECKPOINT_DIR"], "epoch")
if not epoch.exists():
    epoch.write_text("3")
    sum(itertools.repeat(1))
pathlib.Path(os.environ["MLTRAIN_OUTPUT_DIR"], "model").write_text(epoch.read_text())
"""
FAILS = "print('train' + 'ing'); sys.exit(3)"


def test_a_spinning_trainer_stalls_with_nobody_watching_and_a_retry_resumes(task, tmp_path):
    (code := tmp_path / "code").mkdir()
    (code / "train.py").write_text(SPINS_ONCE)
    arguments = {"command": ["python", "train.py"], "code": str(code), "stall_timeout": 2}
    arguments["env"] = {"MLTRAIN_CHECKPOINT_QUIET": "0.2"}
    handle = task.submit(**arguments)

    task.wait_until_stopped(handle)

    with pytest.raises(TrainingFailed) as caught:
        task.wait(handle)
    assert caught.value.reason == "stalled"
    backend, job = task.backend(handle), handle.job
    assert Ending(handle, backend.status(job), backend.report(job)).failure.retryable
    assert "train.py, line 5, in <module>: sum(itertools.repeat(1))" in str(caught.value)
    assert task.harness.read(task.run(**arguments)["output_uri"], "model") == b"3"


def test_a_hold_ends_by_itself_inside_max_cost_and_is_billed(task):
    # One unit a second: 95 pay for stopping, and the rest for the command and the hold.
    seconds = task.patience / 24
    handle = task.submit(FAILS, keep_on_failure="1h", price_per_hour=3600, max_cost=95 + seconds)

    task.wait_until_stopped(handle)

    with pytest.raises(TrainingFailed, match="exited with code 3") as caught:
        task.wait(handle)
    assert caught.value.reason == "exit_code"
    assert seconds - 1 <= caught.value.cost <= 95 + seconds


@pytest.mark.parametrize("end", ["cancel", "preemption"])
def test_the_task_waits_for_the_hold_and_fails_with_the_first_reason(task, task_log, end):
    handle = task.submit(FAILS, keep_on_failure="1h")

    def end_the_hold():
        eventually(lambda: any("is held until" in line for line in task_log), task.patience)
        if end == "cancel":
            task.backend(handle).cancel(handle.job)
        else:
            task.harness.preempt(handle.job)

    (person := threading.Thread(target=end_the_hold)).start()
    with pytest.raises(TrainingFailed, match="exited with code 3") as caught:
        task.run(FAILS, keep_on_failure="1h")
    person.join()

    assert (caught.value.reason, is_final(caught.value)) == ("exit_code", False)
    assert sum(line.endswith("training") for line in task_log) == 1
    assert task.live_jobs(handle) == []
