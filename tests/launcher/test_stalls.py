"""A command that makes no progress is stopped, and says where it hung."""

import os
import textwrap

import pytest

from airflow_mltrain.launcher.stall.places import describe, places_in
from tests.launcher.conftest import PRELUDE, at, oldest_python
from tests.launcher.test_ranks import start_all
from tests.support.network import GUARD_ENV

LIMITS = {"stall_timeout": 1.5, "grace_period": 1}
SPINS_WITH_THE_GIL = """
    import itertools
    def spin():
        print("begun")
        sum(itertools.repeat(1))  # never returns
"""
# The launcher, with half a second in place of its half hour.
IMPATIENT = """
import runpy, sys
sys.argv = sys.argv[2:]
sys.path.insert(0, sys.argv[0])
from mltrain_launcher.stall import watch
watch.LONG_SILENCE = 0.5
runpy.run_path(sys.argv[0], run_name="__main__")
"""
UNDER_A_SHORT_CLOCK = [oldest_python(), "-c", IMPATIENT]


@pytest.fixture
def trainer(tmp_path):
    """Gives the arguments that run these parts as `train.py`, in a Python that loads `site`."""

    def write(*parts, command=None):
        (code := tmp_path / "code").mkdir(exist_ok=True)
        (code / "train.py").write_text(PRELUDE + "".join(map(textwrap.dedent, parts)))
        return {"command": command or [oldest_python(), "train.py"], "code": at(code)}

    return write


def test_a_spin_that_holds_the_gil_is_stopped_and_each_process_and_thread_is_found(task, trainer):
    rest = """
        import multiprocessing, threading
        def forked(): threading.Event().wait()
        def spawned(): time.sleep(600)
        def beside(): time.sleep(601)
        if __name__ == "__main__":
            multiprocessing.get_context("fork").Process(target=forked).start()
            multiprocessing.get_context("spawn").Process(target=spawned).start()
            threading.Thread(target=beside).start()
            spin()
    """

    run = task.run(**trainer(SPINS_WITH_THE_GIL, rest), **LIMITS).fails("stalled")

    first, *others = run.report.message.split("It hung at:\n")[1].splitlines()
    assert first == "  train.py, line 17, in spin: sum(itertools.repeat(1))  # never returns"
    for function in ("forked", "spawned", "beside"):
        assert any(f"in {function}:" in line for line in others), run.report.message
        assert f"in {function}\n" in task.stored_log()
    assert "(inside wait, threading.py)" in run.report.message
    assert (run.status, run.report.retryable) == (1, True)


@pytest.mark.parametrize(
    "step",
    [
        "put(saved / 'last.txt', str(step))",
        "put(out / 'model.txt', str(step))",
        "open(env['MLTRAIN_METRICS_FILE'], 'a').write(json.dumps({'loss': step}) + '\\n')",
        "print('.', end='')",
    ],
)
def test_any_one_sign_of_progress_keeps_a_job_alive(task, step):
    task.run(f"for step in range(12): {step}; time.sleep(0.2)", stall_timeout=1.2).succeeds()


def test_neither_the_launchers_own_lines_nor_a_system_monitor_are_progress(task):
    script = "while True: put(out / 'wandb/load', str(time.time())); time.sleep(0.05)"

    run = task.run(script, **LIMITS, max_runtime=30).fails("stalled")

    assert run.report.run_seconds < 30


def test_asking_changes_nothing_for_the_script_and_kills_nobody(task, trainer, tmp_path):
    (own := tmp_path / "own").mkdir()
    (own / "sitecustomize.py").write_text("MINE = True")
    script = f"""
        import sitecustomize, subprocess
        assert sitecustomize.MINE and sys.path[1] == {str(own)!r}, sys.path
        other = subprocess.Popen(["sleep", "600"], start_new_session=True)
        def save(*_):
            put(saved / "last.txt", f"the other's code is {{other.poll()}}"); sys.exit(0)
        for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
            signal.signal(number, save if number == signal.SIGTERM else lambda *_: os._exit(9))
        time.sleep(600)
    """

    run = task.run(**trainer(script), env={"PYTHONPATH": str(own)}, **LIMITS).fails("stalled")

    assert "time.sleep(600)" in run.report.message
    assert task.restored(job="job-2") == {"last.txt": "the other's code is None"}


