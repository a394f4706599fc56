"""`Train` is stricter than the other operators, on every backend."""

import os

import pytest

from airflow_mltrain import TrainingFailed
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.testing import render, run
from tests.support.nvidia import put_nvidia_smi

from .test_train import train


def test_a_failure_inside_a_pipe_ends_a_string_command_and_fails_the_task(harness, caplog):
    command = 'echo "began $MLTRAIN_ATTEMPT"\n(exit 7) | cat\necho "went" "on"'

    with pytest.raises(TrainingFailed, match="code 7") as failure:
        run(train(harness, command=command)[0])

    assert "began 1" in str(failure.value)
    assert "went on" not in str(failure.value)
    assert "can succeed although" not in caplog.text


def test_what_git_ignores_does_not_reach_the_node(harness, tmp_path):
    (code := tmp_path / "code").mkdir()
    for name, text in {".gitignore": "*.key", "a.key": "secret", "train.py": ""}.items():
        (code / name).write_text(text)
    (code / "outside").symlink_to(__file__)

    result = run(train(harness, code=str(code), command='ls >"$MLTRAIN_OUTPUT_DIR/files"')[0])

    assert harness.read(result["output_uri"], "files") == b"train.py\n"


def test_a_variable_that_will_be_unset_is_refused(harness):
    operator, _ = train(harness, command=["python", "t.py", "--data=$MLTRAIN_INPUT_DATA"])

    with pytest.raises(BadArgument, match=r"\$MLTRAIN_INPUT_DATA' names a variable that will not"):
        render(operator)


def test_every_variable_that_is_let_through_is_set_on_the_node(harness):
    with pytest.raises(BadArgument) as refusal:
        render(train(harness, command=["echo", "$MLTRAIN_TYPO"])[0])
    offered = refusal.value.fix.partition("one of ")[2].rstrip(".").split(", ")
    check = "import sys; sys.exit(any(it.startswith('$') for it in sys.argv) or len(sys.argv) < 13)"

    run(train(harness, command=["python", "-c", check, *(f"${it}" for it in offered)])[0])


def test_gpus_that_the_node_cannot_use_fail_the_job_before_its_command(
    harness, tmp_path, monkeypatch
):
    operator, backend = train(harness, gpus=1, command='echo "it" "ran"')
    operator.env["CUDA_VISIBLE_DEVICES"] = "-1"
    if backend == "azure_batch":
        # For a pool with GPUs.
        operator.storage = operator.targets[0].pop("compute")["storage"]
    put_nvidia_smi(tmp_path / "bin", gpus=1)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")

    with pytest.raises(TrainingFailed, match=r"needs 1 GPU\(s\), and cannot use them") as failure:
        run(operator)

    assert failure.value.reason == "setup_failed"
    assert "it ran" not in str(failure.value)
