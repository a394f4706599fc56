"""An account's quotas, which only Resource Manager shows."""

import json

import pytest
from airflow.sdk import DAG

from airflow_mltrain import (
    ProvisionBatchAccount,
    ProvisionFilesystem,
    ProvisionPool,
    TrainingFailed,
)
from airflow_mltrain.model.errors import Refused
from tests.azure_batch.runs import Run, add_foreign_pool, backend
from tests.standins.azure_management.accounts import quotas
from tests.standins.azure_management.arm import GROUP, GROUP_ID
from tests.standins.azure_management.lustre import SUBNET
from tests.standins.azure_management.web import refusal
from tests.support.tasks import TaskInstance

A100, T4 = "Standard_NC24ads_A100_v4", "Standard_NC4as_T4_v3"
SMALL = {"standardDDSv5Family": 10, "Standard NCASv3_T4 Family": 4, "standardNCFamily": 12}
NOTHING = quotas(dedicated=0, spot=0)


@pytest.fixture
def account(batch, azure_management, monkeypatch):
    """Gives `azure_batch_default` an identity, and its account these properties."""
    azure = azure_management
    connection = azure.connection(account_url=batch.join(azure))
    monkeypatch.setenv("AIRFLOW_CONN_AZURE_BATCH_DEFAULT", connection)
    where = f"{GROUP_ID}/providers/Microsoft.Batch/batchAccounts/{batch.name}"
    return lambda properties: azure.batch.add(where, **properties)


@pytest.mark.parametrize(
    ("properties", "arguments", "said", "advised"),
    [
        (quotas(families=SMALL), {"machine": A100}, "0 dedicated cores of Standard", T4),
        (quotas(families=SMALL), {"name": "gpu"}, "Standard_D2s_v3", "Standard_D2ds_v5"),
        (quotas(families=SMALL), {"machine": A100}, "needs 24", "spot=True"),
        (quotas(20, 0, enforced=False), {"machine": A100.lower()}, "20 dedicated cores,", T4),
        (quotas(spot=0), {"machine": A100, "spot": True}, "0 spot cores", "spot=False"),
        (quotas(families=SMALL), {"machine": T4, "min_nodes": 2}, "needs 8", "Standard_D4ds_v5"),
        (NOTHING, {"machine": "Standard_Z9_v9"}, "0 dedicated cores", "No size"),
        (quotas(spot=0, families=SMALL), {"machine": A100, "spot": True}, "0 spot", T4),
        (quotas(pools=0), {}, "0 pools", "Quotas"),
    ],
)
def test_a_pool_that_could_never_get_its_nodes_is_refused_with_what_has_quota(
    batch, account, properties, arguments, said, advised
):
    account(properties)

    with pytest.raises(TrainingFailed, match=said) as caught:
        Run().provision(**arguments)

    assert (caught.value.reason, caught.value.retryable) == ("quota", False)
    assert advised in caught.value.fix
    assert not any(each in caught.value.fix for each in ("Standard_NC6,", "NC64", "D32"))
    assert (batch.pools, batch.jobs) == ({}, {})


@pytest.mark.parametrize(
    ("properties", "arguments"),
    [
        (quotas(families={}, enforced=False), {"machine": A100}),
        (quotas(dedicated=0), {"machine": A100, "spot": True}),
        (quotas(families={}) | {"dedicatedCoreQuotaPerVMFamily": []}, {"machine": A100}),
        (quotas(families={}), {"machine": "Standard_Z9_v9"}),
        ({"poolAllocationMode": "UserSubscription"}, {"machine": A100}),
        (NOTHING | {"poolAllocationMode": "UserSubscription"}, {"machine": A100}),
    ],
)
def test_a_quota_that_does_not_hold_or_is_not_known_refuses_nothing(
    batch, account, properties, arguments
):
    account(properties)

    Run().provision(**arguments)

    assert len(batch.pools) == 1


@pytest.mark.parametrize("status", [403, 503])
@pytest.mark.parametrize("path", ["batchAccounts", "virtualMachineSkus"])
def test_a_sign_in_that_cannot_read_the_quotas_goes_on(
    batch, account, azure_management, path, status
):
    account(quotas(families={}))
    azure_management.inject(path, refusal(status, "AuthorizationFailed", "No."), times=100)

    Run().provision(machine=A100)

    assert len(batch.pools) == 1


def test_a_quota_below_max_nodes_is_a_warning(account, caplog):
    account(quotas(families=SMALL))

    Run().provision(machine=T4, max_nodes=4)

    assert "at most 1 of its 4 nodes" in caplog.text


def test_a_named_pool_is_judged_by_its_own_size_and_not_while_it_has_nodes(batch, account):
    account(quotas())
    first = Run().provision(name="gpu", machine=A100, min_nodes=1)
    add_foreign_pool(batch, nodes=0)
    account(quotas(families={"standardDSv3Family": 10}))

    first_and_second = first, Run().provision(name="gpu")
    Run().provision(name="theirs")
    for run in first_and_second:
        run.scale_down()

    with pytest.raises(TrainingFailed, match=A100.lower()):
        Run().provision(name="gpu")


