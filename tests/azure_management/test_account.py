import json

import pytest

from airflow_mltrain.backends.azure.account import AccountProvisioning, AccountSpec
from airflow_mltrain.backends.azure.arm import Session
from airflow_mltrain.backends.azure.handles import AccountHandle
from airflow_mltrain.backends.azure.keys import batch_key, storage_key
from airflow_mltrain.model.errors import BadArgument, Refused, TrainingFailed
from tests.azure_management.steps import STORAGE, drive, finish
from tests.standins.azure_management.arm import GROUP, GROUP_ID

ACCOUNT = f"{GROUP_ID}/providers/Microsoft.Batch/batchAccounts/trainers"


def work(**changes):
    where = {"name": "trainers", "resource_group": GROUP, "location": "eastus"}
    return AccountProvisioning(AccountSpec(**where | changes))


def test_an_account_is_made_once(azure):
    handle = drive(work(tags={"team": "vision"}))
    assert handle.url == "https://trainers.eastus.batch.azure.invalid"
    assert (handle.id, handle.storage) == (ACCOUNT, None)
    assert azure.arm.get(ACCOUNT)["tags"]["team"] == "vision"
    assert drive(work()) == handle
    assert azure.count("PUT") == 1


def test_auto_storage_is_made_private_and_linked_with_a_share_and_a_container(azure):
    azure.arm.seconds_per_read = 4
    session = Session("azure_test")
    storage = finish(lambda: session.call(work(auto_storage=True).step)).storage
    assert azure.arm.get(ACCOUNT)["properties"]["autoStorage"]["storageAccountId"] == storage.id
    assert azure.arm.get(storage.id)["properties"]["allowBlobPublicAccess"] is False
    assert azure.arm.get(f"{storage.id}/blobServices/default/containers/{storage.container}")
    assert azure.arm.get(f"{storage.id}/fileServices/default/shares/{storage.share}")
    assert azure.count("PUT") == 4


def test_the_handle_holds_no_key_and_leads_to_both(azure):
    stored = json.dumps(drive(work(auto_storage=True)).to_json())
    assert azure.count("listKeys") == 0
    handle = AccountHandle.from_json("account", json.loads(stored))
    assert (batch_key(handle).key, storage_key(handle)) == (azure.batch.key, azure.storage.key)


@pytest.mark.parametrize(
    "path", ["storageAccounts/[^/]+$", "containers", "shares", "batchAccounts"]
)
def test_a_lost_reply_makes_nothing_twice(azure, path):
    azure.lose_reply(f"PUT .*{path}")
    assert drive(work(auto_storage=True)).storage
    assert azure.count("PUT") == 4


def test_an_existing_account_keeps_its_storage(azure):
    azure.batch.add(ACCOUNT, autoStorage={"storageAccountId": STORAGE})
    assert drive(work(auto_storage=True)).storage.account == "lake"
    with pytest.raises(BadArgument, match="'lake', which the Batch account already uses"):
        drive(work(auto_storage=True, storage_account="pond"))
    azure.arm.remove(STORAGE)
    with pytest.raises(Refused, match="no longer exists"):
        drive(work(auto_storage=True))


def test_an_existing_account_without_storage_is_given_some(azure):
    account = azure.batch.add(ACCOUNT)
    drive(work(auto_storage=True, storage_account="lake"))
    assert account["properties"]["autoStorage"]["storageAccountId"] == STORAGE


def test_an_account_in_another_region_is_refused(azure):
    azure.batch.add(ACCOUNT, "westeurope")
    with pytest.raises(BadArgument, match=r"location='eastus'.*Use 'westeurope'"):
        drive(work(auto_storage=True))
    assert azure.count("PUT") == 0


def test_a_full_quota_and_a_taken_name_are_refused_in_azures_words(azure):
    azure.batch.quota, azure.storage.taken = 0, {"pond"}
    with pytest.raises(Refused, match="account quota"):
        drive(work())
    with pytest.raises(Refused, match=r"already taken.*`storage_account`"):
        drive(work(auto_storage=True, storage_account="pond"))


@pytest.mark.parametrize("kind", ["create account", "create storage"])
def test_an_account_that_fails_and_vanishes_says_why(azure, kind):
    azure.arm.fail_next(kind, "InternalError", "Azure's own words.")
    with pytest.raises(TrainingFailed, match="InternalError: Azure's own words"):
        drive(work(auto_storage=True))
