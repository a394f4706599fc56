"""The record only informs: what goes wrong with it costs no training, and little knowledge."""

import asyncio
import json
import shutil
import time
from pathlib import Path

import pytest

from airflow_mltrain import K8sTrainingJob, TrainingFailed, WaitForTask
from airflow_mltrain.backends.local.backend import LocalBackend
from airflow_mltrain.config import connections
from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.lifecycle import sharing
from airflow_mltrain.lifecycle.handle import JobHandle
from airflow_mltrain.lifecycle.progress import BRIEF_KEY, PROGRESS_KEY, Progress
from airflow_mltrain.lifecycle.waiting import Poller
from airflow_mltrain.lifecycle.watch import JobWatch
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import BadArgument, Refused, Unavailable
from airflow_mltrain.operators.failing import exceptions
from airflow_mltrain.storage.store import Store
from airflow_mltrain.triggers import WaitTrigger
from tests.support.nvidia import put_nvidia_smi
from tests.support.servers import eventually
from tests.support.tasks import TaskInstance

pytestmark = pytest.mark.usefixtures("local_root")


def training(command="true", **arguments):
    usual = {"conn_id": "local", "price_per_hour": 3600, "poll_interval": 0.1, "grace_period": 1}
    return K8sTrainingJob(task_id="train", command=command, **usual | arguments)


def told(instance):
    return Progress.read(instance.xcoms[PROGRESS_KEY])


def submitted(instance, *command, **arguments):
    return JobHandle.from_json("job", instance.run(training(*command, wait=False, **arguments)))


def record_of(handle):
    return Path(handle.job.notes["records"])


def has_ended(handle):
    return not handle.open_backend().status(handle.job).state.is_live


def test_a_job_whose_task_is_marked_failed_shows_as_cancelled_and_still_counts(
    monkeypatch, tmp_path
):
    instance = TaskInstance()
    handle = submitted(instance, f"trap '' TERM; sleep 1; touch {tmp_path}/deaf; sleep 60")
    eventually((tmp_path / "deaf").exists)
    monkeypatch.setattr(WaitTrigger, "task_instance", instance, raising=False)
    monkeypatch.setattr(WaitTrigger, "_task_state", lambda _: "failed")

    asyncio.run(WaitTrigger(json.dumps(Poller(JobWatch(handle), 1).to_json())).on_kill())

    assert (told(instance).state, told(instance).reason) == ("failed", "cancelled")
    instance.clear()
    result = instance.run(training())
    first, second = told(instance).jobs
    assert (first.ending, second.ending, result["attempts"]) == ("cancelled", "succeeded", 2)
    assert first.run_seconds == handle.open_backend().status(handle.job).run_seconds > 2


def test_a_job_that_nobody_followed_and_its_service_forgot_still_counts(local_root):
    instance = TaskInstance()
    handle = submitted(instance, "sleep 1")
    eventually(lambda: has_ended(handle))
    shutil.rmtree(local_root / "jobs")
    instance.clear()

    result = instance.run(training(price_per_hour=0.001))

    assert [job.name for job in told(instance).jobs] == [handle.job.identity.name] * 2
    assert result["attempts"] == 2
    assert 1 <= result["cost"] < result["node_seconds"]


def test_a_refused_try_shows_why_and_keeps_the_cost_so_far(tmp_path):
    instance = TaskInstance()
    cost = instance.run(training())["cost"]
    instance.clear()

    with pytest.raises(BadArgument):
        instance.run(training(inputs={"data": str(tmp_path / "absent")}))

    progress = told(instance)
    assert (progress.state, progress.job, progress.cost) == ("failed", "", cost)
    assert "absent' does not exist" in progress.detail
    assert "Stage it first" in progress.advice


def test_a_refusal_after_a_preemption_is_what_the_page_shows(tmp_path):
    (data := tmp_path / "data").touch()
    instance = TaskInstance()

    with pytest.raises(BadArgument):
        instance.run(training(f"rm {data}; kill $PPID; sleep 9", inputs={"data": str(data)}))

    assert "does not exist" in told(instance).detail
    assert [job.ending for job in told(instance).jobs] == ["preempted"]


