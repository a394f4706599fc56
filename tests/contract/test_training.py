"""What a training sees and gives, on every backend."""

import json
import re
import threading
import time

import pytest

from airflow_mltrain import TrainingFailed
from tests.support.servers import eventually
from tests.support.tasks import is_final

AWKWARD = [
    "two words",
    "it's",
    '"q"',
    "$HOME $(id) `id` $$ %PATH%",
    "a\nb\n",
    "naïve 模型",
    "\\",
    "",
]


@pytest.mark.parametrize("deferrable", [False, True], ids=["blocking", "deferred"])
def test_success_gives_the_output_the_metrics_and_each_log_line_once(task, task_log, deferrable):
    result = task.run(
        """
        for line in range(300):
            print("line", line, file=sys.stderr if line % 7 == 0 else sys.stdout, flush=True)
            time.sleep(0.004)
        report(loss=2.0, accuracy=0.5)
        report(loss=1.0)
        (output / "deep").mkdir()
        (output / "deep" / "model é.bin").write_bytes(bytes(range(256)))
        """,
        env={"LR": "0.1"},
        labels={"team": "vision"},
        price_per_hour=3600,
        deferrable=deferrable,
    )

    assert task.harness.read(result["output_uri"], "deep/model é.bin") == bytes(range(256))
    assert [line for line in task_log if line.startswith("line")] == [
        f"line {n}" for n in range(300)
    ]
    assert not any("##mltrain" in line for line in task_log)
    assert result.pop("cost") == pytest.approx(result["node_seconds"])
    assert result.pop("node_seconds") > 1
    assert result.pop("output_stored_at") == pytest.approx(time.time(), abs=600)
    assert re.fullmatch(r"\d{8}-\d{6}-[a-z2-7]{8}", result.pop("training_id"))
    assert result == {
        "version": 1,
        "state": "succeeded",
        "exit_code": 0,
        "output_uri": task.instance.xcoms["output_uri"],
        "output_is_checkpoint": False,
        "output_files": 1,
        "metrics": {"loss": 1.0, "accuracy": 0.5},
        "best_metrics": {"loss": 1.0, "accuracy": 0.5},
        "metric_ranges": {"loss": [1.0, 2.0], "accuracy": [0.5, 0.5]},
        "cached": False,
        "attempts": 1,
        "map_index": -1,
        "map_key": None,
        "target": None,
        "inputs": {},
        "env": {"LR": "0.1"},
        "hyperparameters": {},
        "labels": {"team": "vision"},
        "url": result["url"],
        "value": None,
        "mlflow_run_id": None,
        "warnings": [],
    }
    assert task.instance.xcoms["metrics"] == result["metrics"]
    assert bool(task.instance.deferrals) == deferrable


def test_code_inputs_arguments_and_variables_arrive_unchanged(task, tmp_path):
    (tmp_path / "code/lib").mkdir(parents=True)
    (tmp_path / "code/lib/helper.py").write_text("NAME = 'helper'")
    (tmp_path / "code/train.py").write_text(
        "import json, os, sys\n"
        "from lib.helper import NAME\n"
        "data = open(os.environ['MLTRAIN_INPUT_DATA'] + '/a b/rows.csv').read()\n"
        "seen = [NAME, data, open('made').read(), sys.argv[1:], os.environ['TEXT']]\n"
        "json.dump(seen, open(os.environ['MLTRAIN_OUTPUT_DIR'] + '/seen.json', 'w'))\n"
    )

    result = task.run(
        command=["python", "train.py", *AWKWARD],
        code=tmp_path / "code",
        setup=["printf 'by setup' > made"],
        env={"TEXT": "|".join(AWKWARD)},
        inputs={"data": task.harness.put({"a b/rows.csv": b"1,2"})},
    )

    seen = json.loads(task.harness.read(result["output_uri"], "seen.json"))
    assert seen == ["helper", "1,2", "by setup", AWKWARD, "|".join(AWKWARD)]


def test_a_result_is_the_next_trainings_input(task):
    first = task.run("(output / 'model').write_text('weights')")

    second = task.run(
        command='cp "$MLTRAIN_INPUT_MODEL/model" "$MLTRAIN_OUTPUT_DIR/copy"',
        task_id="evaluate",
        inputs={"model": first},
    )

    assert task.harness.read(second["output_uri"], "copy") == b"weights"


def test_a_failure_gives_its_reason_the_end_of_the_log_and_what_to_do(task):
    with pytest.raises(TrainingFailed) as caught:
        task.run("print('loss is', 'nan'); sys.exit(3)")

    assert caught.value.reason == "exit_code"
    assert not is_final(caught.value)
    for part in ("exit_code", " 3", "loss is nan", "What to do"):
        assert part in str(caught.value)


def test_a_failed_setup_is_named_and_the_command_never_runs(task, task_log):
    with pytest.raises(TrainingFailed) as caught:
        task.run("print('trai' + 'ning')", setup=["echo no such $((6 * 7)) >&2; exit 1"])

    assert caught.value.reason == "setup_failed"
    assert "no such 42" in str(caught.value)
    assert "training" not in task_log


def test_the_log_arrives_while_the_job_runs_and_a_killed_task_stops_the_job(task, task_log):
    operator = task.operator("print('under' + 'way'); time.sleep(600)")
    context, raised = task.instance.context(operator), []

    def work():
        with pytest.raises(TrainingFailed) as caught:
            context["task"].execute(context)
        raised.append(caught.value.reason)

    worker = threading.Thread(target=work, daemon=True)
    worker.start()
    try:
        eventually(lambda: "underway" in task_log, task.patience)
    finally:
        context["task"].on_kill()
    worker.join(task.patience)

    assert raised == ["cancelled"]


def test_a_secret_reaches_the_command_and_nothing_else(task, task_log):
    canary = "canary-7f3a9c1e"
    operator = task.operator(
        "print('token:', os.environ['TOKEN']); report(length=len(os.environ['TOKEN']))",
        secrets={"TOKEN": task.harness.secret(canary)},
        deferrable=True,
    )

    result = task.instance.run(operator)

    assert result["metrics"] == {"length": len(canary)}
    assert any(line.startswith("token:") for line in task_log)
    stored = [task_log, task.instance.xcoms, task.instance.deferrals]
    context = task.instance.context(operator)
    assert canary not in json.dumps([stored, context["task"].native_requests(context)])


def test_two_nodes_meet_over_a_socket(task):
    result = task.run(
        """
        import socket
        address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        if os.environ["NODE_RANK"] == "0":
            peer, _ = socket.create_server(address).accept()
            report(total=20 + int(peer.recv(2)))
        else:
            for _ in range(3000):
                try:
                    socket.create_connection(address).sendall(b"22")
                    break
                except OSError:
                    time.sleep(0.1)
        """,
        nodes=2,
    )

    assert result["metrics"] == {"total": 42}


def test_one_failed_rank_stops_the_rest_and_is_named(task):
    with pytest.raises(TrainingFailed) as caught:
        task.run("sys.exit(7) if os.environ['NODE_RANK'] == '1' else time.sleep(600)", nodes=2)

    assert caught.value.reason == "exit_code"
    assert "rank 1" in str(caught.value).lower()


def test_a_bare_command_runs_without_the_launcher(task, task_log):
    result = task.run(
        command='echo "hello $WHO"', env={"WHO": "a $b"}, launcher=False, storage=None
    )

    assert "hello a $b" in task_log
    assert (result["state"], result["output_uri"], result["metrics"]) == ("succeeded", None, {})
