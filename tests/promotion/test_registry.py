"""`PromoteModel(name=...)`, against a real MLflow server."""

import json

import pytest
import requests

from airflow_mltrain.model.errors import BadArgument, Refused, Unavailable
from tests.fixtures.mlflow import pairs
from tests.promotion.models import Place, Skipped, files_of, promote
from tests.support import gateway as gateways
from tests.support.network import free_port
from tests.support.tasks import TaskInstance, is_final


@pytest.fixture
def to(mlflow):
    return {"name": mlflow.new_name(), "mlflow_conn_id": mlflow.conn_id, "metric": "accuracy"}


def champion(mlflow, to):
    return pairs(mlflow.champion(to["name"]), "tags").get("mltrain.id")


def downloaded(mlflow, version):
    path = version["source"].removeprefix("mlflow-artifacts:")
    url = f"{mlflow.endpoint}/api/2.0/mlflow-artifacts/artifacts{path}"
    return {name: requests.get(f"{url}/{name}", timeout=60).content for name in files_of("")}


def test_each_model_is_one_version_and_the_alias_follows_the_best(mlflow, to, trained):
    first, worse, better, own = trained(0.8), trained(0.7), trained(0.9), TaskInstance()

    assert promote(first, own, **to) == promote(first, own, **to)
    for model, words in [(first, "already"), (worse, r"0\.7.*0\.8")]:
        with pytest.raises(Skipped, match=words):
            promote(model, **to)
    returned = promote(better, **to)

    assert (returned["uri"], returned["mlflow_version"]) == (f"models:/{to['name']}/3", "3")
    assert len(mlflow.versions(to["name"])) == 3
    assert downloaded(mlflow, mlflow.champion(to["name"])) == files_of(better["training_id"])


def test_a_rollback_holds_whether_by_force_or_by_hand(mlflow, to, trained):
    good, bad = trained(0.8), trained(0.9)
    promote(good, **to)
    promote(bad, **to)

    promote(good["training_id"], force=True, **to)
    with pytest.raises(Skipped, match="only that brings it back"):
        promote(bad, **to)

    assert champion(mlflow, to) == good["training_id"]
    promote(trained(0.95), **to)
    mlflow.post("registered-models/alias", name=to["name"], alias="champion", version="1")
    with pytest.raises(Skipped, match="already"):
        promote(good, **to)
    assert champion(mlflow, to) == good["training_id"]


def test_a_champion_that_others_registered_counts_by_its_runs_metric(mlflow, to, trained):
    run_id = mlflow.post("runs/create", experiment_id="0")["run"]["info"]["run_id"]
    mlflow.post("runs/log-metric", run_id=run_id, key="accuracy", value=0.8, timestamp=1)
    mlflow.post("registered-models/create", name=to["name"])
    mlflow.post("model-versions/create", name=to["name"], source="s3://theirs/a", run_id=run_id)
    mlflow.post("registered-models/alias", name=to["name"], alias="champion", version="1")

    with pytest.raises(Skipped, match=r"0\.7, and that of version 1 is 0\.8"):
        promote(trained(0.7), **to)
    with pytest.raises(BadArgument, match=r"current version, 1, which has \['accuracy'\]"):
        promote(trained(metrics={"f1": 1}), **to | {"metric": "f1"})

    assert promote(trained(0.9), **to)["previous"] == "1"


def test_with_both_destinations_a_model_must_win_in_both(mlflow, to, trained, s3, tmp_path):
    place, best = Place(tmp_path, s3), trained(0.9)
    promote(trained(0.8), **to)

    with pytest.raises(Skipped):
        promote(trained(0.7), **to, **place.arguments)
    assert place.current() is None
    returned = promote(best, **to, **place.arguments)

    assert place.current()["id"] == champion(mlflow, to) == best["training_id"]
    assert mlflow.champion(to["name"])["source"] == returned["uri"] == place.current()["uri"]


def test_a_registry_that_is_added_later_gets_the_current_model(mlflow, to, trained, disk):
    promote(model := trained(), to=disk.url)

    promote(model["training_id"], to=disk.url, **to)

    assert downloaded(mlflow, mlflow.champion(to["name"])) == files_of(model["training_id"])


def test_a_server_that_keeps_artifacts_in_a_bucket_gets_them_there(mlflow, to, trained, s3):
    bucket, model = s3.new_bucket(), trained()
    mlflow.post("experiments/create", name=bucket, artifact_location=f"s3://{bucket}/mlflow")

    promote(model, TaskInstance(dag_id=bucket), storage_conn_id=s3.conn_id, **to)

    folder = mlflow.champion(to["name"])["source"].removeprefix(f"s3://{bucket}/")
    found = s3.client(bucket).get(f"{folder}/MLmodel").bytes()
    assert bytes(found) == files_of(model["training_id"])["MLmodel"]


def test_two_runs_that_register_one_cached_model_leave_one_version(
    mlflow, to, trained, monkeypatch
):
    model = trained()

    def come_between(asked):
        if asked.path.endswith("model-versions/create"):
            promote(model, **to)

    with gateways.before(mlflow, monkeypatch) as gateway:
        gateway.rule = come_between
        with pytest.raises(Skipped, match="already"):
            promote(model, **to | {"mlflow_conn_id": gateway.server.conn_id})

    assert [each["version"] for each in mlflow.versions(to["name"])] == ["1"]


@pytest.mark.parametrize(
    ("reply", "kind", "words"),
    [
        (gateways.Reply(401, {}), Refused, "refuses access.*token"),
        (gateways.Reply(200, {}, b"<html>Sign in"), Refused, "not as MLflow does"),
        (gateways.Reply(404, {}), Refused, "not as MLflow does"),
        (gateways.Reply(503, {}), Unavailable, "answers 503"),
    ],
)
def test_a_servers_trouble_is_named_and_only_a_passing_one_is_retried(
    reply, kind, words, mlflow, to, trained, monkeypatch
):
    with gateways.before(mlflow, monkeypatch) as gateway:
        gateway.rule = lambda asked: reply
        with pytest.raises(kind, match=words) as error:
            promote(trained(), **to | {"mlflow_conn_id": gateway.server.conn_id})

    assert is_final(error.value) == (kind is Refused)


def test_while_mlflow_is_down_the_version_is_kept_and_neither_place_changes(
    disk, trained, monkeypatch
):
    connection = {"conn_type": "http", "host": "127.0.0.1", "port": free_port()}
    monkeypatch.setenv("AIRFLOW_CONN_DOWN", json.dumps(connection))

    with pytest.raises(Unavailable, match="does not answer"):
        promote(trained(), to=disk.url, name="model", mlflow_conn_id="down")

    assert (disk.current(), len(disk.versions())) == (None, 1)
