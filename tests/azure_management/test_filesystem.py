import os
import subprocess

import pytest

from airflow_mltrain.backends.azure.arm import Session
from airflow_mltrain.backends.azure.batch.mounts import lustre_commands
from airflow_mltrain.backends.azure.lustre.provision import Provisioning
from airflow_mltrain.backends.azure.lustre.tags import Tags
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import BadArgument, Refused, TrainingFailed
from tests.azure_management.steps import (
    DIGITS,
    claim,
    delete,
    drive,
    filesystems,
    finish,
    provision,
    spec,
    write,
)
from tests.standins.azure_management.arm import GROUP_ID
from tests.standins.azure_management.lustre import SUBNET
from tests.standins.azure_management.web import Reply, refusal

CREATE = r"PUT .*/amlFilesystems/[^/]+$"
KEY = {
    "encryption_key": "https://vault.vault.azure.net/keys/lustre/0123",
    "key_vault": f"{GROUP_ID}/providers/Microsoft.KeyVault/vaults/vault",
    "identity": f"{GROUP_ID}/providers/Microsoft.ManagedIdentity/userAssignedIdentities/lustre",
}


def test_azure_receives_every_argument(azure):
    provision(
        sku="AMLFS-Durable-Premium-250",
        capacity=16,
        zone="2",
        maintenance_window="Friday 22:30",
        tags={"team": "vision"},
        overrides={"properties": {"rootSquashSettings": {"mode": "None"}}, "tags": None},
        **KEY,
    )
    (made,) = filesystems(azure)
    properties = made["properties"]
    assert (made["sku"]["name"], made["zones"]) == ("AMLFS-Durable-Premium-250", ["2"])
    assert (properties["storageCapacityTiB"], properties["filesystemSubnet"]) == (16, SUBNET)
    assert properties["maintenanceWindow"] == {"dayOfWeek": "Friday", "timeOfDayUTC": "22:30"}
    assert properties["encryptionSettings"]["keyEncryptionKey"]["keyUrl"] == KEY["encryption_key"]
    assert list(made["identity"]["userAssignedIdentities"]) == [KEY["identity"]]
    assert properties["rootSquashSettings"] == {"mode": "None"}
    assert made["tags"]["team"] == "vision"
    assert Tags.read(made["tags"]).expires > clock.now()


def test_a_node_mounts_it_and_finds_the_imported_files(azure, tmp_path):
    handle = provision(import_from=DIGITS, mount_path=f"{tmp_path}/it's $HOME")
    script = " && ".join(f"{{ {command}; }}" for command in lustre_commands(handle) * 2)
    path = f"{azure.lustre.client_folder}:{os.environ['PATH']}"
    subprocess.run(["sh", "-c", script], env={"PATH": path}, check=True)
    assert os.listdir(handle.mount_path) == ["digits"]
    assert os.listdir(handle.data_path) == ["a.csv"]
    assert azure.count("PUT .*/importJobs/") == 0


def test_a_task_that_forgets_everything_between_steps_makes_one_file_system(azure):
    session, who = Session("azure_test"), claim()
    handle = finish(lambda: session.call(Provisioning(spec(import_from=DIGITS), who).step))
    assert handle == provision(claim(attempt=2), import_from=DIGITS)
    assert azure.count(CREATE) == 1


def test_a_lost_reply_makes_one_file_system(azure):
    azure.lose_reply(CREATE)
    assert provision().address
    assert azure.count(CREATE) == 1


def test_throttling_and_an_expired_token_only_delay_it(azure):
    session, work = Session("azure_test"), Provisioning(spec(), claim())
    session.call(work.step)
    azure.entra.expire_tokens()
    azure.inject("GET .*amlFilesystems", refusal(429, "TooManyRequests", "Slow down."), times=5)
    azure.inject("GET .*amlFilesystems", Reply(503), times=5)
    assert finish(lambda: session.call(work.step)).address
    assert azure.count("DELETE") == 0


def test_it_is_not_handed_on_while_it_is_unhealthy(azure):
    provision()
    filesystems(azure)[0]["properties"]["health"]["state"] = "Maintenance"
    pending = Session("azure_test").call(Provisioning(spec(), claim(seconds=1)).step)
    assert "maintenance" in pending.detail


def test_a_cleared_task_keeps_the_data_and_imports_what_has_changed(azure):
    provision(import_from=DIGITS)
    model = write(azure, "outputs/model")
    azure.lustre.blobs["data"]["digits/a.csv"] = b"5,6"
    provision(claim(clears=1), import_from=DIGITS)
    assert model.exists()
    assert (model.parent.parent / "digits/a.csv").read_bytes() == b"5,6"


