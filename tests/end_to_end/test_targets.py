"""`Train` under a real scheduler."""

import json
from pathlib import Path

import pytest

from tests.support import digits


@pytest.mark.slow
def test_the_fail_over_example_trains_on_this_machine_as_it_is(airflow):
    run = airflow.trigger("spot_failover")

    assert run.wait() == "success"

    result = run.xcom("train")
    assert digits.score(Path(result["output_uri"], "model.joblib").read_bytes()) > 0.9
    assert result["target"] == 0


def test_a_mapped_and_deferred_train_takes_its_targets_from_a_task(airflow):
    run = airflow.trigger("regions")
    query = {"dag_id": run.dag_id, "run_id": run.run_id}
    before = airflow.api.get("/mltrain/api/run", params=query).json()["jobs"]

    assert run.wait() == "success"

    assert {job["task_id"] for job in before} == {"train"}
    results = [run.xcom("train", map_index=index) for index in (0, 1)]
    seen = [Path(each["output_uri"], "where").read_text().strip() for each in results]
    assert seen == ["{{ stays text }}", "regions"]
    assert [each["cost"] > 0 for each in results] == [True, False]
    assert any("Pausing task as DEFERRED" in line for line in run.log("train"))
    fields = json.dumps(run.task("train", 0)["rendered_fields"]["targets"])
    assert ("stays text" in fields, "not-a-secret" in fields) == (True, False)
    after = airflow.api.get("/mltrain/api/run", params=query).json()["jobs"]
    assert [(job["state"], job["target"]) for job in after] == [("succeeded", "This machine")] * 2
