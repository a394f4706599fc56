"""A Batch target runs only on nodes that are what it asks for."""

import pytest

from airflow_mltrain import ProvisionBatchAccount, Train, TrainingFailed
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.targets import AzureBatch, Local
from airflow_mltrain.testing import run
from tests.azure_batch.runs import Run, add_foreign_pool, backend, only, ref
from tests.standins.azure_batch.scripted import Outcome
from tests.standins.azure_management.arm import GROUP

T4, A100 = "Standard_NC4as_T4_v3", "Standard_NC48ads_A100_v4"


@pytest.fixture
def train(azure_batch, azurite, batch_storage):
    azurite.create_bucket(batch_storage.removeprefix("abfs://"))

    def make(*targets, **arguments):
        usual = {"command": ["true"], "storage": batch_storage, "poll_interval": 0.2}
        return Train(task_id="train", targets=list(targets), **usual | arguments)

    return make


@pytest.mark.parametrize("argument", ["compute", "name"])
@pytest.mark.parametrize(
    ("pool", "wanted", "words"),
    [
        ({"vmSize": T4}, {"gpu_type": "A100"}, "which has T4, and gpu_type='A100'"),
        ({}, {"spot": True}, "a pool of dedicated nodes, and spot=True"),
        (
            {"targetLowPriorityNodes": 1},
            {"spot": False},
            "dedicated and spot nodes, and spot=False",
        ),
    ],
)
def test_a_pool_that_contradicts_a_later_target_is_refused_before_the_first_runs(
    batch, train, tmp_path, argument, pool, wanted, words
):
    add_foreign_pool(batch, **pool)
    listed = Local(storage=str(tmp_path)), AzureBatch(**{argument: "theirs"}, **wanted)

    with pytest.raises(BadArgument, match=rf"On targets\[1\].*{argument}='theirs'") as refusal:
        run(train(*listed, command=["touch", str(tmp_path / "ran")]))

    assert words in str(refusal.value)
    assert not (tmp_path / "ran").exists()
    assert not batch.jobs


def test_an_empty_pool_is_spot_by_its_formula(batch, train):
    formula = "$TargetDedicatedNodes = 0; $TargetLowPriorityNodes = 0 * 2;"
    add_foreign_pool(batch, enableAutoScale=True, autoScaleFormula=formula)

    with pytest.raises(BadArgument, match="a pool of spot nodes, and spot=False"):
        run(train(AzureBatch(compute="theirs", spot=False)))


def test_a_node_is_coming_from_its_allocation_until_it_has_the_task(batch):
    batch.timing.boot = 900
    job = ref(Run().provision().submit())
    seen = []
    while (status := backend().status(job)).state == "queued":
        seen.append(status.has_nodes_coming)
        batch.advance(30)

    assert seen == sorted(seen)
    assert not seen[0]
    assert seen.count(True) >= 29


def size_that_runs(batch, operator):
    """Its trainer fails, since one that is only scripted stores no result."""
    sizes = []
    batch.script(lambda task: sizes.append(task.nodes[0].pool.body["vmSize"]) or Outcome(9, 7))
    with pytest.raises(TrainingFailed, match="code 7"):
        run(operator)
    return only(sizes)


@pytest.mark.parametrize(("slow", "size"), [("boot", T4), ("allocate", A100)])
def test_try_for_waits_for_a_node_that_is_starting_and_not_for_one_to_be_found(
    batch, train, slow, size
):
    setattr(batch.timing, slow, 900)
    listed = AzureBatch(gpu_type="T4", try_for="5m"), AzureBatch(machine=A100, try_for="1h")

    assert size_that_runs(batch, train(*listed, poll_interval=60)) == size


def test_a_named_pool_may_be_larger_than_the_size_that_would_be_chosen(batch, train):
    Run().provision(name="big", machine=A100).scale_down()
    operator = train(AzureBatch(name="big"), gpu_type="A100", poll_interval=60)

    assert size_that_runs(batch, operator) == A100


def test_a_target_may_keep_its_files_on_a_mount_of_its_own_pool(batch, train, batch_storage):
    target = AzureBatch(mounts={"/mnt/ml": batch_storage}, storage="/mnt/ml/runs", cpus=4)

    assert size_that_runs(batch, train(target, poll_interval=60)) == "Standard_D4ds_v5"


def test_a_target_trains_in_the_account_that_it_is_given(azure_management, batch, train):
    batch.join(azure_management)
    where = {"name": batch.name, "resource_group": GROUP, "location": "eastus"}
    account = run(ProvisionBatchAccount(task_id="account", conn_id="azure_test", **where))
    target = AzureBatch(conn_id="azure_test", account=account, gpus=1)

    assert size_that_runs(batch, train(target, poll_interval=60)) == T4
