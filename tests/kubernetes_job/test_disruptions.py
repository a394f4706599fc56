"""Evictions, preemptions, lost nodes and deletions: no false success, and no second trainer."""

import itertools
import math

import pytest

from airflow_mltrain import TrainingFailed
from airflow_mltrain.model import clock
from airflow_mltrain.model.status import State
from tests.support.servers import eventually

BARE = {"launcher": False, "storage": None}
RESUMES = """
    def save(*_):
        time.sleep(1)
        (checkpoints / "epoch").write_text("5")
        print("saved", "on SIGTERM")
        sys.exit(0)
    if (checkpoints / "epoch").exists():
        report(resumed_at=int((checkpoints / "epoch").read_text()))
    else:
        signal.signal(signal.SIGTERM, save)
        print("under" + "way")
        time.sleep(600)
"""


def failure_of(task):
    with pytest.raises(TrainingFailed) as caught:
        task.result(120)
    return caught.value


def assert_never_overlapped(runs):
    for earlier, later in itertools.pairwise(runs):
        assert earlier.main.ended <= later.main.started


def test_an_evicted_pod_resumes_from_its_checkpoint_after_it_has_ended(training, task_log):
    task = training.start(RESUMES)
    pod = training.running_pod("underway")
    eventually(lambda: pod.main.log.followers)

    training.cluster.api.evict(pod.name)

    result = task.result(120)
    assert (result["metrics"], result["attempts"]) == ({"resumed_at": 5}, 2)
    assert training.instance.try_number == 1
    assert task_log.count("saved on SIGTERM") == 1
    assert {run.job for run in training.cluster.node.pods()} == {pod.job}
    assert_never_overlapped(training.cluster.node.pods())


def test_ranks_restart_together_when_one_is_evicted(training):
    node = training.cluster.node
    task = training.start(RESUMES, nodes=2)
    eventually(lambda: sum("underway" in run.main.log.text() for run in node.running()) == 2)

    training.cluster.api.evict(next(run.name for run in node.running() if run.rank == 1))

    assert task.result(120)["metrics"] == {"resumed_at": 5}
    old, new = node.pods()[:2], node.pods()[2:]
    assert len(new) == 2
    assert max(run.main.ended for run in old) <= min(run.main.started for run in new)


def test_the_schedulers_preemptions_count_against_max_preemptions(training):
    cluster = training.cluster
    node = cluster.add_node("small", labels={"pool": "small"}, capacity={"nvidia.com/gpu": "1"})
    node.scripted = True
    urgent = {"kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 1000}
    cluster.api.create(urgent)
    one_gpu = {"gpus": 1, "node_selector": {"pool": "small"}, **BARE}
    task = training.start(max_preemptions=0, **one_gpu)
    eventually(node.running)

    priority = {"spec": {"template": {"spec": {"priorityClassName": "urgent"}}}}
    type(training)(training.harness).submit(overrides=priority, **one_gpu)

    assert failure_of(task).reason == "preempted"


def test_a_bare_command_that_exits_0_when_it_is_evicted_has_not_succeeded(training):
    node = training.cluster.node
    node.scripted = True
    job = training.submit(**BARE)
    first = training.running_pod()
    first.main.exit_code_on_sigterm = 0

    training.cluster.api.evict(first.name)

    eventually(lambda: not training.backend.status(job).state.is_live)
    eventually(lambda: not training.cluster.api.list("pods"))
    assert training.backend.status(job).failure.reason == "preempted"


def test_the_time_of_an_evicted_pod_still_counts_once_the_pod_is_gone(training):
    training.cluster.node.scripted = True
    job = training.submit(**BARE)
    eventually(lambda: (training.backend.status(job).run_seconds or 0) > 3)

    training.cluster.api.evict(training.running_pod().name)

    eventually(lambda: not training.cluster.api.list("pods"))
    eventually(lambda: not training.backend.status(job).state.is_live)
    assert training.backend.status(job).run_seconds >= 2


def test_a_pod_that_someone_deletes_is_resumed_like_an_evicted_one(training):
    task = training.start(RESUMES)

    training.cluster.api.delete("pods", training.running_pod("underway").name)

    assert task.result(120)["metrics"] == {"resumed_at": 5}


def lose_the_node(training, task_log, **arguments):
    """Taint it as the node controller does once heartbeats stop. The cluster then evicts."""
    cluster = training.cluster
    node = cluster.add_node("doomed", labels={"pool": "spot"})
    node.scripted = True
    unreachable = {"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"}
    task = training.start(
        node_selector={"pool": "spot"},
        tolerations=[{**unreachable, "operator": "Exists", "tolerationSeconds": 0}],
        **BARE,
        **arguments,
    )
    eventually(lambda: any("The job is running" in line for line in task_log))
    spare = cluster.add_node("spare", labels={"pool": "spot"})
    node.disconnect()
    cluster.api.patch("nodes", node.name, {"spec": {"taints": [unreachable]}})
    eventually(lambda: any("Waiting for the pod" in line for line in task_log))
    return task, node, spare


def test_a_lost_nodes_job_goes_on_once_its_pod_is_known_to_have_ended(training, task_log):
    task, node, spare = lose_the_node(training, task_log)
    assert spare.pods() == []

    node.reconnect()

    assert task.result(120)["state"] == "succeeded"
    assert_never_overlapped([*node.pods(), *spare.pods()])
    assert len(spare.pods()) == 1


def test_a_node_that_never_answers_fails_the_task_as_lost(training, task_log, skip_time):
    task, node, spare = lose_the_node(training, task_log, max_queue_time="10m")

    def has_ended():
        skip_time(60)
        return task.done()

    eventually(has_ended, interval=0.1)
    failure = failure_of(task)
    assert failure.reason == "lost"
    assert "The node doomed has not confirmed" in str(failure)

    task = training.start(**BARE)
    eventually(has_ended, interval=0.1)
    assert failure_of(task).reason == "lost"
    assert (len(node.running()), spare.pods(), training.cluster.node.pods()) == (1, [], [])


def test_a_pod_that_vanishes_is_no_success(training):
    task = training.start(RESUMES)

    training.cluster.api.delete("pods", training.running_pod("underway").name, gracePeriodSeconds=0)

    assert failure_of(task).reason == "lost"


def test_a_deleted_jobs_pod_counts_as_live_until_it_has_ended(training):
    training.cluster.node.scripted = True
    job = training.submit(grace_period=600, **BARE)
    pod = training.running_pod()
    pod.main.exit_code_on_sigterm = None

    training.cluster.api.delete("jobs", job.id)

    assert training.backend.status(job).state is State.STOPPING
    pod.main.finish(143)
    eventually(lambda: training.backend.status(job) is None)


@pytest.mark.parametrize("status", [401, 429, 503])
def test_a_ten_minute_outage_fails_no_training(training, skip_time, monkeypatch, status):
    cluster, real_sleep, slept = training.cluster, clock.sleep, []
    cluster.node.scripted = True

    def sleep(seconds):
        if not slept:
            pod = training.running_pod()
            cluster.proxy.fail(status, times=math.inf)
            pod.main.finish()
        if sum(slept) < 600:
            slept.append(seconds)
            skip_time(seconds)
        else:
            cluster.proxy.heal()
            real_sleep(0.2)

    monkeypatch.setattr(clock, "sleep", sleep)

    assert training.run(launcher=False, storage=None)["state"] == "succeeded"
    assert sum(slept) >= 600
    assert len(cluster.api.list("jobs")) == len(cluster.node.pods()) == 1
