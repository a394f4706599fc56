"""A later start resumes from the last whole checkpoint, and from nothing else."""

import signal

import pytest

from tests.launcher.conftest import at, script, tree
from tests.support.servers import eventually

QUICK = {"MLTRAIN_CHECKPOINT_QUIET": "0.2"}
NEVER_QUIET = {"MLTRAIN_CHECKPOINT_QUIET": "3600"}
SAVES_WHEN_TOLD = """
def save(*_):
    time.sleep(0.1); (saved / "a").write_text("1"); (saved / "b").write_text("1"); sys.exit({})
signal.signal(signal.SIGTERM, save); hang()
"""
HUGGING_FACE = """
def save(step, *names):
    for name in names or ("pytorch_model.bin", "optimizer.pt", "trainer_state.json"):
        put(saved / f"checkpoint-{step}" / name, str(step))
"""


@pytest.mark.parametrize("crash", ["os.kill(os.getpid(), 9)", "raise OSError"])
def test_a_crash_between_two_files_resumes_from_the_checkpoint_before(task, crash):
    task.start(SAVES_WHEN_TOLD.format(0)).until("waiting").stop()
    task.run(f"(saved / 'a').write_text('2'); {crash}", env=NEVER_QUIET).fails("exit_code")
    assert task.restored(generation="g2") == {"a": "1", "b": "1"}


def test_a_quiet_folder_is_stored_while_training_but_not_with_a_file_half_written(task):
    trainer = """
        log = (saved / "log").open("a")
        with (saved / "a").open("w") as file:
            file.write("half"); file.flush(); time.sleep(0.7); file.write(" and half")
        hang()
    """
    run = task.start(trainer, env=QUICK).until("checkpoint_marker=").stop(signal.SIGKILL)
    assert tree(task.snapshots / "000001") == {"a": "half and half", "log": ""}
    assert run.log.count("checkpoint_marker=") == 1


@pytest.mark.parametrize("code", [0, 143])
def test_a_trainer_under_a_shell_gets_its_grace_period_to_save(task, code):
    command = ["sh", "-c", '"$@"; echo after', "sh", *script(SAVES_WHEN_TOLD.format(code))]
    task.start(command, env=NEVER_QUIET).until("waiting").stop().fails("preempted")
    assert tree(task.snapshots / "000001") == {"a": "1", "b": "1"}


def test_a_save_that_outlasts_the_grace_period_is_not_stored(task):
    trainer = "signal.signal(signal.SIGTERM, lambda *_: (saved / 'a').write_text('1')); hang()"
    run = task.start(trainer, env=NEVER_QUIET, grace_period=0.3).until("waiting").stop()
    assert not task.snapshots.exists()
    assert run.report.kept.startswith("No checkpoint is stored")


def test_a_log_line_after_sigterm_does_not_make_half_a_save_a_last_one(task):
    task.start(SAVES_WHEN_TOLD.format(0)).until("waiting").stop()
    trainer = """
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        try:
            put(saved / "a", "2"); hang()
        finally:
            with (saved / "train.log").open("a") as log: log.write("bye")
    """
    run = task.start(trainer, env=NEVER_QUIET).until("waiting").stop()
    assert "The last save may be torn, so it is not stored" in run.log
    assert task.restored() == {"a": "1", "b": "1"}


def test_a_growing_event_file_hinders_nothing_and_goes_along(task):
    trainer = """
        events = (saved / "events.out.tfevents.1.host").open("w"); put(saved / "state", "1")
        while True: events.write("x"); events.flush(); time.sleep(0.02)
    """
    task.start(trainer, env=QUICK).until("Stored checkpoint").stop(signal.SIGKILL)
    restored = task.restored()
    assert restored.pop("events.out.tfevents.1.host").startswith("x")
    assert restored == {"state": "1"}


def test_a_slow_save_of_a_known_layout_is_never_restored_torn(task):
    trainer = "save(1); save(2, 'pytorch_model.bin'); time.sleep(1); os.kill(os.getpid(), 9)"
    report = task.run(HUGGING_FACE + trainer, env=QUICK).fails("exit_code").report
    assert report.kept.startswith(f"Checkpoint 000001 is kept in {task.snapshots}.")
    resumed = task.run("print('from', resume_from.relative_to(saved), os.listdir(saved))")
    assert "from checkpoint-1 ['checkpoint-1']" in resumed.log
    assert f"from {task.snapshots}. The newest whole save in it is checkpoint-1." in resumed.log


def test_a_checkpoint_with_a_marker_does_not_wait_for_quiet(task):
    trainer = "put(saved / 'run/step-1/w', '1'); put(saved / 'run/step-1/done'); hang()"
    fields = {"env": NEVER_QUIET, "checkpoint_marker": "run/step-*/done"}
    task.start(trainer, **fields).until("Stored checkpoint").stop(signal.SIGKILL)
    assert "from 1" in task.run("print('from', (resume_from / 'w').read_text())", **fields).log


