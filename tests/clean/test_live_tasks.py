"""However old its files are, a task that may go on loses nothing."""

import pytest

from airflow_mltrain import ProvisionPool, SubmitBatchTask, Train
from airflow_mltrain.clean.removal import Removal
from airflow_mltrain.targets import Local
from airflow_mltrain.testing import run
from tests.clean.conftest import cleaned, outcomes, read, reasons
from tests.support.tasks import TaskInstance

ALL_KEPT = {("snapshots", "kept"), ("logs", "kept"), ("failed output", "kept")}


class Crash(BaseException):
    pass


def take_the_only_slot():
    run(ProvisionPool(task_id="pool", conn_id="local", name="full"))
    arguments = {"conn_id": "local", "compute": "full", "command": ["sleep", "600"]}
    run(SubmitBatchTask(task_id="hog", wait=False, **arguments))


def test_a_job_that_runs_quietly_loses_nothing(site):
    folder = site.start()

    cleaning = site.clean(outputs=True)

    assert "is running" in reasons(cleaning)
    assert {outcome for _, outcome in outcomes(cleaning)} == {"kept"}
    assert any(folder.path.glob("checkpoints/*/*/0*.json"))


@pytest.mark.parametrize("wrote_its_record", [True, False])
def test_a_queued_job_keeps_what_it_will_resume(site, monkeypatch, wrote_its_record):
    take_the_only_slot()
    site.fail(instance := TaskInstance())
    instance.clear()
    if not wrote_its_record:
        monkeypatch.setattr(
            "airflow_mltrain.lifecycle.summary.Summary.note_submit", lambda *_: None
        )
    site.train(instance, kind=SubmitBatchTask, compute="full", wait=False)

    cleaning = site.clean()

    assert outcomes(cleaning) == ALL_KEPT
    assert "is queued" in reasons(cleaning)


def test_a_task_that_waits_for_its_retry_resumes(site):
    site.fail(instance := TaskInstance(), retries=1)

    assert "waiting for a retry" in reasons(site.clean(after=2, older_than="1h"))
    assert read(site.train(instance, retries=1), "resumed") == ["saved"]
    assert ("snapshots", "done") in outcomes(site.clean(after=2, older_than="1h"))


def test_a_failure_with_no_retry_left_is_not_waited_for(site):
    site.fail()

    assert ("snapshots", "done") in outcomes(site.clean(after=2, older_than="1h"))


@pytest.mark.parametrize("moment", ["the first look", "the withdrawal", "the second look"])
def test_a_task_that_is_cleared_while_clean_runs_keeps_its_work(site, monkeypatch, moment):
    take_the_only_slot()
    folder = site.fail(instance := TaskInstance())
    before = {name: content for name, content in folder.read().items() if name != "jobs.json"}
    remove = Removal.remove

    def clear(now):
        if now == moment:
            instance.clear()
            site.train(instance, kind=SubmitBatchTask, compute="full", wait=False)

    def interleaved(removal, due, look_again):
        def look():
            clear("the withdrawal")
            survey = look_again()
            clear("the second look")
            return survey

        clear("the first look")
        return remove(removal, due, look)

    monkeypatch.setattr(Removal, "remove", interleaved)
    site.age(40)

    assert outcomes(site.clean(after=0)) == ALL_KEPT
    assert before.items() <= folder.read().items()


def test_a_service_that_cannot_be_asked_keeps_its_tasks(site):
    folder, other = site.fail(), site.fail()
    [note] = folder.path.glob("*/task.json")
    note.write_text(note.read_text().replace('"backend":"local"', '"backend":"uninstalled"'))

    cleaning = site.clean(errors=1)

    assert outcomes(cleaning, folder) == ALL_KEPT
    assert ("snapshots", "done") in outcomes(cleaning, other)


class TestTrainWithSeveralStorages:
    @pytest.fixture
    def train(self, site, tmp_path):
        def train(instance):
            targets = [Local(storage=str(tmp_path / "elsewhere"))]
            return site.train(instance, kind=Train, targets=targets)

        return train

    def test_a_targets_storage_is_cleaned_only_with_the_tasks_own(self, site, train, tmp_path):
        train(TaskInstance())

        alone = cleaned(tmp_path / "elsewhere")
        both = cleaned([tmp_path / "elsewhere", site.storage.url])

        assert f"Clean {site.storage.url} together" in reasons(alone)
        assert ("logs", "kept") in outcomes(alone)
        assert {("logs", "done"), ("output", "kept")} <= outcomes(both)

    def test_work_stays_while_the_task_is_on_another_target(self, site, tmp_path, monkeypatch):
        take_the_only_slot()
        folder = site.fail(instance := TaskInstance())
        instance.clear()

        def crash(*_):
            raise Crash

        monkeypatch.setattr(Train, "wait_for", crash)
        target = Local(compute="full", storage=str(tmp_path / "elsewhere"))
        with pytest.raises(Crash):
            site.train(instance, kind=Train, targets=[target])

        cleaning = site.clean()

        assert outcomes(cleaning, folder) == ALL_KEPT
        assert "is queued" in reasons(cleaning)

    def test_work_stays_between_two_turns(self, site, monkeypatch):
        take_the_only_slot()
        site.fail(instance := TaskInstance())
        instance.clear()

        def crash(*_):
            raise Crash

        monkeypatch.setattr("airflow_mltrain.lifecycle.failover.telling.tell_of_the_end", crash)
        targets = [Local(compute="full", try_for=0.1), Local(compute="full", try_for=0.2, gpus=0)]
        with pytest.raises(Crash):
            site.train(instance, kind=Train, targets=targets)

        cleaning = site.clean(after=2, older_than="1h")

        assert outcomes(cleaning) == ALL_KEPT
        assert "may be running" in reasons(cleaning)
