"""Leases that have ended, on the stand-in for Azure Batch."""

import runpy

import pytest

from airflow_mltrain import ProvisionPool, ScaleToZero, SubmitBatchTask, TrainingFailed
from airflow_mltrain.backends.azure.batch.client import Client
from airflow_mltrain.clean import clean
from airflow_mltrain.model.errors import Refused
from airflow_mltrain.testing import run
from tests.clean.conftest import outcomes, reasons
from tests.standins.azure_batch.account import Timing
from tests.standins.azure_batch.scripted import Outcome
from tests.support.servers import REPOSITORY
from tests.support.tasks import TaskInstance

BATCH = "azure_batch_default"
HOUR = 3600
GO = {"conn_id": BATCH, "older_than": "1h", "delete": True}


@pytest.fixture
def batch(azure_batch, monkeypatch):
    azure_batch.timing = Timing.instant()
    azure_batch.script(lambda task: Outcome(seconds=60))
    monkeypatch.setenv("AIRFLOW_VAR_TOKEN", "a secret of the tests")
    return azure_batch


def pool(instance, **arguments):
    named = {"name": "shared", "lease": "200h", "price_per_hour": 1, **arguments}
    return instance.run(ProvisionPool(task_id="pool", **named))


def training(compute, **arguments):
    bare = {"command": ["true"], "launcher": False, "secrets": {"TOKEN": "variable:token"}}
    return SubmitBatchTask(task_id="train", compute=compute, **bare, **arguments)


def end(lease):
    return run(ScaleToZero(task_id="down", compute=lease))


def ended_run(**arguments):
    run(training(lease := pool(TaskInstance(), **arguments)))
    end(lease)
    return lease


def test_an_old_lease_goes_with_its_secrets_and_a_live_one_stays(batch, mltrain):
    old, live = ended_run(), pool(TaskInstance())
    batch.advance(2 * HOUR)
    recent, words = ended_run(), f"clean --conn-id {BATCH} --older-than 1h --json"

    [listed] = mltrain(words).json["holdings"]
    assert (old["id"], len(batch.tasks)) == (f"{listed['name']}-1", 2)
    mltrain(words, "--delete")
    batch.advance(600)

    assert set(batch.jobs) == {live["id"], recent["id"]}
    assert len(batch.tasks) == 1


def test_a_runs_leases_go_together_so_that_its_cost_is_never_too_low(batch):
    run(training(first := pool(instance := TaskInstance())))
    cost = end(first)["cost"]
    batch.advance(2 * HOUR)
    instance.clear()
    run(training(second := pool(instance)))

    assert not clean(**GO).holdings
    assert end(second)["cost"] > cost > 0
    batch.advance(2 * HOUR)
    assert outcomes(clean(**GO)) == {("lease", "done")}
    batch.advance(600)
    assert end(second)["cost"] is None


@pytest.mark.parametrize("seconds_later", [0, 600])
def test_a_clear_afterwards_trains_on_a_new_lease(batch, seconds_later):
    provision, task = TaskInstance(), TaskInstance()
    task.run(training(lease := pool(provision)))
    end(lease)
    batch.advance(2 * HOUR)
    clean(**GO)
    batch.advance(seconds_later)

    task.clear()
    with pytest.raises(Refused, match="Clear the ProvisionPool task"):
        task.run(training(lease))
    provision.clear()
    task.clear()

    assert task.run(training(pool(provision)))["state"] == "succeeded"


def test_a_lease_stays_while_its_task_may_wait_for_a_retry(batch):
    ended_run()
    batch.script(lambda task: Outcome(seconds=60, exit_code=1))
    with pytest.raises(TrainingFailed):
        (task := TaskInstance()).run(training("shared", retries=1))
    batch.advance(2 * HOUR)

    assert "waiting for a retry" in reasons(clean(**GO))
    batch.script(lambda task: Outcome(seconds=60))
    assert task.run(training("shared", retries=1))["attempts"] == 2


def test_a_lease_of_another_deployment_or_with_a_foreign_task_stays(batch, monkeypatch):
    lease = pool(TaskInstance())
    theirs = {"id": "theirs", "commandLine": "true"}
    Client(BATCH, None).change("add a task", "POST", f"/jobs/{lease['id']}/tasks", theirs)
    batch.advance(600)
    end(lease)
    with monkeypatch.context() as patch:
        patch.setenv("AIRFLOW__MLTRAIN__DEPLOYMENT", "another")
        ended_run()
    batch.advance(2 * HOUR)

    cleaning = clean(**GO, adopt=True)

    assert outcomes(cleaning) == {("lease", "kept")}
    assert "someone else's task, theirs" in reasons(cleaning)
    assert "another [mltrain] deployment" in reasons(cleaning)


def test_the_example_dags_task_lists_deletes_and_fails_if_it_cannot_look(batch):
    example = runpy.run_path(str(REPOSITORY / "dags/clean.py"))
    clean_up, params = example["clean_up"].function, {**example["dag"].params, **GO}
    ended_run()
    batch.advance(2 * HOUR)

    assert clean_up({**params, "delete": False}) == {"found": 0}
    assert clean_up(params) == {"done": 0}
    batch.inject(403, times=10)
    with pytest.raises(RuntimeError, match="cannot be listed"):
        clean_up(params)
