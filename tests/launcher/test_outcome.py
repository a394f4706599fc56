"""No false success: what each way of ending is reported as."""

import signal
import subprocess
import sys
import time

import pytest

from airflow_mltrain.backends.zipapp import launcher_zipapp
from airflow_mltrain.launcher.process.processes import Ending
from airflow_mltrain.launcher.process.procfs import out_of_memory_kills
from airflow_mltrain.launcher.protocol.plan import Plan
from airflow_mltrain.launcher.protocol.report import Report
from tests.launcher.conftest import at, oldest_python, tree

EXITS_0_WHEN_TOLD = """
(out / "model").write_text("half")
signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
hang()
"""


@pytest.mark.parametrize("interpreter", [oldest_python(), sys.executable], ids=["oldest", "ours"])
def test_success_stores_the_output_and_then_the_result(task, interpreter):
    run = task.run(
        "(out / 'a').mkdir(); (out / 'a/model').write_text('weights'); print('hello')",
        interpreter=interpreter,
    ).succeeds()
    assert tree(task.output) == {"a/model": "weights"}
    result = task.result()
    assert (result.output_uri, result.exit_code, result.attempts) == (str(task.output), 0, 1)
    written = [path.stat().st_mtime_ns for path in task.records.rglob("*") if path.is_file()]
    assert (task.records / "g1/result.json").stat().st_mtime_ns == max(written)
    assert "hello\n" in run.log
    assert not any((run.folder / "work").iterdir())


def test_a_success_is_replayed_for_its_own_generation_only(task):
    task.run().succeeds()
    replay = task.run("print('trained')", job="job-2").succeeds()
    assert "trained" not in replay.log
    assert (replay.report.job, replay.report.output_uri) == ("job-2", str(task.output))
    assert "trained" in task.run("print('trained')", job="job-3", generation="g2").succeeds().log


def test_half_a_result_is_not_a_success(task):
    task.run().succeeds()
    result = task.records / "g1/result.json"
    result.write_text(result.read_text()[:-5])
    assert "trained" in task.run("print('trained')", job="job-2").succeeds().log


def test_a_failure_gives_the_code_and_the_end_of_the_log_and_no_output(task):
    run = task.run("(out / 'model').write_text('half'); print('oh no'); sys.exit(3)")
    assert run.fails("exit_code").status == 3
    assert (task.result().exit_code, task.result().log_tail) == (3, "oh no\n")
    assert not task.output.exists()


def test_only_a_stop_from_outside_exits_with_143(task):
    run = task.run("os.kill(os.getpid(), signal.SIGTERM); hang()").fails("exit_code")
    assert (run.status, run.report.exit_code) == (1, 143)
    assert "killed by SIGTERM" in run.report.message


def test_a_command_that_does_not_exist_is_not_retried(task):
    report = task.run(["python train.py"]).fails("exit_code").report
    assert (report.exit_code, report.retryable) == (127, False)
    assert "'python train.py'" in report.message


def test_exit_0_after_sigterm_is_a_preemption(task):
    run = task.start(EXITS_0_WHEN_TOLD).until("waiting").stop().fails("preempted")
    assert (run.status, task.result().reason) == (143, "preempted")
    assert not task.output.exists()


def test_a_command_that_ignores_sigterm_is_killed_after_the_grace_period(task):
    run = task.start("signal.signal(signal.SIGTERM, signal.SIG_IGN); hang()", grace_period=0.2)
    assert run.until("waiting").stop().fails("preempted").report.exit_code == 137


def test_max_runtime_counts_every_start(task):
    task.start("time.sleep(0.3); hang()").until("waiting").stop()
    spent = task.result().run_seconds
    assert spent >= 0.3
    run = task.run("print('trained')", max_runtime=0.3, limit_reason="budget").fails("budget")
    assert "trained" not in run.log
    assert (run.status, run.report.retryable, run.report.attempts) == (124, False, 2)


def test_exit_0_at_the_limit_is_not_a_success(task):
    assert task.run(EXITS_0_WHEN_TOLD, max_runtime=0.7).fails("deadline").status == 124


def test_the_deadline_covers_setup(task):
    run = task.run("print('trained')", setup=["sleep 600"], deadline=time.time() + 0.7)
    assert "trained" not in run.fails("deadline").log


def test_too_many_restarts_fail_without_running(task):
    for attempt in (1, 2):
        run = task.start("print('attempt', env['MLTRAIN_ATTEMPT']); hang()", max_preemptions=1)
        assert f"attempt {attempt}" in run.until("waiting").stop(signal.SIGKILL).log
    run = task.run("print('trained')", max_preemptions=1).fails("preempted")
    assert run.status == 1
    assert "trained" not in run.log
    assert task.run(job="job-2", max_preemptions=1).succeeds().report.attempts == 4


def test_output_that_cannot_be_stored_fails_and_keeps_the_checkpoint(task, tmp_path):
    # The place takes the trial upload, and breaks while the command runs.
    place = tmp_path / "file"
    trainer = f"""
        import shutil
        shutil.rmtree({str(place)!r}, ignore_errors=True); Path({str(place)!r}).touch()
        (out / 'model').write_text('m'); (saved / 'state').write_text('done')
    """
    task.run(trainer, output=at(place / "output")).fails("storage")
    assert not task.result().succeeded
    assert task.restored() == {"state": "done"}


