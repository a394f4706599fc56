"""After a failure the node stays for a shell, and the failure stands however that ends."""

import json
import signal
import subprocess
import time

import pytest

from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.launcher.protocol.shell import script_in
from tests.launcher.conftest import tree
from tests.launcher.test_ranks import start_all
from tests.support.servers import eventually

FAILS = "put(out / 'half.txt', env.get('NOTE', 'first')); print('training'); sys.exit(3)"
HELD = {"keep_on_failure": 600, "submission": "s1"}


def held(task, run):
    run.until("is held until")
    eventually(lambda: (task.records / paths.result("g1")).exists(), what="the first result")
    return run


def enter(run, text, rank=0):
    command = ["sh", script_in(str(run.folder / "work"), rank)]
    return subprocess.run(command, input=text, capture_output=True, text=True, timeout=60)


def phases(task):
    [marks] = json.loads((task.records / paths.ACTIVITY).read_text())["phases"].values()
    return [phase for phase, _ in marks]


def test_all_is_stored_before_the_hold_and_its_time_is_counted_after(task):
    run = held(task, task.start(FAILS, keep_on_failure=2))

    assert (task.result().reason, phases(task)[-1]) == ("exit_code", "held")
    assert tree(task.failed_output()) == {"half.txt": "first"}
    assert "mltrain jobs shell job-1" in task.stored_log()
    assert run.wait().fails("exit_code").status == 3
    assert task.result().run_seconds >= 2
    assert phases(task)[-2:] == ["held", "stopped"]
    assert not list((run.folder / "work").iterdir())


def test_a_second_run_in_the_shell_has_the_secrets_and_leaves_storage_alone(task):
    secret = {"secrets": {"TOKEN": "env"}, "node_env": {"TOKEN": "hunter2-hunter2"}}
    run = held(task, task.start(FAILS, **HELD, **secret))

    done = enter(run, 'export NOTE=second; eval "$MLTRAIN_COMMAND"; echo "$? ${#TOKEN}"')

    assert done.stdout == "training\n3 15\n"
    assert tree(task.failed_output()) == {"half.txt": "first"}
    on_disk = [path.read_bytes() for path in task.folder.rglob("*") if path.is_file()]
    assert not any(b"hunter2" in text for text in [*on_disk, done.stderr.encode()])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_job_that_loses_its_node_during_the_hold_does_not_train_again(task, number):
    held(task, task.start(FAILS, **HELD)).stop(number)

    again = task.run(FAILS, **HELD).fails("exit_code")

    assert "training" not in again.log
    assert (again.report.exit_code, again.report.attempts, again.status) == (3, 1, 1)
    assert "training" in task.run(FAILS, submission="of its namesake").log


@pytest.mark.parametrize("is_a_lease", [False, True])
def test_a_limit_ends_the_hold_and_is_not_the_reason(task, is_a_lease):
    limit = {"deadline": time.time() + 5} if is_a_lease else {"max_runtime": 2}

    run = task.run(FAILS, **HELD, **limit, limit_reason="budget").fails("exit_code")

    assert "which is the job's limit" in run.log
    assert (run.status, run.report.retryable, run.report.is_held) == (3, True, True)


@pytest.mark.parametrize(
    ("script", "fields", "reason", "is_held"),
    [
        ("pass", {"setup": ["false"]}, "setup_failed", True),
        ("hang()", {"stall_timeout": 0.3}, "stalled", True),
        ("pass", {"output_dir": "empty"}, "storage", True),
        ("pass", {"secrets": {"ABSENT": "env"}}, "setup_failed", False),
        ("hang()", {"max_runtime": 0.5}, "deadline", False),
        ("os.kill(os.getppid(), signal.SIGTERM); hang()", {}, "preempted", False),
        ("pass", {}, None, False),
    ],
)
def test_only_a_failure_with_something_to_look_at_is_held(task, script, fields, reason, is_held):
    run = task.run(script, keep_on_failure=0.1, **fields)

    assert (run.report.reason, "is held until" in run.log) == (reason, is_held), run.log


def test_every_rank_is_held_for_as_long_as_rank_0(task):
    script = "sys.exit(3) if env['MLTRAIN_NODE_RANK'] == '1' else hang()"
    first, second = start_all(task, script, **HELD)
    held(task, first)

    assert enter(second, "echo $MLTRAIN_NODE_RANK", rank=1).stdout == "1\n"
    assert second.process.poll() is None
    first.stop()

    for run in (first, second.wait()):
        assert (run.fails("exit_code").status, run.report.rank) == (3, 1)


def test_a_command_that_its_own_timeout_ends_is_held_on_every_rank(task):
    runs = start_all(task, "sys.exit(124)", keep_on_failure=0.5)

    for run in runs:
        assert "The hold has ended" in run.wait().fails("exit_code").log
