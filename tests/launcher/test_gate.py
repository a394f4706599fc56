"""A job that its task has gone on without never trains, and one that trains is never missed."""

import signal
import time

import pytest

from airflow_mltrain.launcher.protocol import paths
from tests.launcher.conftest import tree
from tests.launcher.test_ranks import start_all
from tests.support.network import free_port
from tests.support.servers import eventually

ENTERED, CLOSED = (paths.gate("g1", "job-1", name) for name in ("entered", "closed"))
TRAINER = 'print("training"); put(out / "model")'


def close_gate(task):
    (task.records / CLOSED).parent.mkdir(parents=True, exist_ok=True)
    (task.records / CLOSED).write_text("null")


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_start_that_is_shut_out_runs_nothing_and_stores_nothing(task, nodes):
    close_gate(task)

    for run in start_all(task, TRAINER, nodes, has_gate=True):
        assert "training" not in run.wait().fails("preempted").log
        assert "gone on without this job" in run.log

    assert tree(task.records) == {CLOSED: "null"}


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_job_is_inside_its_gate_until_its_result_is_stored(task, nodes):
    trainer = f'print("waiting"); wait_for("{task.records / CLOSED}"); {TRAINER}'
    runs = start_all(task, trainer, nodes, has_gate=True)
    for run in runs:
        run.until("waiting")
    assert (task.records / ENTERED).exists()

    close_gate(task)
    eventually(lambda: not (task.records / ENTERED).exists(), interval=0.001)

    assert task.result().succeeded


def test_a_rank_that_has_passed_the_gate_does_not_train_without_rank_0(task):
    follower = {"MLTRAIN_NODE_RANK": "1", "MLTRAIN_MASTER_ADDR": "127.0.0.1"}
    fields = {"launcher_port": free_port(), "meeting_timeout": 0.5}
    run = task.run(TRAINER, nodes=2, node_env=follower, has_gate=True, **fields)

    assert run.status != 0
    assert "training" not in run.log
    assert not (task.records / ENTERED).exists()


@pytest.mark.parametrize(("how", "is_inside"), [(signal.SIGTERM, False), (signal.SIGKILL, True)])
def test_only_a_start_that_is_known_to_have_ended_has_left(task, how, is_inside):
    trainer = (
        'print("waiting"); parent = os.getppid()\nwhile os.getppid() == parent: time.sleep(0.02)'
    )
    task.start(trainer, has_gate=True).until("waiting").stop(how)

    assert (task.records / ENTERED).exists() == is_inside


def test_a_duplicate_that_leaves_does_not_hide_the_one_that_trains(task):
    def start(instance):
        fields = {"instance_env": "JOB_ID", "node_env": {"JOB_ID": instance}}
        return task.start("hang()", has_gate=True, **fields)

    first = start("1").until("waiting")
    close_gate(task)
    start("2").wait().fails("preempted")

    assert (task.records / ENTERED).exists()
    first.stop()


def test_a_job_stops_at_the_time_after_which_its_task_counts_it_as_gone(task):
    run = task.start("hang()", has_gate=True, ends_by=time.time() + 3, max_runtime=3600)

    assert "at its deadline" in run.wait().fails("deadline").report.message
    assert not (task.records / ENTERED).exists()


def test_a_job_that_gets_its_node_after_that_time_stores_nothing(task):
    task.run(TRAINER, has_gate=True, ends_by=time.time() - 1).fails("deadline")

    assert tree(task.records) == {}
