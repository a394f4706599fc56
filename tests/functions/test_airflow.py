"""A decorated function is swept under a real scheduler."""

import json
from pathlib import Path

import pytest

from tests.support import digits
from tests.support.airflow import examples

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def test_a_sweep_finds_the_best_arguments(new_airflow):
    airflow = new_airflow([*examples(), Path(__file__).parent / "dags/function_sweep.py"]).start()
    try:
        run = airflow.trigger("function_sweep")

        assert run.wait(600) == "success"

        best = run.xcom("choose")
        assert best["hyperparameters"] == {"rate": 0.003, "note": "{{ not a template"}
        assert best["value"] == {
            "accuracy": best["metrics"]["accuracy"],
            "note": "{{ not a template",
        }
        assert digits.score(Path(best["output_uri"], "model.joblib").read_bytes()) > 0.9
        assert run.task("fit", 1)["rendered_map_index"] == "rate-0.003"
        assert run.xcom("read") == [["model.joblib"], 2, 14]
        query = {"dag_id": "function_sweep", "run_id": run.run_id}
        jobs = airflow.api.get("/mltrain/api/run", params=query).json()["jobs"]
        assert {job["hyperparameters"].get("rate") for job in jobs} == {"1e-06", "0.003", None}
        assert "hunter2" not in json.dumps([jobs, run.task("look"), run.log("look")])
    finally:
        airflow.stop()
