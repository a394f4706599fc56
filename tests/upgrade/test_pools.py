"""The release's pools and leases go on serving, and the current code frees them."""

import json

import pytest

from tests.support.servers import eventually
from tests.support.tasks import TaskInstance
from tests.upgrade import current
from tests.upgrade.services import on

TRAIN = "report(start=start); (output / 'model').write_text('weights')"


def provision(service, **arguments):
    usual = {"task_id": "pool", "conn_id": service.conn_id, "poll_interval": 0.2}
    return {"operator": "ProvisionPool", **usual, **arguments}


def scale_down(compute):
    task = {"operator": "ScaleToZero", "task_id": "down", "poll_interval": 0.2}
    current.run(TaskInstance(), {**task, "compute": compute})


@pytest.fixture
def pools(service, capfd):
    def listed():
        words = ("pools", "list", "--conn-id", service.conn_id, "--json")
        found = json.loads(current.mltrain(capfd, *words))
        return [(each["name"], each["nodes"], each["live_leases"]) for each in found]

    return listed


@pytest.mark.parametrize("service", [on("local"), on("azure_batch")], indirect=True)
class TestPools:
    def test_a_runs_own_pool_is_taken_over_and_removed(self, service, release, trainer, pools):
        instance, task = TaskInstance(), provision(service, max_nodes=2)
        handle = release.run(instance, task)

        again = current.run(instance, task)
        assert (again["pool"], again["id"]) == (handle["pool"], handle["id"])
        training = service.training(compute=handle, **trainer.arguments(TRAIN))
        assert current.run(TaskInstance(), training)["state"] == "succeeded"
        assert len(pools()) == 1

        scale_down(handle)
        assert pools() == []

    def test_a_named_pool_is_shared_and_not_made_again(self, service, release, trainer, pools):
        task = provision(service, name="gpu", min_nodes=1, max_nodes=2, setup=["true"])
        theirs = release.run(TaskInstance(), task)

        ours = current.run(TaskInstance(), task)
        assert [(name, leases) for name, _, leases in pools()] == [("gpu", 2)]
        for compute in (theirs, "gpu"):
            training = service.training(compute=compute, **trainer.arguments(TRAIN))
            assert current.run(TaskInstance(), training)["state"] == "succeeded"

        scale_down(ours)
        scale_down(theirs)
        # A local job holds its node until its process has gone, a moment after its result.
        eventually(lambda: pools() == [("gpu", 0, 0)], 10, 0.2, "an empty pool with no lease")


@pytest.mark.parametrize("service", [on("azure_batch")], indirect=True)
def test_a_task_that_waits_for_its_nodes_goes_on(service, release):
    service.batch.timing.boot = 45
    instance, task = TaskInstance(), provision(service, min_nodes=1)
    deferral = release.defer(instance, task)
    service.batch.advance(60)

    handle = current.resume(instance, task, deferral, current.fire(deferral))

    assert ([handle["id"]], service.batch.billing_nodes) == (list(service.batch.jobs), 1)