@pytest.mark.parametrize(
    ("code", "reason", "retryable"),
    [
        ("QuotaExceeded", "quota", False),
        ("ZonalAllocationFailed", "no_capacity", True),
        ("InternalError", "setup_failed", True),
    ],
)
def test_a_failed_creation_says_why_and_cleans_up(azure, code, reason, retryable):
    azure.arm.fail_next("create filesystem", code, "Azure's own words.")
    with pytest.raises(TrainingFailed, match=f"{code}: Azure's own words") as caught:
        provision()
    assert (caught.value.reason, caught.value.retryable) == (reason, retryable)
    assert filesystems(azure)[0]["properties"]["provisioningState"] == "Deleting"
    assert provision(claim(attempt=2)).address


def test_what_an_earlier_run_failed_to_create_makes_way(azure):
    azure.arm.fail_next("create filesystem", "InternalError", "No.")
    Session("azure_test").call(Provisioning(spec(), claim()).step)
    azure.advance(3600)
    assert provision(claim("tuesday"), capacity=8).capacity_tib == 8


@pytest.mark.parametrize("state", ["Failed", "CompletedPartial", "Canceled"])
def test_an_incomplete_import_fails_and_leaves_nothing_billing(azure, state):
    azure.arm.fail_next("import", state, "3 blobs could not be read.")
    with pytest.raises(TrainingFailed, match=f"{state}. 3 blobs could not be read"):
        provision(import_from=DIGITS)
    azure.advance(3600)
    assert filesystems(azure) == []


@pytest.mark.parametrize("who", [{"clears": 1}, {"run": "tuesday"}])
def test_a_failed_import_never_deletes_a_file_system_that_was_in_use(azure, who):
    provision(import_from=DIGITS)
    azure.arm.fail_next("import", "Failed", "No.")
    with pytest.raises(TrainingFailed):
        provision(claim(**who), import_from=DIGITS)
    assert azure.count("DELETE") == 0
    assert provision(claim(**who, attempt=2), import_from=DIGITS).address


def test_a_stale_try_does_not_delete_what_its_retry_handed_on(azure):
    stale = Provisioning(spec(), claim())
    session = Session("azure_test")
    session.call(stale.step)
    provision(claim(attempt=2, seconds=3700))
    session.call(stale.abandon)
    assert azure.count("DELETE") == 0


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"import_from": DIGITS.replace("data@", "typo@")}, "names no container"),
        ({"import_from": "abfs://data/digits"}, "storage_account=None is needed"),
        ({"import_from": DIGITS, "storage_account": "pond"}, "is not the account in"),
        ({"import_from": DIGITS, "log_container": "data"}, "holds the data"),
        ({"import_from": "s3://data/digits"}, "is not in Azure Blob"),
        ({"resource_group": "typo"}, "correct `resource_group`"),
        ({"subnet": SUBNET + "2"}, "The subnet was not found"),
    ],
)
def test_what_azure_cannot_make_is_refused_before_it_bills(azure, changes, words):
    with pytest.raises(Refused, match=words):
        provision(**changes)
    assert filesystems(azure) == []


def test_a_missing_role_or_provider_is_refused_with_the_fix(azure):
    azure.arm.forbidden = {"PUT"}
    with pytest.raises(Refused, match=r"amlFilesystems/write.*a role"):
        provision()
    azure.arm.forbidden, azure.arm.unregistered = set(), {"Microsoft.StorageCache"}
    with pytest.raises(Refused, match="az provider register"):
        provision()


@pytest.mark.parametrize(
    "changes",
    [
        {"location": "westeurope"},
        {"subnet": SUBNET + "2"},
        {"capacity": 8},
        {"import_from": DIGITS},
        KEY,
    ],
)
def test_an_existing_file_system_that_does_not_fit_is_refused_and_kept(azure, changes):
    provision()
    with pytest.raises(BadArgument, match=f"^{next(iter(changes))}=.*existing"):
        provision(claim(clears=1), **changes)
    assert azure.count("DELETE") == 0


def test_one_that_is_deleted_before_it_is_ready_is_not_made_again(azure):
    work = Provisioning(spec(), claim())
    Session("azure_test").call(work.step)
    azure.advance(3600)
    azure.arm.remove(filesystems(azure)[0]["id"])
    with pytest.raises(TrainingFailed, match="lost: Someone deleted"):
        drive(work)


@pytest.mark.parametrize("tags", [{}, {"mltrain-version": "2", "mltrain-creator": "monday-0"}])
def test_someone_elses_file_system_is_used_and_never_changed(azure, tags):
    azure.lustre.add("scratch", tags)
    handle = provision(tags={"team": "vision"})
    assert handle.address
    assert not any("chmod" in command for command in lustre_commands(handle))
    assert not delete(handle).deleted
    assert azure.count("(PUT|PATCH|POST|DELETE) /subscriptions") == 0


def test_someone_elses_broken_file_system_is_not_cleared_away(azure):
    azure.lustre.add("scratch")["properties"].update(provisioningState="Failed", clientInfo={})
    with pytest.raises(Refused, match="is broken"):
        provision()
    assert azure.count("DELETE") == 0