def test_a_result_that_cannot_be_stored_is_a_failure(task):
    task.run(f"Path({str(task.records)!r}, 'g1/result.json').mkdir()").fails("storage")


def test_unusable_storage_fails_before_training(task):
    task.records.touch()
    assert "trained" not in task.run("print('trained')").fails("storage").log


def test_what_a_failed_upload_left_does_not_join_the_output(task):
    task.output.mkdir(parents=True)
    (task.output / "stale").write_text("old")
    task.run("(out / 'model').write_text('new')").succeeds()
    assert tree(task.output) == {"model": "new"}


def test_a_users_place_keeps_their_files_and_loses_our_leftovers(task, tmp_path):
    place = tmp_path / "models"
    place.mkdir()
    (place / "blocked").write_text("theirs")
    half = "(out / 'a').write_text('1'); (out / 'blocked').mkdir(); (out / 'blocked/b').touch()"
    task.run(half, output=at(place)).fails("storage")
    assert (place / "a").exists()
    task.run("(out / 'model').write_text('2')", output=at(place)).succeeds()
    assert tree(place) == {"blocked": "theirs", "model": "2"}


def test_links_in_the_output_are_stored_as_content_and_their_targets_stay(task, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/vocabulary").write_text("v")
    task.run(f"""
        (out / "a").write_text("1"); (out / "best").symlink_to("a")
        (out / "data").symlink_to({str(tmp_path / "data")!r}); (out / "loop").symlink_to(".")
    """).succeeds()
    assert tree(task.output) == {"a": "1", "best": "1", "data/vocabulary": "v"}
    assert tree(tmp_path / "data") == {"vocabulary": "v"}


def test_twins_never_write_to_the_same_place(task, tmp_path):
    trainer = f"""
        (out / "model").write_text(env["ID"]); print("waiting")
        wait_for({str(tmp_path)!r} + "/go-" + env["ID"])
    """
    twins = {name: task.start(trainer, instance_env="ID", node_env={"ID": name}) for name in "abc"}
    for twin in twins.values():
        twin.until("waiting")
    for name in "ab":
        (tmp_path / f"go-{name}").touch()
        assert tree(twins[name].succeeds().report.output_uri) == {"model": name}
    twins["c"].stop().fails("preempted")
    assert tree(task.result().output_uri) == tree(task.output) == {"model": "a"}
    assert task.result(instance="c").reason == "preempted"
    assert task.stored_log().count("waiting") == 3


@pytest.mark.parametrize(
    ("cgroup", "file"),
    [
        ("0::/pod/box", "pod/box/memory.events"),
        ("0::/", "memory.events"),
        ("5:cpu:/x\n4:memory:/docker/abc", "memory/memory.oom_control"),
    ],
)
def test_memory_kills_are_read_from_either_kind_of_cgroup(tmp_path, cgroup, file):
    for name, text in {
        "proc/self/cgroup": cgroup,
        f"sys/fs/cgroup/{file}": "oom 7\noom_kill 2",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    assert out_of_memory_kills(str(tmp_path)) == 2


@pytest.mark.parametrize(("starved", "reason"), [(True, "out_of_memory"), (False, "exit_code")])
def test_sigkill_is_out_of_memory_only_if_the_kernel_says_so(starved, reason):
    failure = Ending(-9, -9, starved).failure("exit_code", "The command")
    assert (failure.reason, failure.exit_code) == (reason, 137)
    assert "SIGKILL" in failure.message


@pytest.mark.parametrize("succeeded", [True, False])
def test_the_short_report_fits_a_termination_message(succeeded):
    metrics = {f"metric-{number}": number / 7 for number in range(900)}
    report = Report("j", "g", succeeded, message="🔥" * 9000, metrics=metrics, log_tail="🔥" * 4000)
    text = report.to_short_json()
    assert len(text.encode()) <= 4096
    assert Report.from_json(text).metrics_are_cut
    assert Report.from_json(text).succeeded == succeeded


def test_the_plan_may_come_in_a_variable_that_the_command_does_not_see(zipapp):
    plan = Plan("j", "g", "d", ["/bin/sh", "-c", "echo ${MLTRAIN_PLAN-unset}"]).to_json()
    done = subprocess.run(
        [oldest_python(), zipapp], env={"MLTRAIN_PLAN": plan}, capture_output=True
    )
    shown = [line for line in done.stdout.splitlines() if not line.startswith(b"##mltrain")]
    assert (done.returncode, shown[-1]) == (0, b"unset")


def test_a_plan_of_another_version_is_refused(zipapp):
    env = {"MLTRAIN_PLAN": '{"version": 99}'}
    done = subprocess.run([oldest_python(), zipapp], env=env, capture_output=True)
    assert done.returncode == 2
    assert b"not 99" in done.stdout


def test_the_zipapp_is_always_the_same():
    assert launcher_zipapp.__wrapped__() == launcher_zipapp()
