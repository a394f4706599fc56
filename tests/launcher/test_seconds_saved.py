"""The launcher says how much training its checkpoint holds, and never more than it does."""

import json
import time

import pytest

from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.launcher.protocol.report import ACTIVITY_PREFIX
from tests.launcher.conftest import at

SAVE = """
def save(step):
    for name in ("pytorch_model.bin", "trainer_state.json"):
        put(saved / f"checkpoint-{step}" / name, str(step))
"""


def logged(run):
    lines = (run.folder / "stdout").read_text().splitlines()
    told = [json.loads(it.split(ACTIVITY_PREFIX)[1]) for it in lines if ACTIVITY_PREFIX in it]
    return [seconds for each in told for seconds in each.get("saved", {}).values()]


def recorded(task):
    return json.loads((task.records / paths.ACTIVITY).read_text())["saved"]


def test_a_checkpoint_holds_the_time_until_it_was_saved_over_all_starts(task):
    saves_and_goes_on = f"{SAVE}time.sleep(1.5); save(1); print('at', time.time())\n"
    saves_and_goes_on += "time.sleep(0.7); put(saved / 'train.log'); sys.exit(1)"
    began = time.time()
    first = task.run(saves_and_goes_on).fails("exit_code")
    saved_at = float(first.log.split("at ")[1].split()[0])

    assert logged(first)[0] == 0
    # A busy launcher notes the command's start late, and so counts less.
    assert 0.4 < (held := logged(first)[-1]) < saved_at - began
    assert recorded(task) == {"g1/job-1": held}

    saves_when_stopped = f"{SAVE}signal.signal(15, lambda *_: (save(2), sys.exit())); "
    second = task.start(saves_when_stopped + "time.sleep(1); hang()", job="job-2")
    second.until("waiting").stop().fails("preempted")

    assert logged(second)[0] == held
    assert recorded(task) == {"g1/job-2": logged(second)[-1]}
    assert logged(second)[-1] > held + 0.2


@pytest.mark.parametrize(
    ("ending", "later", "counts"),
    [
        (1, {"generation": "g2"}, True),
        (1, {"generation": "g2", "digest": "d2"}, False),
        (1, {"job": "tomorrow-1"}, False),
        (0, {"generation": "g2"}, False),
    ],
)
def test_only_this_unfinished_training_counts_in_a_checkpoint(
    task, tmp_path, ending, later, counts
):
    place = {"checkpoints": at(tmp_path / "kept"), "checkpoints_are_users": True}
    task.run(f"{SAVE}time.sleep(1); save(1); sys.exit({ending})", **place)

    run = task.run("assert resume_from; sys.exit(7)", **place, **later)

    assert run.report.exit_code == 7
    assert (logged(run)[0] > 0) == counts


def test_a_file_dated_in_the_future_adds_nothing(task):
    trainer = f"{SAVE}save(1)\nfor it in saved.rglob('*'): os.utime(it, (time.time() + 3600,) * 2)"
    assert logged(task.run(trainer).succeeds())[-1] < 60
