"""`tracking_conn_id`, against a real MLflow server."""

import base64
import json
import logging
import textwrap
import uuid
from datetime import timedelta

import pytest

from airflow_mltrain import K8sTrainingJob, Train, TrainingFailed, testing
from airflow_mltrain.lifecycle.tracking import tracker
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.operators import tracking
from airflow_mltrain.operators.failing import exceptions
from airflow_mltrain.targets import Kubernetes
from tests.contract.conftest import PREAMBLE
from tests.promotion.models import promote
from tests.support import gateway as gateways
from tests.support.tasks import TaskInstance

pytestmark = pytest.mark.usefixtures("local_root")

JOINS = "print('joins', json.dumps({n: it for n, it in os.environ.items() if 'MLFLOW' in n}))\n"
CURVE = "for step in range(1, 6): report(step=step, loss=1 / step, **{'recall@5': step / 10})\n"


@pytest.fixture
def instance():
    """Its DAG, and so its experiment, is its own."""
    return TaskInstance(dag_id=f"dag_{uuid.uuid4().hex[:8]}")


@pytest.fixture
def gateway(mlflow, monkeypatch):
    with gateways.before(mlflow, monkeypatch) as found:
        yield found


def training(script, server, kind=Train, python="python", **arguments):
    command = [python, "-c", PREAMBLE + textwrap.dedent(script)]
    defaults = {"conn_id": "local", "poll_interval": 0.1, "tracking_conn_id": server.conn_id}
    return kind(task_id="train", command=command, **defaults | arguments)


def variables_of_the_job(task_log):
    line = [each for each in task_log if each.startswith("joins ")][-1]
    return {n: it for n, it in json.loads(line[6:]).items() if n != "MLFLOW_DISABLE_TELEMETRY"}


@pytest.mark.parametrize(("kind", "deferrable"), [(Train, True), (K8sTrainingJob, False)])
def test_one_run_has_all_of_a_task_over_its_retries(kind, deferrable, mlflow, instance):
    task = training(
        "attempt > 1 or report(step=0, loss=9.0) or sys.exit(1)\n"
        + CURVE
        + "(output / 'm').touch()",
        mlflow,
        kind,
        hyperparameters={"lr": 0.1, "layers": [1, 2], "api_key": "hush-hush"},
        labels={"team": "vision"},
        price_per_hour=36,
        retries=1,
        deferrable=deferrable,
    )

    with pytest.raises(TrainingFailed):
        instance.run(task)
    (failed,) = mlflow.runs(instance.dag_id)
    result = instance.run(task)

    assert (failed["status"], failed["tags"]["mltrain.failure"]) == ("FAILED", "exit_code")
    assert failed["params"] == {}
    (run,) = mlflow.runs(instance.dag_id)
    assert (run["status"], run["run_id"]) == ("FINISHED", result["mlflow_run_id"])
    assert run["params"] == {"lr": "0.1", "layers": "[1, 2]", "api_key": "***"}
    assert mlflow.history(run["run_id"], "loss")[-5:] == [
        (n, pytest.approx(1 / n)) for n in range(1, 6)
    ]
    assert (run["metrics"]["recall_5"], run["metrics"]["mltrain/cost"]) == (0.5, result["cost"])
    tags = run["tags"]
    assert (tags["mltrain.output_uri"], tags["team"]) == (result["output_uri"], "vision")
    assert tags["airflow.url"].endswith(f"/{instance.dag_id}/runs/{instance.run_id}/tasks/train")
    assert not tags["mltrain.failure"]
    link = f"{mlflow.endpoint}/#/experiments/{run['experiment_id']}/runs/{run['run_id']}"
    assert instance.xcoms["mltrain_progress"]["mlflow_url"] == link


def test_adding_tracking_costs_no_cache_hit(mlflow, instance):
    task = training("(output / 'm').touch()", mlflow, cache="1d", tracking_conn_id=None)
    instance.run(task)
    task.tracking_conn_id = mlflow.conn_id

    assert TaskInstance(dag_id=instance.dag_id).run(task)["cached"]


