"""A week of the example with a model for each store: a real scheduler, control plane and S3."""

import json
from datetime import date, timedelta

import pytest

from tests.staging.trees import Prefix
from tests.support.airflow import DagRun, examples
from tests.support.servers import eventually

pytestmark = [pytest.mark.slow, pytest.mark.timeout(2400)]

WEEK = [date(2025, 2, day) for day in range(1, 8)]
LISTS = [["berlin", "lyon", "porto"], ["porto", "berlin", "lyon"], ["lyon", "porto"]]


def window(store, day):
    return [f"{store} {day - timedelta(back)}" for back in range(28, 0, -1)]


@pytest.fixture
def bucket(s3):
    days = [date(2024, 12, 25) + timedelta(number) for number in range(60)]
    sales = {
        f"lake/store={store}/day={day}/sales.csv": f"store,day,units\n{store},{day},7\n".encode()
        for store in LISTS[0]
        for day in days
    }
    return Prefix(s3, s3.new_bucket(), "").write(sales)


@pytest.fixture
def own_airflow(new_airflow, kubernetes, s3):
    env = {"AIRFLOW_CONN_AWS_DEFAULT": json.dumps(s3.connection)}
    airflow = new_airflow(examples("store_models.py"), env).start()
    airflow.wait_for_dag("store_models")
    yield airflow
    airflow.stop()


def backfill(airflow, bucket, at_once):
    """Give each day's run. The list changes once the second and the fifth have read it."""

    def runs():
        found = airflow.call("GET", "dags/store_models/dagRuns")["dag_runs"]
        ids = {date.fromisoformat(each["logical_date"][:10]): each["dag_run_id"] for each in found}
        return len(ids) == len(WEEK) and {n: DagRun(airflow, "store_models", ids[n]) for n in WEEK}

    def set_list(names):
        airflow.call(
            "PATCH", "variables/stores", json={"key": "stores", "value": json.dumps(names)}
        )

    airflow.call("POST", "variables", json={"key": "stores", "value": json.dumps(LISTS[0])})
    conf = {"lake": f"{bucket.url}/lake", "storage": f"{bucket.url}/runs"}
    request = {"dag_id": "store_models", "dag_run_conf": {**conf, "conn_id": "kubernetes_default"}}
    request |= {"from_date": f"{WEEK[0]}T00:00:00Z", "to_date": f"{WEEK[-1]}T00:00:00Z"}
    airflow.call("POST", "backfills", json={**request, "max_active_runs": at_once})
    made = eventually(runs, what="the backfill's runs")
    for day, names in ((WEEK[1], LISTS[1]), (WEEK[4], LISTS[2])):
        made[day].wait_for_task("stores", timeout=900)
        set_list(names)
    return made


@pytest.mark.parametrize("at_once", [1, 2])
def test_each_model_has_its_own_days_and_goes_on_from_its_own_store(own_airflow, bucket, at_once):
    lists = []
    for day, run in backfill(own_airflow, bucket, at_once).items():
        assert run.wait(900) == "success", "\n".join(run.log("train"))
        lists.append([item["map_key"] for item in run.xcom("stores")])
        for index, store in enumerate(lists[-1]):
            result = run.xcom("train", map_index=index)
            output = bucket / result["output_uri"].removeprefix(bucket.url).strip("/")
            model = json.loads(output.read()["model.json"])

            assert result["map_key"] == run.task("train", index)["rendered_map_index"] == store
            assert model["trained_on"] == window(store, day)
            earlier = [None, *(window(store, each) for each in WEEK if each < day)]
            assert model["started_from"] in (earlier[-1:] if at_once == 1 else earlier)

    assert [each for each in LISTS if each in lists] == LISTS