@pytest.mark.parametrize("name", [paths.JOBS, paths.ACTIVITY])
@pytest.mark.parametrize(
    "content",
    [b"", b"\xff{", b"[]", b'{"version": 1, "jobs": [1], "phases": {"a": []}}', b"[" * 10**5],
    ids=["empty", "torn", "foreign", "misshapen", "deep"],
)
def test_a_damaged_file_of_the_record_is_begun_anew(name, content):
    instance = TaskInstance()
    handle = submitted(instance)
    eventually(lambda: has_ended(handle))
    (record_of(handle) / name).write_bytes(content)
    instance.clear()

    assert instance.run(training())["state"] == "succeeded"

    assert json.loads((record_of(handle) / name).read_text())["version"] == 1
    assert "training" in dict(told(instance).jobs[-1].phases)


def test_a_later_releases_list_of_jobs_is_left_alone():
    instance = TaskInstance()
    jobs = record_of(submitted(instance)) / paths.JOBS
    jobs.write_text('{"version": 2}')

    assert instance.run(training())["state"] == "succeeded"

    assert jobs.read_text() == '{"version": 2}'


def test_with_no_right_to_the_record_the_log_and_the_labels_tell_the_rest(monkeypatch, task_log):
    def refuse(*_):
        raise Refused("Access was refused.")

    monkeypatch.setattr(Store, "read", refuse)
    instance = TaskInstance()
    command = """echo '{"loss": 3}' >> $MLTRAIN_METRICS_FILE; sleep 1; [ $MLTRAIN_ATTEMPT = 2 ]"""
    with pytest.raises(TrainingFailed):
        instance.run(training(command))

    result = instance.run(training(command))

    assert (result["attempts"], result["cost"] > 2) == (2, True)
    assert told(instance).curves.points["loss"][-1][1] == 3
    assert any("cannot use the task's record" in line for line in task_log)


@pytest.mark.parametrize("has_record", [True, False], ids=["record", "log"])
def test_curves_go_on_after_the_log_has_passed_its_limit(monkeypatch, tmp_path, has_record):
    monkeypatch.setenv("AIRFLOW__MLTRAIN__MAX_LOG_SIZE", "1KiB")
    if not has_record:
        monkeypatch.setattr(LocalBackend, "record", lambda *_: None)
    command = f"""seq 999; until [ -e {tmp_path}/go ]; do sleep 0.05; done
        echo '{{"loss": 7}}' >> $MLTRAIN_METRICS_FILE; sleep 60"""
    watch = JobWatch(submitted(TaskInstance(), command))

    def seen():
        watch.step(0.1)
        return (watch.progress() or {}).get("curves", {}).get("points")

    eventually(lambda: seen() or watch.relay.is_full)
    (tmp_path / "go").touch()

    eventually(seen, 20)


def test_an_ending_that_the_api_server_missed_is_told_by_the_worker(monkeypatch):
    class Away(TaskInstance):
        def xcom_push(self, key, value):
            raise ConnectionError

    monkeypatch.setattr(WaitTrigger, "task_instance", Away(), raising=False)
    instance = TaskInstance()

    instance.run(training("sleep 1", deferrable=True))

    assert (told(instance).state, len(instance.deferrals)) == ("succeeded", 1)
    assert Progress.read(instance.xcoms[BRIEF_KEY]).cost == told(instance).cost
    assert "curves" not in instance.xcoms[BRIEF_KEY]


def test_the_page_has_all_jobs_and_a_result_those_since_the_last_success():
    instance, sensor = TaskInstance(), TaskInstance()
    first = instance.run(training("sleep 0.2"))["cost"]
    instance.clear()
    with pytest.raises(TrainingFailed) as failed:
        instance.run(training("false"))
    instance.clear()
    handle = submitted(instance, "sleep 1")
    assert told(instance).cost == pytest.approx(first + failed.value.cost)

    result = sensor.run(WaitForTask(task_id="wait", job=handle.to_json(), poll_interval=0.1))

    assert (result["attempts"], told(sensor).attempts) == (2, 3)
    assert told(sensor).cost == pytest.approx(first + result["cost"])


