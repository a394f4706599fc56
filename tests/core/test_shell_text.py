"""Shell text that would turn a crashed trainer into a green task is warned of."""

import pytest

from airflow_mltrain import Train
from airflow_mltrain.model.commands import what_hides_a_failure
from airflow_mltrain.testing import run
from tests.core.test_arguments import training


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("python train.py | tee log", "pipe"),
        ("set -e; cd src && LR=1 python train.py 2>&1 |\n  tee log", "pipe"),
        ("python train.py |& tee log", "pipe"),
        ("python train.py\ncp model out/", "sequence"),
        ("cd src && python train.py; echo done", "sequence"),
        ("# set -e\npython train.py\necho 'set -e'", "sequence"),
        ("set -o pipefail; python train.py | tee log; echo done", "sequence"),
        ("python a.py & python b.py & wait", "wait"),
        ("python train.py &", "wait"),
        ("python train.py", None),
        ("python train.py > log 2>&1;\n\n# The end; really\n", None),
        ("python train.py \\\n  --lr 1 &&\n  python test.py", None),
        ("export A=1; cd src\nB=2\npython train.py", None),
        ("set -eu\npython train.py\ncp model out/", None),
        ("set -euo pipefail\npython train.py | tee log\necho done", None),
        ("python train.py; code=$?; cp log out/; exit $code", None),
        ("python train.py || exit 1\necho done", None),
        ("tensorboard --logdir . &\npython train.py", None),
        ("python train.py & wait $!", None),
        ("yes | python train.py --data $(find . | head -1) --sep '|' --end \";\"", None),
        ("python - <<'EOF'\nimport a; a.b(1 | 2)\nprint()\nEOF\n", None),
        ("if [ -e data ]; then\n  python train.py\nfi", None),
    ],
)
def test_what_hides_a_failure_is_found_and_ordinary_text_is_let_be(text, cause):
    assert what_hides_a_failure(["sh", "-c", text]) == cause


@pytest.mark.parametrize(
    "command",
    [["python", "-c", "a; b | c"], ["bash", "-eo", "pipefail", "-c", "train | tee log\necho done"]],
)
def test_a_plain_list_and_a_strict_shell_hide_nothing(command):
    assert what_hides_a_failure(command) is None


@pytest.mark.parametrize(
    ("text", "fix"), [("false | tee log", "'pipefail'"), ("false\necho done", "'set -e'")]
)
def test_such_a_task_runs_as_written_and_warns(local_root, task_log, text, fix):
    assert run(training(command=text, poll_interval=0.1))["state"] == "succeeded"

    (warning,) = [line for line in task_log if "although its trainer crashed" in line]
    assert fix in warning


def test_a_variable_that_nothing_fills_in_is_named(local_root, task_log):
    run(training(command=["echo", "${MLTRAIN_OUTPUT_DIR}", "$MLTRAIN_ATTEMPT"], poll_interval=0.1))

    (warning,) = [line for line in task_log if "stays as text" in line]
    assert "'${MLTRAIN_OUTPUT_DIR}'" in warning


def test_a_variable_of_ours_in_env_gets_a_warning_whose_way_works(local_root, task_log):
    saves = ["sh", "-c", 'touch "$MODEL_DIR/model"']
    task = Train(
        task_id="train",
        conn_id="local",
        command=["env", "MODEL_DIR=$MLTRAIN_OUTPUT_DIR", *saves],
        env={"OUT": "$MLTRAIN_OUTPUT_DIR"},
    )

    assert run(task)["output_files"] == 1
    assert any("env['OUT'] stays as text" in line for line in task_log)
