"""What `Train` holds a job to, where no backend has a part in it or only this machine has."""

import os
import shutil
import subprocess

import pytest

from airflow_mltrain import Input, PreviousOutput, Train, TrainingFailed
from airflow_mltrain.launcher.protocol.command import STRICT_SHELL
from airflow_mltrain.model.code import Code
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.targets import Kubernetes, Local
from airflow_mltrain.testing import render, run
from tests.support.nvidia import put_nvidia_smi


def train(*targets, **arguments):
    usual = {"command": ["true"], "poll_interval": 0.1, "targets": list(targets) or [Local()]}
    return Train(task_id="train", **usual | arguments)


@pytest.fixture
def machine(local_root, tmp_path, monkeypatch):
    """Gives this machine these GPUs."""
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    return lambda *names: put_nvidia_smi(tmp_path / "bin", len(names), names=names)


@pytest.mark.parametrize(
    ("present", "wanted", "words"),
    [
        ((), {"gpus": 1}, "It needs 1 GPU(s), and this machine has none"),
        (["Tesla T4"], {"gpu_type": "A100"}, "It needs 1 A100, and this machine has T4."),
        (["Tesla T4"], {"gpus": 1, "nodes": 2}, "It needs 2 GPU(s)"),
    ],
)
def test_this_machine_gives_way_if_it_lacks_the_gpus(machine, caplog, present, wanted, words):
    machine(*present)

    assert run(train(Local(), Local(gpus=0), **wanted))["target"] == 1
    assert words in caplog.text


def test_this_machine_alone_fails_at_once_if_it_lacks_the_gpus(machine):
    machine()

    with pytest.raises(TrainingFailed, match="gpus=0 to train on the CPU"):
        run(train(Local(), gpus=1, max_queue_time=20))


def test_a_job_here_sees_only_the_gpus_of_its_type(machine):
    machine("Tesla T4", "NVIDIA A100-SXM4-80GB")

    run(train(command='test "$CUDA_VISIBLE_DEVICES" = 1', gpu_type="A100"))


def test_a_dag_for_gpus_runs_on_a_laptop_as_it_is(machine, monkeypatch):
    machine()
    monkeypatch.setenv("AIRFLOW_VAR_TOKEN", "stands-in")
    cloudy = {"gpus": 8, "gpu_type": "H100", "spot": True, "secrets": {"TOKEN": "k8s:hf/token"}}

    result = run(train(Kubernetes(), conn_id="local", command='test "$TOKEN"', **cloudy))

    assert not result.get("warnings")


@pytest.mark.parametrize(("text", "code"), [("false; true", 1), ("false || true", 0)])
def test_an_image_with_no_bash_still_stops_at_a_failure(tmp_path, text, code):
    (tmp_path / "sh").symlink_to(shutil.which("sh"))

    ended = subprocess.run([*STRICT_SHELL, text], env={"PATH": str(tmp_path)}, check=False)

    assert ended.returncode == code


def test_a_list_that_names_a_shell_is_left_as_it_is(local_root, caplog):
    run(train(command=["sh", "-c", "false; true"]))

    assert "can succeed although" in caplog.text


def test_a_string_command_gets_no_flags_and_no_value_pasted_into_it(local_root):
    job = render(train(command="$MLTRAIN_INPUT_X/run $1", hyperparameters={"lr": 1}))

    assert next(iter(job.values()))["job"]["job"]["command"][-2:] == [
        "-ec",
        "$MLTRAIN_INPUT_X/run $1",
    ]


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        ({"command": ["t", "$MLTRAIN_OUTPUT_DIR/m"]}, "Set storage="),
        ({"command": ["t", "$MLTRAIN_ATTEMPT"], "launcher": False}, "no launcher=False"),
        ({"command": ["t", "--from=$MLTRAIN_RESUME_FROM"], "launcher": False}, "no launcher=False"),
        ({"hyperparameters": {"data": "$MLTRAIN_INPUT_DATA"}}, "Add it to inputs="),
    ],
)
def test_a_variable_that_will_be_unset_says_how_to_set_it(arguments, fix):
    with pytest.raises(BadArgument, match=fix):
        render(train(Kubernetes(image="python"), **arguments))


def test_an_input_that_one_target_takes_away_is_missed_before_any_is_tried(local_root):
    listed = Local(), Local(inputs={"data": None})

    with pytest.raises(BadArgument, match=r"On targets\[1\].*MLTRAIN_INPUT_DATA"):
        run(train(*listed, command=["ls", "$MLTRAIN_INPUT_DATA"], inputs={"data": "/etc"}))


def test_what_may_be_absent_is_not_refused(local_root):
    inputs = {"extra_data": Input("/nowhere", optional=True), "last": PreviousOutput()}
    names = ("INPUT_EXTRA_DATA", "INPUT_LAST", "RESUME_FROM")
    command = ["t", *(f"--it=$MLTRAIN_{name}" for name in names)]

    assert render(train(command=command, inputs=inputs))


@pytest.fixture
def project(tmp_path):
    files = {
        ".git/HEAD": "",
        ".gitignore": "*.log\ndata/\n",
        "lib/shared.py": "",
        "lib/debug.log": "",
        "trainer/.gitignore": "*.ckpt\n!best.ckpt\n",
        **{f"trainer/{name}": "" for name in ("train.py", "a.log", "a.ckpt", "best.ckpt")},
        "trainer/data/rows.csv": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "trainer/lib").symlink_to("../lib")
    (tmp_path / "trainer/main.py").symlink_to("train.py")
    (tmp_path / "lib/alias.py").symlink_to("shared.py")
    return tmp_path / "trainer"


SHIPPED = {".gitignore", "train.py", "main.py", "best.ckpt"}


def test_what_git_ignores_and_links_reach_stays_out_and_the_log_says_so(project, task_log):
    render(train(code=str(project)))

    assert set(Code(project, is_strict=True).files) == SHIPPED
    (line,) = (each for each in task_log if "code=" in each)
    assert "without a.ckpt (in .gitignore), a.log (in .gitignore), data/ (in .gitignore), " in line
    assert "lib -> ../lib (a link out of it). To ship one, write '!'" in line


def test_our_own_ignore_file_takes_either_back_in(project):
    (project / ".mltrainignore").write_text("!data/\n!lib\n")

    code = Code(project, is_strict=True)

    assert set(code.files) == {*SHIPPED, "data/rows.csv", "lib/shared.py", "lib/alias.py"}
    assert not list(code.warnings())


@pytest.mark.parametrize(
    ("content", "words"),
    [(b"*\n", "holds no files but .gitignore (in .gitignore)"), (b"\xff\xff*", "cannot be read")],
)
def test_an_ignore_file_that_leaves_nothing_or_is_unreadable_is_refused(project, content, words):
    (project / ".gitignore").write_bytes(content)

    with pytest.raises(BadArgument) as refusal:
        Code(project, is_strict=True)

    assert words in str(refusal.value)
