"""Night after night, under a real scheduler and triggerer."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.support import digits
from tests.support.airflow import examples

pytestmark = pytest.mark.slow

PREDICTS = """
import sys, mlflow, numpy
rows = numpy.loadtxt(sys.argv[1], delimiter=",")
model = mlflow.pyfunc.load_model("models:/digits@champion")
print((model.predict(rows[:, :-1]) == rows[:, -1]).mean())
"""


@pytest.fixture(scope="module")
def airflow(new_airflow, mlflow):
    dags = [*examples("nightly_model.py"), Path(__file__).with_name("dags") / "nights.py"]
    (packages,) = Path(mlflow.python).parents[1].glob("lib/*/site-packages")
    path = os.pathsep.join([os.environ["PYTHONPATH"], str(packages)])
    airflow = new_airflow(dags, {"PYTHONPATH_WITH_MLFLOW": path}).start()
    yield airflow
    airflow.stop()


def announced(airflow, dag_id):
    events = airflow.call("GET", "assets/events", params={"source_dag_id": dag_id})["asset_events"]
    return [each["extra"] for each in sorted(events, key=lambda each: each["id"])]


def test_four_nights_end_with_a_champion_that_mlflows_client_loads(airflow, mlflow, tmp_path):
    rows = (digits.DATA / "train.csv").read_text().splitlines(keepends=True)
    shutil.copy(digits.DATA / "test.csv", tmp_path)

    def night(count):
        (tmp_path / "train.csv").write_text("".join(rows[:count]))
        run = airflow.trigger("nights", lake=str(tmp_path))
        assert run.wait() == "success", run.log("train") + run.log("promote")
        versions, champion = mlflow.versions("digits"), mlflow.champion("digits")["version"]
        return run, (
            run.xcom("train")["cached"],
            run.task("promote")["state"],
            len(versions),
            champion,
        )

    runs, outcomes = zip(*map(night, [300, 300, 40, len(rows)]), strict=True)

    assert outcomes == (
        (False, "success", 1, "1"),
        (True, "skipped", 1, "1"),
        (False, "skipped", 2, "1"),
        (False, "success", 3, "3"),
    )
    first, _, worse, best = (each.xcom("train") for each in runs)
    figures = [repr(each["metrics"]["accuracy"]) for each in (first, worse)]
    assert any(all(each in line for each in figures) for line in runs[2].log("promote"))
    assert [it["id"] for it in announced(airflow, "nights")] == [
        each["training_id"] for each in (first, best)
    ]
    tracked = mlflow.runs("nights")
    assert [it["run_id"] for it in tracked] == [it["mlflow_run_id"] for it in (first, worse, best)]
    assert tracked[-1]["params"].items() >= {"gamma": "0.001", "kernel": "rbf"}.items()
    assert tracked[-1]["tags"]["airflow.url"].startswith(f"{airflow.url}/dags/nights/runs/")
    assert mlflow.champion("digits")["run_id"] == best["mlflow_run_id"]
    page = airflow.api.get(
        "/mltrain/api/run", params={"dag_id": "nights", "run_id": runs[3].run_id}
    )
    assert f"/runs/{best['mlflow_run_id']}" in page.text, page.text
    assert mlflow.client(PREDICTS, digits.DATA / "test.csv") == best["metrics"]["accuracy"] > 0.95


def test_the_example_promotes_once_with_no_server(airflow):
    runs = []
    for conf in ({}, {}, {"gamma": "0.01"}):
        runs.append(airflow.trigger("nightly_model", **conf))
        assert runs[-1].wait() == "success", runs[-1].log("train") + runs[-1].log("evaluate")

    assert [each.task("promote")["state"] for each in runs] == ["success", "skipped", "skipped"]
    assert [each.xcom("train")["cached"] for each in runs] == [False, True, False]
    (event,) = announced(airflow, "nightly_model")
    current = json.loads(Path(event["uri"]).parents[1].joinpath("current.json").read_text())
    score = digits.score(Path(current["uri"], "model.joblib").read_bytes())
    assert score == pytest.approx(current["metrics"]["test_accuracy"])
    assert score > 0.95