def test_a_marker_that_never_comes_is_named(task):
    run = task.run("put(saved / 'w', '1'); sys.exit(1)", checkpoint_marker="done")
    assert "done" in run.log.split("not stored: ")[1].splitlines()[0]
    assert task.restored(checkpoint_marker="done") == {}


def test_every_start_has_the_same_paths(task, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/train.py").touch()
    trainer = "print('paths', os.getcwd(), out, saved); put(saved / 'a'); sys.exit(1)"
    fields = {"work_dir": str(tmp_path / "work"), "code": at(tmp_path / "code")}
    runs = [
        task.run(trainer, **fields),
        task.start(trainer.replace("sys.exit(1)", "hang()"), job="job-2", **fields)
        .until("waiting")
        .stop(signal.SIGKILL),
        task.run(trainer, job="job-3", generation="g2", **fields),
    ]
    assert len({run.log.split("paths ")[1].splitlines()[0] for run in runs}) == 1


@pytest.mark.parametrize("target", ["f'step-{step}'", "saved / f'step-{step}'"])
def test_a_link_comes_back_as_a_link(task, target):
    trainer = f"""
        latest = saved / "latest"
        step = int((latest / "w").read_text()) + 1 if latest.exists() else 1
        put(saved / f"step-{{step}}/w", str(step))
        (saved / "new").symlink_to({target}); os.replace(saved / "new", latest)
        print("saved", step); hang()
    """
    for step in (1, 2, 3):
        run = task.start(trainer, env=QUICK).until("Stored checkpoint").stop(signal.SIGKILL)
        assert f"saved {step}" in run.log


def test_the_scripts_own_folder_is_restored_without_the_code(task, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/train.py").write_text("old")
    fields = {"code": at(tmp_path / "code"), "checkpoint_dir": "."}
    task.run("put('state', '1'); sys.exit(1)", **fields)
    (tmp_path / "code/train.py").write_text("new")
    assert task.restored(**fields) == {"state": "1", "train.py": "new"}


def test_a_restore_sets_newer_files_on_a_mount_aside(task, tmp_path):
    mount = {"checkpoint_dir": str(tmp_path / "mount")}
    task.run("put(saved / 'state', '1'); sys.exit(1)", **mount)
    (tmp_path / "mount/state").write_text("900")
    run = task.run("assert (saved / 'state').read_text() == '1'", **mount).succeeds()
    [aside] = (tmp_path / "mount").glob("*/state")
    assert aside.read_text() == "900"
    assert f"set aside as {aside}." in run.log


def test_a_clear_after_a_fix_deletes_nothing_and_always_goes_on(task):
    task.run(HUGGING_FACE + "save(1); typo").fails("exit_code")
    stored = tree(task.snapshots)
    fixed = {"digest": "fixed", "job": "job-2"}
    run = task.run("assert not resume_from; sys.exit(1)", generation="g2", **fixed)
    assert f"set aside in {task.snapshots}" in run.log
    assert 'resume_mode="always"' in run.log
    assert tree(task.snapshots) == stored
    trainer = "assert resume_from.name == 'checkpoint-1'"
    task.run(trainer, generation="g3", resume_mode="always", **fixed).succeeds()
    assert tree(task.snapshots) == stored


def test_clearing_a_task_that_succeeded_starts_from_nothing(task):
    task.run("(saved / 'a').write_text('1'); sys.exit(1)")
    task.run("assert (saved / 'a').exists()", generation="g2").succeeds()
    assert task.restored(generation="g3") == {}


def test_a_users_place_gets_the_final_checkpoint_of_a_success(task, tmp_path):
    fields = {"checkpoints": at(tmp_path / "mine"), "checkpoints_are_users": True}
    task.run("(saved / 'a').write_text('1')", **fields).succeeds()
    assert task.restored(generation="g2", digest="d2", **fields) == {"a": "1"}


def test_two_live_runs_on_one_place_never_mix_and_both_warn(task, tmp_path):
    trainer = f"""
        put(saved / "encoder", env["RUN"]); put(saved / "head", env["RUN"]); print("waiting")
        wait_for({str(tmp_path / "go")!r}); put(saved / "head", env["RUN"] * 2); hang()
    """

    def fields(run):
        place = {"checkpoints": at(tmp_path / "shared"), "checkpoints_are_users": True}
        own = {"records": at(tmp_path / run), "job": f"{run}-1", "env": {**QUICK, "RUN": run}}
        return {**place, **own}

    runs = {name: task.start(trainer, **fields(name)).until("Stored checkpoint") for name in "ab"}
    (tmp_path / "go").touch()
    for name, other in ("ab", "ba"):
        run = runs[name].until(f"Warning: Another task, {other}, is using checkpoint_uri")
        eventually(lambda run=run: run.log.count("Stored checkpoint") == 2)
        run.stop(signal.SIGKILL)
    for name in "ab":
        assert task.restored(**fields(name)) == {"encoder": name, "head": name * 2}