def test_a_hit_names_the_trainings_run_and_a_clear_has_its_own(mlflow, instance):
    task = training("(output / 'm').touch()", mlflow, cache="1d")
    first, later = instance.run(task), TaskInstance(dag_id=instance.dag_id)
    hit = later.run(task)
    instance.clear()
    cleared = instance.run(task)

    assert (hit["cached"], hit["mlflow_run_id"]) == (True, first["mlflow_run_id"])
    assert later.xcoms["mltrain_progress"]["mlflow_url"].endswith(first["mlflow_run_id"])
    runs = [each["run_id"] for each in mlflow.runs(instance.dag_id)]
    assert runs == [first["mlflow_run_id"], cleared["mlflow_run_id"]]
    promote(hit, name=(name := mlflow.new_name()), mlflow_conn_id=mlflow.conn_id)
    assert mlflow.champion(name)["run_id"] == first["mlflow_run_id"]


@pytest.mark.parametrize("deferrable", [False, True])
def test_curves_arrive_while_it_trains(deferrable, mlflow, instance, monkeypatch):
    monkeypatch.setattr(tracker, "_INTERVAL", 0.1)
    script = """
        from urllib.request import urlopen
        report(step=1, loss=0.25)
        url = "{MLFLOW_TRACKING_URI}/api/2.0/mlflow/runs/get?run_id={MLFLOW_RUN_ID}"
        while b"0.25" not in urlopen(url.format(**os.environ)).read():
            time.sleep(0.2)
    """

    result = instance.run(training(script, mlflow, deferrable=deferrable, max_runtime=120))

    assert mlflow.history(result["mlflow_run_id"], "loss") == [(1, 0.25)]


@pytest.mark.slow
def test_a_script_that_logs_to_mlflow_itself_joins_the_run(mlflow, instance):
    script = """
        import mlflow
        mlflow.set_experiment(sys.argv[-1].partition("=")[2])
        with mlflow.start_run():
            mlflow.log_param("lr", "1e-1")
            for step in range(3):
                mlflow.log_metric("loss", step, step=step)
                report(step=step, loss=step)
    """
    experiment = f"{instance.dag_id} of theirs"
    arguments = {"hyperparameters": {"lr": 0.1, "experiment": experiment}}
    arguments["env"] = {"MLFLOW_EXPERIMENT_NAME": experiment}

    result = instance.run(training(script, mlflow, python=mlflow.python, **arguments))

    (run,) = mlflow.runs(experiment)
    assert run["run_id"] == result["mlflow_run_id"]
    assert run["params"] == {"lr": "1e-1", "experiment": experiment}
    assert mlflow.history(run["run_id"], "loss") == [(0, 0), (1, 1), (2, 2)]


@pytest.mark.parametrize("login", ["", "ml-é"])
def test_the_password_reaches_the_server_and_the_script_and_nothing_that_is_stored(
    login, mlflow, gateway, instance, task_log, monkeypatch
):
    password = "dummy-mlflow-password"
    connection = {"conn_type": "generic", "login": login, "password": f"{password}\n"}
    connection["host"] = f" {gateway.server.endpoint}/#/experiments/0"
    monkeypatch.setenv("AIRFLOW_CONN_TEST_MLFLOW_GATEWAY", json.dumps(connection))
    basic = base64.b64encode(f"{login}:{password}".encode()).decode()
    name = "MLFLOW_TRACKING_PASSWORD" if login else "MLFLOW_TRACKING_TOKEN"
    script = JOINS + f"assert os.environ['{name}'].strip() == 'dummy-' + 'mlflow-password'"

    result = instance.run(training(script, gateway.server, deferrable=True))

    sent = {each.headers["Authorization"] for each in gateway.asked}
    assert sent == {f"Basic {basic}" if login else f"Bearer {password}"}
    given = variables_of_the_job(task_log)
    assert given["MLFLOW_RUN_ID"] == result["mlflow_run_id"]
    assert given.get("MLFLOW_TRACKING_USERNAME", "") == login
    assert instance.deferrals
    assert password not in json.dumps([task_log, instance.xcoms, instance.deferrals])


