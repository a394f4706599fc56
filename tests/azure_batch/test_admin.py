import json

import pytest

from airflow_mltrain import ProvisionPool, backends
from airflow_mltrain.lifecycle.waiting import persist
from airflow_mltrain.model.errors import BadArgument
from tests.azure_batch.runs import Run, add_foreign_pool, backend, only
from tests.support.tasks import TaskInstance

HOUR = 3600


def create(**arguments):
    context = TaskInstance().context(ProvisionPool(task_id="pool", name="gpu", **arguments))
    backend().create_pool(context["task"].pool_spec(context))


def hold(nodes, seconds=0):
    persist(lambda: backend().hold("gpu", nodes, seconds))


def findings(**where):
    return {check.subject: check for check in backend().checks(where)}


def test_a_created_pool_has_no_nodes_until_a_hold_which_ends_by_itself(batch):
    create(min_nodes=1, max_nodes=4)
    batch.advance(HOUR)
    assert batch.all_nodes == []

    hold(2, 8 * HOUR)
    batch.advance(7 * HOUR)
    assert batch.billing_nodes == 2
    batch.advance(HOUR + 360)
    assert batch.billing_nodes == 0


def test_a_hold_can_be_changed_and_zero_stops_the_billing(batch):
    create(max_nodes=4)
    for nodes in (1, 3, 2):
        hold(nodes, HOUR)
        batch.advance(400)
        assert batch.billing_nodes == nodes

    hold(0)

    assert (batch.billing_nodes, only(batch.jobs).state) == (0, "completed")


def test_a_hold_is_refused_past_max_nodes_and_on_someone_elses_pool(batch):
    create(max_nodes=2)
    add_foreign_pool(batch)

    for pool, words in (("gpu", "2 or fewer"), ("theirs", "someone else's"), ("x", "not exist")):
        with pytest.raises(BadArgument, match=words):
            backend().hold(pool, 3, HOUR)


def test_pools_nodes_and_jobs_are_listed(batch, monkeypatch):
    monkeypatch.setenv("AIRFLOW_VAR_PASSWORD", "a password")
    add_foreign_pool(batch)
    run = Run().provision(name="gpu", ssh={"user": "ada", "password": "variable:password"})
    run.train("first")
    run.submit("second")

    ours, theirs = backend().pools()
    node = only(backend().nodes("gpu"))

    assert (ours.is_ours, ours.nodes, ours.live_leases, ours.live_jobs) == (True, 1, 1, 1)
    assert ours.expires == run.compute["expires"]
    assert (theirs.name, theirs.is_ours, theirs.expires) == ("theirs", False, None)
    assert (node.state, node.address, node.port, node.user) == (
        "running",
        "192.0.2.1",
        15001,
        "ada",
    )
    assert [each.state for each in backend().jobs({})] == ["succeeded", "running"]


def test_deleting_a_pool_ends_its_leases(batch):
    Run().provision(name="gpu", min_nodes=1).submit()

    for _ in range(2):
        persist(lambda: backend().delete_pool("gpu"))

    assert (batch.pools, batch.live_tasks, batch.billing_nodes) == ({}, [], 0)


def test_doctor_passes_a_good_account_and_starts_nothing(batch, batch_storage):
    found = findings(storage=f"{batch_storage}/runs")

    assert {subject: check.passed for subject, check in found.items()} == dict.fromkeys(
        ["credentials", "permissions", "image", "quota", "storage"], True
    )
    assert batch.pools == batch.jobs == {}


def test_doctor_says_how_to_fix_permissions_quota_and_storage(batch):
    batch.node_quota = 0
    add_foreign_pool(batch)
    batch.inject(403, "POST")

    found = findings(storage="s3://bucket")

    assert "Data Contributor" in found["permissions"].fix
    assert "AccountCoreQuotaReached" in found["quota"].detail
    assert "abfs://" in found["storage"].detail
    assert [subject for subject, check in found.items() if check.passed] == ["credentials", "image"]


def test_doctor_stops_at_a_wrong_key(batch, monkeypatch):
    connection = {**json.loads(batch.connection()), "password": "d3Jvbmc="}
    monkeypatch.setenv("AIRFLOW_CONN_AZURE_BATCH_DEFAULT", json.dumps(connection))
    backends.forget()

    check = only(findings())

    assert not check.passed
    assert "MAC signature" in check.detail