@pytest.mark.parametrize("skew", [0, -3600, 3600])
def test_a_record_is_read_at_most_four_times_a_minute_whatever_the_nodes_clock(monkeypatch, skew):
    watch, reads, now = JobWatch(submitted(TaskInstance(), "sleep 60")), [], time.time()
    eventually(lambda: "running" in watch.step(0.1).detail)

    def read(_, name):
        reads.append(name)
        return json.dumps({"version": 1, "written": now // 30 * 30 + skew, "interval": 30}).encode()

    monkeypatch.setattr(Store, "read", read)
    monkeypatch.setattr(clock, "now", lambda: now)
    for _ in range(600):
        now += 1
        watch.step(1)

    assert 19 <= reads.count(paths.ACTIVITY) <= (22 if skew == 0 else 40)


@pytest.mark.slow
def test_the_end_of_a_job_says_that_its_gpus_sat_idle(tmp_path, monkeypatch, task_log):
    put_nvidia_smi(tmp_path / "bin", 4, ["97, 9000", "0, 0", "0, 0", "0, 0"])
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")

    [warning] = TaskInstance().run(training("sleep 48", gpus=4))["warnings"]

    assert "The GPUs sat idle for 75% of" in warning
    assert 30 < float(warning.split("cost about ")[1].split(". ")[0]) < 37
    assert warning in task_log


def test_metrics_that_airflow_cannot_store_do_not_keep_a_failure_from_the_page():
    row = json.dumps({"loss": 1, "flops": 10**30, "config": {"__classname__": "Net", "depth": 2}})
    instance = TaskInstance()

    with pytest.raises(TrainingFailed):
        instance.run(training(f"echo '{row}' >> $MLTRAIN_METRICS_FILE; false"))

    assert told(instance).metrics == {"loss": 1, "flops": str(10**30), "config": {"depth": 2}}


def test_the_page_is_never_told_a_secret_that_only_the_worker_knows(monkeypatch):
    instance, secret = TaskInstance(), "from-a-template-4712"
    operator = training(setup=[f"sleep 1; echo {secret}; false"], deferrable=True)
    context = instance.context(operator)
    with pytest.raises(exceptions.TaskDeferred) as deferral:
        context["task"].execute(context)
    monkeypatch.setattr(WaitTrigger, "task_instance", instance, raising=False)

    async def first_event():
        return (await anext(instance.rebuild(deferral.value.trigger).run())).payload

    event = asyncio.run(first_event())

    assert (told(instance).state, secret in json.dumps(instance.xcoms)) == ("failed", False)
    connections.mask(secret)
    with pytest.raises(TrainingFailed):
        context["task"].resume(context, event)
    assert "echo ***" in told(instance).detail
    assert told(instance).log_tail.startswith("***")


def test_a_folder_that_fails_does_not_keep_other_tasks_from_their_records(monkeypatch, tmp_path):
    def fail(*_):
        raise Unavailable("Input/output error")

    with monkeypatch.context() as patch:
        patch.setattr(Store, "read", fail)
        submitted(TaskInstance(), storage=str(tmp_path / "broken"))

    assert (record_of(submitted(TaskInstance())) / paths.JOBS).exists()


def test_storage_that_is_silent_is_waited_for_once_and_not_at_each_cancel_or_end(monkeypatch):
    *running, ended = (submitted(TaskInstance(), each) for each in ["sleep 60"] * 3 + ["true"])
    eventually(lambda: has_ended(ended))
    timeouts = []

    def time_out(_, name):
        timeouts.append(name)
        raise Unavailable("The storage did not answer in 10 s.")

    monkeypatch.setattr(Store, "read", time_out)
    monkeypatch.setattr(sharing, "record_outages", type(sharing.record_outages)())

    for handle in running:
        JobWatch(handle).abandon()
    assert JobWatch(ended).step(0.1).value["result"]["state"] == "succeeded"

    assert len(timeouts) == 1
    eventually(lambda: all(map(has_ended, running)))