def test_a_command_that_replaces_pythonpath_still_shows_its_line_and_leaves_no_core(
    task, trainer, tmp_path
):
    (here := tmp_path / "here").mkdir()
    text = f"ulimit -c unlimited; cd {here}; PYTHONPATH=. {oldest_python()} $OLDPWD/train.py; true"
    given = trainer(SPINS_WITH_THE_GIL, "spin()", command=["sh", "-c", text])

    run = task.run(**given, **LIMITS).fails("stalled")

    assert "sum(itertools.repeat(1))" in run.report.message
    assert os.listdir(here) == []
    assert "core dumped" not in run.log


def test_one_that_cannot_be_asked_and_saves_when_told_is_not_aborted(task):
    script = """
        signal.signal(signal.SIGTERM, lambda *_: (put(saved / "last.txt", "5"), sys.exit(0)))
        hang()
    """

    run = task.run(script, **LIMITS).fails("stalled")

    assert "There is no stack" in run.report.message
    assert "PYTHONPATH=.:$PYTHONPATH" in run.report.message
    assert task.restored(job="job-2") == {"last.txt": "5"}


def test_progress_on_any_rank_counts_and_then_every_rank_shows_its_line(task, trainer):
    given = trainer("""
        if env["MLTRAIN_NODE_RANK"] == "1":
            for step in range(12): put(saved / "shard.txt", str(step)); time.sleep(0.2)
            print("all saved")
            time.sleep(601)
        time.sleep(600)
    """)

    first, second = start_all(task, given.pop("command"), **given, **LIMITS)

    message = first.wait().fails("stalled").report.message
    assert "all saved" in second.wait().fails("stalled").log
    assert "rank 0: train.py, line 18, in <module>: time.sleep(600)" in message
    assert "rank 1: train.py, line 17, in <module>: time.sleep(601)" in message
    assert "The stack of process" in second.log


def test_a_rank_that_hangs_after_rank_0_has_ended_is_found(task, trainer):
    given = trainer("time.sleep(600 * int(env['MLTRAIN_NODE_RANK']))")

    first, _ = start_all(task, given.pop("command"), **given, **LIMITS)

    assert "rank 1: train.py" in first.wait().fails("stalled").report.message


def test_with_no_stall_timeout_a_long_silence_is_a_warning_and_python_is_left_alone(task):
    script = "time.sleep(1.5); print(env.get('PYTHONPATH'), env.get('PYTHONFAULTHANDLER'))"

    run = task.run(script, under=UNDER_A_SHORT_CLOCK).succeeds()

    assert run.log.count("Warning: The command gave no new log line") == 1
    assert f"{GUARD_ENV['PYTHONPATH']} None\n" in run.log


def test_setup_may_be_silent_for_longer_than_the_command_but_not_for_ever(task):
    task.run("pass", setup=["sleep 1.5"], stall_timeout=1).succeeds()

    hangs = {"setup": ["sleep 600"], "generation": "g2", "under": UNDER_A_SHORT_CLOCK}
    run = task.run("pass", stall_timeout=0.1, **hangs).fails("stalled")

    assert run.report.message.startswith("pip or a setup command gave no new log line")


def test_only_the_users_own_lines_are_shown_where_there_are_any():
    def stack(*files):
        frames = "".join(f'  File "{file}", line 3 in f\n' for file in files)
        return places_in(f"Current thread 0x1 (most recent call first):\n{frames}", "/work")

    torchrun = stack("/v/lib/python3.11/site-packages/torch/run.py", "/v/bin/torchrun")
    worker = stack("/v/lib/python3.11/site-packages/torch/c10d.py", "/work/a.py", "/work/b.py")

    assert describe({0: torchrun + worker, 1: worker + stack("<string>")}, 2) == (
        "It hung at:\n  rank 0, 1: a.py, line 3, in f (inside f, c10d.py)"
    )
    assert "torch/run.py" in describe({0: torchrun}, 1)
    assert describe({0: [it for n in range(9) for it in stack(f"{n}.py")]}, 1).endswith(
        "and 3 more, in the log"
    )


@pytest.mark.parametrize("code", [0, 1])
def test_a_hang_that_the_question_wakes_is_still_a_stall(task, trainer, code):
    script = f"""
        import ctypes
        ctypes.CDLL(None).pause()
        os._exit({code})
    """

    run = task.run(**trainer(script), **LIMITS).fails("stalled")

    assert "pause()" in run.report.message