@pytest.fixture
def make_account(batch, azure_management):
    """Runs `ProvisionBatchAccount` in a DAG where these pools take its output."""
    batch.join(azure_management)

    def make_account(properties, *pools):
        azure_management.batch.new_quotas = properties
        where = {"name": batch.name, "resource_group": GROUP, "location": "eastus"}
        with DAG("train", default_args={"conn_id": "azure_test"}):
            account = ProvisionBatchAccount(task_id="account", **where)
            for number, arguments in enumerate(pools):
                ProvisionPool(task_id=f"pool{number}", account=account.output, **arguments)
        return TaskInstance().run(account)

    return make_account


@pytest.mark.parametrize(
    ("properties", "pool"),
    [
        (quotas(families=SMALL), {"machine": A100}),
        (quotas(families=SMALL), {}),
        (quotas(spot=0), {"spot": True}),
        (NOTHING, {"machine": "{{ params.machine }}", "spot": "{{ params.spot }}"}),
    ],
)
def test_an_account_with_no_quota_for_its_dags_pool_fails_before_anything_bills(
    make_account, properties, pool
):
    with pytest.raises(TrainingFailed, match="pool0") as caught:
        make_account(properties, pool)

    assert (caught.value.reason, caught.value.retryable) == ("quota", False)


@pytest.mark.parametrize(
    ("properties", "pools", "is_warned_of"),
    [
        (NOTHING, [], True),
        (quotas(families=SMALL), [{"machine": A100}, {"machine": T4}], True),
        (quotas(families=SMALL), [{"machine": "{{ params.machine }}"}], False),
        (quotas(families=SMALL), [{"machine": A100, "spot": "{{ params.spot }}"}], False),
        (quotas(families=SMALL), [{"name": "gpu"}], False),
    ],
)
def test_an_account_is_handed_on_if_its_dag_may_still_train(
    make_account, caplog, properties, pools, is_warned_of
):
    assert make_account(properties, *pools)["url"]
    assert ("has quota for" in caplog.text) == is_warned_of


def test_an_account_fails_at_once_if_its_identity_could_not_make_the_pool_in_a_subnet(
    batch, make_account
):
    batch.role_covers = {"pools"}

    make_account(quotas(), {"subnet": SUBNET}, {})
    make_account(quotas(), {"subnet": SUBNET, "name": "gpu"})
    with pytest.raises(Refused, match=r"pool0.*PermissionDenied") as caught:
        make_account(quotas(), {"subnet": SUBNET})

    assert "Azure Batch Data Contributor" in caught.value.fix


def test_a_pool_that_mounts_lustre_is_in_a_subnet_and_a_mapped_one_may_ask_for_anything(
    batch, azure_management
):
    batch.join(azure_management)
    batch.role_covers = {"pools"}
    where = {"resource_group": GROUP, "location": "eastus"}
    with DAG("train", default_args={"conn_id": "azure_test"}) as dag:
        account = ProvisionBatchAccount(task_id="account", name=batch.name, **where)
        lustre = ProvisionFilesystem(task_id="lustre", subnet=SUBNET, **where)
        ProvisionPool(task_id="pool", account=account.output, mounts=[lustre.output])

    with pytest.raises(Refused, match="In a subnet"):
        TaskInstance().run(account)

    with dag:
        ProvisionPool.partial(task_id="each", account=account.output).expand(machine=[A100, T4])
    assert TaskInstance().run(account)["url"]


def test_a_named_pool_may_be_running_already_and_so_fails_no_account(batch, account, task_log):
    account(NOTHING)
    where = {"resource_group": GROUP, "location": "eastus"}
    with DAG("train", default_args={"conn_id": "azure_test"}):
        task = ProvisionBatchAccount(task_id="account", name=batch.name, **where)
        ProvisionPool(task_id="pool", account=task.output, name="theirs", spot=True)

    assert TaskInstance().run(task)["url"]
    assert any("could never have a new pool" in line for line in task_log)


def quota_check():
    return next(check for check in backend().checks({}) if check.subject == "quota")


@pytest.mark.parametrize(
    ("properties", "passed", "has_fix", "said"),
    [
        (quotas(), True, False, "500 dedicated"),
        (NOTHING, False, True, "0 dedicated"),
        (quotas(families={}, spot=0), False, True, "No size"),
        (quotas(families=SMALL), True, True, T4),
        ({"poolAllocationMode": "UserSubscription"}, True, False, "subscription's"),
    ],
)
def test_doctor_shows_the_quota(account, properties, passed, has_fix, said):
    account(properties)

    check = quota_check()

    assert (check.passed, bool(check.fix)) == (passed, has_fix)
    assert said in f"{check.detail} {check.fix}"


@pytest.mark.parametrize(
    ("target", "passed"),
    [
        ({"machine": A100}, False),
        ({"machine": A100, "spot": "true"}, True),
        ({"machine": T4}, True),
    ],
)
def test_doctor_goes_by_the_machine_of_a_target(account, target, passed):
    account(quotas(families=SMALL))

    (check,) = (each for each in backend().checks(target) if each.subject == "quota")

    assert (check.passed, bool(check.fix)) == (passed, not passed)


def test_doctor_says_that_a_key_cannot_see_the_quota(batch):
    check = quota_check()

    assert check.passed
    assert "subscriptionId" in check.detail
    assert batch.key not in json.dumps(vars(check))
