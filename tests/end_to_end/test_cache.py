"""`cache` under a real scheduler."""

import pytest

from tests.staging.trees import Folder


@pytest.mark.slow
def test_the_second_night_is_a_hit_and_a_clear_trains(airflow, tmp_path):
    Folder(tmp_path / "lake").write({"rows.csv": b"1"})

    def night():
        run = airflow.trigger("cached", folder=str(tmp_path))
        assert run.wait() == "success"
        return run

    def page(run):
        query = {"dag_id": run.dag_id, "run_id": run.run_id}
        return airflow.api.get("/mltrain/api/run", params=query).json()

    first, second = night(), night()

    trained, hit = first.xcom("train"), second.xcom("train")
    assert (hit["cached"], hit["output_uri"]) == (True, trained["output_uri"])
    totals = page(second)
    assert (totals["cost"], totals["saved"]["cost"]) == (0, trained["cost"])
    events = airflow.api.get("/api/v2/assets/events", params={"source_dag_id": "cached"}).json()
    said = {each["source_run_id"]: each["extra"]["cached"] for each in events["asset_events"]}
    assert said == {first.run_id: False, second.run_id: True}

    second.clear("pool", "train", "down")

    assert second.wait() == "success"
    assert not second.xcom("train")["cached"]
    assert page(second)["saved"]["hits"] == 0
