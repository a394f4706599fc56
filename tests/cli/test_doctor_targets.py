"""`mltrain doctor DAG_FILE TASK_ID`."""

import json
import textwrap

import pytest

from airflow_mltrain.storage.store import Store
from tests.support.servers import REPOSITORY

PREAMBLE = """
from airflow.sdk import DAG, task
from airflow_mltrain import *
from airflow_mltrain.targets import *

@task
def bucket():
    raise AssertionError("The doctor runs no task.")

usual = dict(task_id="train", image="python:3.12-slim", command=["python", "train.py"])
with DAG("example"):
"""


@pytest.fixture
def doctor(mltrain, tmp_path):
    def run(body, *options, exits=0):
        file = tmp_path / "dag.py"
        file.write_text(PREAMBLE + textwrap.indent(textwrap.dedent(body), "    "))
        return mltrain("doctor", file, "train", *options, exits=exits)

    return run


def subjects(done, passed):
    return [(it["target"], it["subject"]) for it in done.json if it["passed"] is passed]


def test_each_target_is_checked_where_it_would_run_and_nothing_is_left(doctor, vertex, monkeypatch):
    account = "trainer@example-project.iam.gserviceaccount.com"
    targets = [
        {"backend": "kubernetes", "conn_id": "missing"},
        {"backend": "vertex", "region": "asia-east1"},
        {"backend": "vertex", "secrets": {"TOKEN": "gsm:token"}, "service_account": account},
    ]
    monkeypatch.setenv("AIRFLOW_VAR_PLACES", json.dumps(targets))
    body = f"Train(targets='{{{{ var.value.places }}}}', storage={vertex.bucket!r}, **usual)"

    done = doctor(body, "--json", exits=1)

    assert subjects(done, False) == [
        ("targets[0] (Kubernetes, missing)", "connection"),
        ("targets[1] (Vertex AI, asia-east1)", "quota"),
    ]
    last = {subject for target, subject in subjects(done, True) if "[2]" in target}
    assert last >= {"connection", "credentials", "permissions", "quota", "storage", "secrets"}
    assert (done.json[-1]["target"], "conditional put" in done.json[-1]["detail"]) == (
        "the task",
        True,
    )
    assert vertex.jobs.all == []
    assert not [path for path in vertex.storage.mount.rglob("*") if path.is_file()]


def test_a_cluster_and_a_batch_account_are_checked_with_their_own_storage(
    doctor, kubernetes, azure_batch, batch_storage
):
    targets = "Kubernetes(storage='pvc://shared/runs'), AzureBatch(machine='Standard_D2ds_v5')"

    done = doctor(f"Train(targets=[{targets}], storage='{batch_storage}/runs', **usual)", "--json")

    storage = [check["detail"] for check in done.json if check["subject"] == "storage"]
    assert ["'shared'" in storage[0], *(batch_storage in it for it in storage[1:])] == [True] * 3
    assert (azure_batch.pools, azure_batch.jobs) == ({}, {})


def test_a_storage_that_overwrites_fails_the_task_itself(doctor, local_root, monkeypatch):
    monkeypatch.setattr(Store, "create", lambda store, *given: store.write(*given) or True)

    out = doctor("Train(targets=[Local(), Local(compute='gpu')], **usual)", exits=1).out

    assert out.startswith("targets[0] (This machine)\nok    connection")
    assert "\n\nthe task\nFAIL  storage" in out
    assert "If-None-Match" in out
    assert list((local_root / "runs").iterdir()) == []


def test_a_secret_that_only_a_later_target_lacks_is_found(doctor, local_root, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_HUB", "http://hub")
    body = "Train(targets=[Local(), Local(secrets={'KEY': 'connection:hub.password'})], **usual)"

    done = doctor(body, "--json", exits=1)

    assert subjects(done, False) == [("targets[1] (This machine)", "secrets")]


def test_a_bucket_that_a_task_gives_is_asked_for_and_never_guessed(doctor, vertex):
    body = "VertexTrainingJob(storage=bucket(), **usual)"

    (check,) = doctor(body, "--json", exits=1).json

    assert (check["target"], "--xcom" in check["fix"]) == ("Vertex AI", True)
    assert "<output of bucket>" in check["detail"]
    doctor(body, "--xcom", f"bucket={vertex.bucket}")


def test_the_example_passes_as_it_is(mltrain, local_root):
    mltrain("doctor", REPOSITORY / "dags/spot_failover.py", "train")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("", "Give --conn-id ID, or a DAG file and a task"),
        ("FILE", "Give the id of a task"),
        ("FILE stage", "is not a training"),
        ("FILE train --run", "--run tries one connection"),
        ("FILE train --region us-east1", "--region has no meaning with a DAG file"),
        ("--conn-id local --var a=b", "--var needs a DAG file"),
    ],
)
def test_options_of_the_two_forms_do_not_mix(mltrain, local_root, words, said):
    file = REPOSITORY / "dags/spot_failover.py"
    given = [file if word == "FILE" else word for word in words.split()]

    assert said in mltrain("doctor", *given, exits=2).err