@pytest.mark.parametrize("deferrable", [False, True])
def test_it_catches_up_once_mlflow_is_back(deferrable, mlflow, gateway, instance, tmp_path, caplog):
    ended = tmp_path / "ended"
    gateway.rule = lambda asked: None if ended.exists() else gateways.Reply(503, {})
    script = CURVE + f"assert 'MLFLOW_RUN_ID' not in os.environ; open('{ended}', 'w')"

    with caplog.at_level(logging.WARNING):
        result = instance.run(training(script, gateway.server, deferrable=deferrable))

    (run,) = mlflow.runs(instance.dag_id)
    assert (run["status"], run["run_id"]) == ("FINISHED", result["mlflow_run_id"])
    assert len(mlflow.history(run["run_id"], "loss")) == 5
    assert "goes on without MLflow" in caplog.text
    assert not any("MLflow" in each for each in result["warnings"])
    assert instance.xcoms["mltrain_progress"]["mlflow_url"].endswith(run["run_id"])


@pytest.mark.parametrize(
    "reply", [gateways.Reply(503, {}), gateways.Reply(401, {}), gateways.Reply(200, {}, b"{}")]
)
def test_an_mlflow_that_never_answers_well_fails_no_training(reply, gateway, instance, monkeypatch):
    monkeypatch.setattr(tracking, "PATIENCE_AT_THE_END", 0.2)
    gateway.rule = lambda asked: reply

    result = instance.run(training(CURVE, gateway.server))

    assert (result["state"], result["mlflow_run_id"]) == ("succeeded", None)
    assert "MLflow lacks the end of this training" in result["warnings"][-1]
    assert len(gateway.asked) <= 4


@pytest.mark.parametrize(
    ("connection", "words"),
    [(None, "names no Airflow connection"), ({"host": "sqlite:///mlflow.db"}, "no host that is")],
)
def test_a_connection_that_cannot_be_right_is_refused_before_any_job(
    connection, words, instance, local_root, monkeypatch
):
    if connection:
        monkeypatch.setenv("AIRFLOW_CONN_WRONG", json.dumps({"conn_type": "http", **connection}))

    with pytest.raises(BadArgument, match=f"tracking_conn_id='wrong' .*{words}"):
        instance.run(Train(task_id="t", conn_id="local", command="true", tracking_conn_id="wrong"))

    assert not (local_root / "jobs").exists()


def test_the_wait_for_mlflow_ends_before_the_tasks_time_does(gateway, instance):
    gateway.rule = lambda asked: gateways.Reply(503, {})

    instance.run(training("", gateway.server, execution_timeout=timedelta(seconds=25)))

    assert len(gateway.asked) == 2


def test_a_trigger_that_times_out_ends_the_run(mlflow, instance):
    context = instance.context(training("time.sleep(600)", mlflow, deferrable=True))
    with pytest.raises(exceptions.TaskDeferred):
        context["task"].execute(context)
    context = instance.rendered(training("time.sleep(600)", mlflow, deferrable=True))

    with pytest.raises(Exception, match="timeout"):
        context["task"].resume_execution("__fail__", {"error": "Trigger timeout"}, context)

    assert [each["status"] for each in mlflow.runs(instance.dag_id)] == ["FAILED"]


def test_tracking_needs_the_result():
    with pytest.warns(UserWarning, match="tracking_conn_id= needs its result"):
        K8sTrainingJob(task_id="train", command="true", tracking_conn_id="mlflow", wait=False)


def test_adding_tracking_costs_no_resume():
    task = Train(task_id="train", image="a", command="true", targets=[Kubernetes()])

    def digest(**changes):
        shown = json.dumps(testing.render(task, **changes))
        return shown.partition('"mltrain-digest": ')[2][:18]

    assert digest(tracking_conn_id="missing") == digest() != ""
