"""Who goes first on a busy pool, and what those who wait are told."""

import pytest

from airflow_mltrain import ProvisionPool, TrainingFailed
from airflow_mltrain.model.errors import BadArgument
from tests.azure_batch.runs import Run, only
from tests.pools.reading import said
from tests.support.servers import eventually


@pytest.fixture
def busy(place, tmp_path):
    """A named pool of one node, which a task holds until `go` exists."""
    run = place.provision(name="gpu", max_nodes=1)
    run.submit(command=f"touch {tmp_path}/busy; until [ -e {tmp_path}/go ]; do sleep 0.05; done")
    eventually((tmp_path / "busy").exists)
    yield run
    (tmp_path / "go").touch()


def test_a_higher_priority_goes_first_on_a_lease_and_by_name(place, busy, tmp_path):
    backfill, by_name = place.provision(name="gpu", job_priority=-100), place.run("gpu")
    waiting = [
        (backfill, "backfill", {}),
        (by_name, "lowest", {"job_priority": -500}),
        (by_name, "usual", {}),
        (place.provision(name="gpu", job_priority="100"), "tonight", {}),
        (by_name, "urgent", {"job_priority": 1000}),
    ]
    handles = [
        run.submit(name, command=f"echo {name} >> {tmp_path}/order", **more)
        for run, name, more in waiting
    ]
    if not place.batch:
        eventually(lambda: len(list(tmp_path.glob("mltrain/pools/gpu/priority_*"))) >= 5)

    (tmp_path / "go").touch()

    for handle in handles:
        busy.wait(handle)
    order = (tmp_path / "order").read_text().split()
    assert order == ["urgent", "tonight", "usual", "backfill", "lowest"]


def test_a_retry_with_another_priority_attaches_to_its_job(batch):
    Run().provision(name="gpu").scale_down()
    run = Run("gpu")

    assert run.submit(job_priority=1)["job"]["id"] == run.submit(job_priority=2)["job"]["id"]


def test_a_clear_takes_up_a_new_priority(place):
    run = place.provision(name="gpu", job_priority=-1)
    run.tasks["pool"].clear()

    assert run.provision(name="gpu", job_priority=7).compute["priority"] == 7
    assert not place.batch or only(place.batch.jobs).priority == 7


def test_a_tasks_priority_on_a_lease_is_named_unless_it_is_the_leases(batch, task_log):
    Run(job_priority=3).provision(name="gpu").submit()
    assert not said(task_log, "job_priority")

    Run().provision(name="gpu").submit(job_priority=3)
    assert said(task_log, "job_priority=3 has no effect")


@pytest.mark.parametrize("value", [1001, 1.5, "high", True])
def test_a_priority_that_batch_would_not_take_is_refused(value):
    with pytest.raises(BadArgument, match="-1000 to 1000"):
        ProvisionPool(task_id="pool", job_priority=value)


def test_a_limit_that_was_given_holds_behind_other_work(place, busy):
    with pytest.raises(TrainingFailed, match="max_queue_time") as caught:
        place.run("gpu").train(command="true", max_queue_time=1)

    assert caught.value.reason == "no_capacity"
    assert ("at its max_nodes, 1" if place.batch else "free node of its pool") in str(caught.value)


@pytest.mark.parametrize("limit", range(280, 420, 20))
def test_a_pool_at_its_quota_says_so_whenever_the_limit_passes(batch, limit, task_log):
    batch.node_quota = 1
    run = Run().provision(max_nodes=3)
    run.submit("first")

    with pytest.raises(TrainingFailed, match="AccountCoreQuotaReached") as caught:
        run.train(max_queue_time=limit)

    assert caught.value.reason == "quota"
    assert said(said(task_log, "The job is queued. It waits behind other work"), "Quota")
