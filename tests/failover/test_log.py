"""What the log says of a move, as a worker's file has it."""

import logging
import threading
from pathlib import Path

import pytest

from airflow_mltrain import Train
from airflow_mltrain.targets import Local
from tests.failover.test_moves import free, full  # noqa: F401
from tests.support.tasks import TaskInstance


@pytest.fixture
def on_the_worker(task_log):
    """Airflow empties the triggerer's file at each deferral."""
    lines, handler, own = [], logging.Handler(), threading.current_thread()
    handler.emit = lambda record: record.thread == own.ident and lines.append(record.getMessage())
    logging.getLogger("airflow_mltrain").addHandler(handler)
    yield lines
    logging.getLogger("airflow_mltrain").removeHandler(handler)


def train(listed, command, **arguments):
    return Train(task_id="train", targets=listed, command=command, poll_interval=0.1, **arguments)


@pytest.mark.parametrize("deferrable", [False, True])
def test_a_move_is_said_once_and_by_the_worker(full, task_log, on_the_worker, deferrable):  # noqa: F811
    TaskInstance().run(train([full, free()], ["true"], deferrable=deferrable))

    (said,) = (line for line in task_log if "It got no node" in line)
    assert said.startswith("targets[0] (This machine, full) gives way. no_capacity")
    assert said in on_the_worker


def test_what_was_said_at_the_start_is_not_said_again_at_a_resume(local_root, tmp_path, task_log):
    (code := tmp_path / "code").mkdir()
    for name, text in {"t.py": "", ".gitignore": "*.bin", "a.bin": ""}.items():
        (code / name).write_text(text)
    instance = TaskInstance()

    instance.run(train([Local()], ["sleep", "0.5"], code=str(code), image="x", deferrable=True))

    assert instance.deferrals
    assert sum("is shipped without a.bin" in line for line in task_log) == 1
    assert sum("these have no effect" in line for line in task_log) == 1


def test_the_worker_keeps_the_last_lines_of_a_job_that_was_preempted(local_root, on_the_worker):
    script = '[ "$MLTRAIN_ATTEMPT" != 1 ] || { echo step 7; sleep 1; kill $PPID; sleep 9; }'

    result = TaskInstance().run(train([Local()], ["sh", "-c", script], deferrable=True))

    assert result["attempts"] == 2
    (said,) = (line for line in on_the_worker if "  | step 7" in line)
    assert "step 7" in "".join(map(Path.read_text, Path(said.split()[-1]).iterdir()))
