"""Runs dags/azure_lustre.py under real Airflow."""

import json
from pathlib import Path

import pytest

from airflow_mltrain.model.urls import parse_url
from tests.azure_management.steps import filesystems
from tests.standins.azure_batch.account import Timing
from tests.standins.azure_management import entra
from tests.support import digits

TASKS = ("account", "stage", "filesystem", "pool", "train", "scale_down", "delete")


@pytest.mark.slow
def test_the_example_runs_on_a_laptop(run_example, local_root):
    done = run_example("azure_lustre.py")
    assert done.states == dict.fromkeys(TASKS, "success")
    model = Path(done.returned["train"]["output_uri"], "model.joblib")
    assert digits.score(model.read_bytes()) > 0.9
    assert not Path(done.returned["filesystem"]["mount_path"]).exists()


@pytest.fixture
def cloud(azure_management, azure_batch, azurite, batch_storage):
    """Accounts that are created in Resource Manager lead to the Batch stand-in and to Azurite."""
    azure, blobs = azure_management, azurite.service()

    def read_container(name):
        container = blobs.get_container_client(name)
        return {
            blob: container.download_blob(blob).readall() for blob in container.list_blob_names()
        }

    def delete_containers():
        for name in ("mltrain", "lustre-logs"):
            if blobs.get_container_client(name).exists():
                blobs.delete_container(name)

    azure.arm.seconds_per_read = 3600
    azure_batch.join(azure)
    azure.storage.blob_endpoint, azure.storage.key = azurite.endpoint, azurite.key
    azure.storage.on_container = azurite.create_bucket
    azure.lustre.read_container = read_container
    azure_batch.timing = Timing.instant()
    azure_batch.agent.path.insert(0, azure.lustre.client_folder)
    azure_batch.agent.share(f"https://{azurite.account}.file.core.windows.net/mltrain", azurite.key)
    with blobs:
        delete_containers()  # A new account is empty, but other examples have used this Azurite.
        yield read_container
        delete_containers()


@pytest.mark.slow
def test_the_example_goes_from_no_account_to_a_model_and_leaves_nothing_billing(
    run_example, cloud, azure_management, azure_batch, azurite, tmp_path
):
    conf = {
        "conn_id": "azure_test",
        "account": azure_batch.name,
        "storage_account": azurite.account,
        "mount_path": str(tmp_path / "lustre"),
    }
    done = run_example("azure_lustre.py", conf=conf)

    assert done.states == dict.fromkeys(TASKS, "success")
    output = parse_url("output_uri", done.returned["train"]["output_uri"])
    assert digits.score(cloud(output.bucket)[f"{output.path}/model.joblib"]) > 0.9
    assert done.returned["filesystem"]["data_path"] == str(tmp_path / "lustre/digits")
    assert done.returned["delete"]["deleted"]
    assert filesystems(azure_management) == []
    assert not azure_batch.billing_nodes
    seen = done.output + json.dumps(done.returned)
    for secret in (entra.CLIENT_SECRET, azure_batch.key, azurite.key):
        assert secret not in seen
