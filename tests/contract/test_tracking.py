"""`tracking_conn_id`, on every backend."""

import json
import uuid

import pytest

from airflow_mltrain import backends


@pytest.mark.slow
@pytest.mark.parametrize("password", ["", "dummy-mlflow-token"])
def test_a_script_joins_the_run_where_its_backend_can_take_the_secret(
    task, mlflow, password, task_log, monkeypatch
):
    extra = {"experiment": (experiment := uuid.uuid4().hex)}
    connection = {**mlflow.connection, "password": password, "extra": extra}
    monkeypatch.setenv("AIRFLOW_CONN_TRACKING", json.dumps(connection))
    script = """
        token = os.environ.get("MLFLOW_TRACKING_TOKEN", "")
        print("joins", os.environ.get("MLFLOW_RUN_ID"), len(token))
        report(step=1, loss=0.5)
    """

    result = task.run(script, tracking_conn_id="tracking", deferrable=True)

    (run,) = mlflow.runs(experiment)
    assert (run["run_id"], run["status"]) == (result["mlflow_run_id"], "FINISHED")
    assert run["metrics"]["loss"] == 0.5
    backend = task.instance.xcoms["mltrain_progress"]["backend"]
    if password and not backends.describe(backend).takes_airflows_secrets:
        assert "joins None 0" in task_log
        assert any("give MLFLOW_TRACKING_TOKEN in secrets=" in line for line in task_log)
    else:
        assert f"joins {run['run_id']} {len(password)}" in task_log
