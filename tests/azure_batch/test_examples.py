"""The example DAGs, under Airflow itself."""

import json

import pytest

from airflow_mltrain.model.urls import parse_url
from tests.azure_batch.runs import only
from tests.standins.azure_batch.account import Timing
from tests.support import digits
from tests.support.stores import Store


@pytest.fixture(autouse=True)
def _real_time(azure_batch):
    azure_batch.timing = Timing.instant()


def score(result):
    return digits.score(Store(parse_url("output", result["output_uri"]), None).read("model.joblib"))


@pytest.mark.slow
def test_the_demo_trains_with_only_the_connection_and_the_storage_changed(
    azure_batch, azurite, batch_storage, run_example
):
    azurite.create_bucket(batch_storage.removeprefix("abfs://"))

    done = run_example(
        "train_digits.py", conf={"conn_id": "azure_batch_default", "storage": batch_storage}
    )

    assert set(done.states.values()) == {"success"}
    assert score(done.returned["wait"]) > 0.9
    assert only(azure_batch.tasks).body["containerSettings"]["imageName"] == "python:3.12-slim"
    assert (azure_batch.pools, azure_batch.billing_nodes) == ({}, 0)
    for secret in ("sig=", azure_batch.key, azurite.key):
        assert secret not in done.output + json.dumps(done.returned)


@pytest.mark.slow
def test_the_spot_sweep_trains_from_its_mount(
    azure_batch, azurite, batch_storage, new_airflow, monkeypatch
):
    from tests.support.airflow import examples

    monkeypatch.setenv("AIRFLOW_VAR_NODE_PASSWORD", "a password for the tests")
    azurite.create_bucket("datasets")
    (azure_batch.agent.share(f"{azurite.account}/datasets", azurite.key) / "digits").symlink_to(
        digits.DATA
    )

    new_airflow(examples("azure_batch.py", "cluster.json")).command("dags", "test", "azure_batch")

    assert [task.exit_code for task in azure_batch.tasks] == [0, 0]
    assert {node.pool.body["displayName"] for node in azure_batch.all_nodes} == {"Digits sweep"}
    assert (azure_batch.pools, azure_batch.billing_nodes) == ({}, 0)
