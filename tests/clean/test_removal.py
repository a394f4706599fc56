"""What goes, what stays of a task that has ended, and what is not ours."""

import json
import os
import shutil
import time

import pytest

from airflow_mltrain import StageData
from airflow_mltrain.clean.storages import _Disk
from airflow_mltrain.model.errors import Refused
from airflow_mltrain.testing import run
from tests.clean.conftest import cleaned, days_later, exists, outcomes, read, reasons
from tests.staging.conftest import SERVERS
from tests.staging.trees import Folder
from tests.support.tasks import TaskInstance

ALL_OF_A_FAILURE = {("snapshots", "done"), ("logs", "done"), ("failed output", "done")}


class Killed(BaseException):
    pass


def one(folder, pattern):
    [found] = folder.path.glob(pattern)
    return Folder(found)


def test_the_command_lists_by_size_and_changes_nothing_until_told_to(site, mltrain):
    instance = TaskInstance()
    folder, result = site.fail(instance), site.train()
    before, words = site.storage.read(), f"clean --storage {site.storage.url}"
    assert "Nothing is that old" in mltrain(words, "--delete").err

    with days_later(40):
        table, listed = mltrain(words), mltrain(words, "--json").json["holdings"]
        assert site.storage.read() == before
        mltrain(words, "--delete")

    assert instance.run_id in table.out
    assert "--delete" in table.err
    assert [each["bytes"] for each in listed] == sorted(
        (it["bytes"] for it in listed), reverse=True
    )
    gone = before.keys() - site.storage.read().keys()
    found = [each for each in listed if each["outcome"] == "found"]
    assert sum(each["bytes"] for each in found) == sum(len(before[name]) for name in gone)
    assert {(each["dag_id"], each["task_id"]) for each in listed} == {("tests", "train")}
    assert read(result, "resumed") == []
    assert {name.rpartition("/")[2] for name in folder.read() if "-" not in name[-30:]} <= {
        *("jobs.json", "activity.json", "result.json", "task.json", "metrics.jsonl")
    }
    assert outcomes(site.clean()) == {("output", "kept")}


def test_a_clear_afterwards_starts_from_nothing_and_counts_the_earlier_job(site):
    site.fail(instance := TaskInstance())
    assert outcomes(site.clean()) == ALL_OF_A_FAILURE

    instance.clear()
    result = site.train(instance)

    assert (read(result, "resumed"), result["attempts"]) == ([], 2)


@pytest.mark.parametrize("server", SERVERS)
def test_in_a_bucket_the_same_files_go_as_on_a_disk(site, new_place, server):
    site.fail()
    old, newest = site.train(TaskInstance(day=1)), site.train(TaskInstance(day=2))
    site.storage.write({"notes.txt": b"mine", "data/checkpoints/1.bin": b"mine"})
    bucket = new_place(server).write(site.storage.read())
    assert not cleaned(bucket.url, after=20, storage_conn_id=bucket.conn_id).holdings

    in_bucket = cleaned(bucket.url, outputs=True, storage_conn_id=bucket.conn_id)

    assert outcomes(in_bucket) == outcomes(site.clean(outputs=True))
    assert bucket.read() == site.storage.read()
    assert (exists(old), exists(newest)) == (False, True)


def test_foreign_files_stay_and_so_does_a_part_that_holds_one(site, tmp_path):
    folder, result, _ = (
        site.fail(),
        site.train(TaskInstance(day=1)),
        site.train(TaskInstance(day=2)),
    )
    outside = Folder(tmp_path / "outside").write({"000001.json": b"{}", "x": b"mine"})
    shutil.copytree(folder.path, site.storage.path / "backup-abcdefghijklmnop")
    shutil.copytree(folder.path, site.storage.path / "backups" / folder.path.name)
    (site.storage.path / "link-abcdefghijklmnop").symlink_to(outside.path)
    (one(folder, "*/failed/*").path / "data").symlink_to(outside.path)
    one(folder, "checkpoints/*/2*").write({"000001/best.pt": b"mine"})
    Folder(result["output_uri"]).write({"evaluation.txt": b"mine"})
    job = one(folder, "*-1")
    job.write({"logs/notes.log": b"mine"})
    folder.write({"checkpoints/best.pt": b"mine", "code/train.py": b"mine", "files/a/b": b"mine"})
    before = site.storage.read()

    cleaning = site.clean(outputs=True, adopt=True)

    lost = before.keys() - site.storage.read().keys()
    assert all(name.startswith("tests-train-") and before[name] != b"mine" for name in lost)
    assert outcomes(cleaning, folder) == {
        *(("logs", "done"), ("snapshots", "kept"), ("failed output", "kept"))
    }
    assert list(job.read()) == ["logs/notes.log"]
    assert len(outside.read()) == 2
    assert len(Folder(result["output_uri"]).read()) == 3


@pytest.mark.parametrize("then", ["nothing", "a clear", "a note beside it"])
def test_a_file_put_in_a_failed_output_later_keeps_it(site, then):
    folder = site.fail(instance := TaskInstance())
    site.age(1)
    failed = one(folder, "*/failed/*").write({"repaired.pt": b"mine"})
    if then == "a clear":
        instance.clear()
        site.train(instance)
    elif then == "a note beside it":
        (failed.path.parents[1] / "README.txt").write_text("Do not delete.")

    assert "repaired.pt was written there after" in reasons(site.clean())


def test_so_does_an_old_file_that_is_moved_there(site, tmp_path, monkeypatch):
    monkeypatch.setattr("airflow_mltrain.clean.folder._LAST_WRITES", 0.0)
    (notes := tmp_path / "notes.txt").write_text("mine")
    failed = one(site.fail(), "*/failed/*")
    time.sleep(0.05)  # A file system's clock ticks slowly.
    notes.rename(failed.path / notes.name)

    assert "notes.txt was written there after" in reasons(site.clean())


@pytest.mark.parametrize("how", ["checkpoint_uri", "output_uri", "input", "stage"])
def test_a_place_that_the_user_named_in_a_tasks_folder_stays(site, tmp_path, how):
    folder = site.fail()
    kind = "snapshots" if how == "checkpoint_uri" else "failed output"
    place = folder / "checkpoints" if kind == "snapshots" else one(folder, "*/failed")
    if how == "stage":
        source = Folder(tmp_path / "source").write({"a": b"1"})
        run(StageData(task_id="stage", source=source.url, destination=place.url + "/data"))
        run(StageData(task_id="stage", source=place.url, destination=str(tmp_path / "copy")))
        run(StageData(task_id="stage", source=str(tmp_path / "copy"), destination=place.url))
    else:
        site.train(**{"inputs": {"data": place.url}} if how == "input" else {how: place.url})
    before = place.read()

    cleaning = site.clean(outputs=True)

    assert place.read() == before
    assert {(kind, "kept"), ("logs", "done")} <= outcomes(cleaning, folder)


def test_named_places_beside_the_tasks_stay(site):
    models, saves = site.storage / "models", site.storage / "saves"
    for day in (1, 2):
        site.train(
            TaskInstance(day=day), output_uri=f"{models.url}/{day}", checkpoint_uri=saves.url
        )
    before = models.read(), saves.read()

    assert outcomes(site.clean(outputs=True)) == {("logs", "done")}
    assert (models.read(), saves.read()) == before


def test_another_deployments_tasks_stay(site, monkeypatch):
    site.fail()
    before = site.storage.read()
    monkeypatch.setenv("AIRFLOW__MLTRAIN__DEPLOYMENT", "another")

    assert "another [mltrain] deployment" in reasons(site.clean(adopt=True))
    assert site.storage.read() == before


@pytest.mark.parametrize(
    "record", ["jobs.json", "*/task.json", "*/result.json", "checkpoints/*/2*/*1.json"]
)
def test_what_a_later_release_wrote_stays(site, record):
    folder = site.fail()
    file = one(folder, record).path
    file.write_text(json.dumps({**json.loads(file.read_text()), "version": 97}))
    before = (folder / "checkpoints").read()

    assert ("snapshots", "kept") in outcomes(site.clean(adopt=True))
    assert (folder / "checkpoints").read() == before


def test_a_kill_at_any_file_leaves_nothing_that_passes_for_whole(site, tmp_path, monkeypatch):
    folder, old = site.fail(), site.train(TaskInstance(day=1))
    site.train(TaskInstance(day=2))
    output, series = Folder(old["output_uri"]), one(folder, "checkpoints/*/2*")
    whole = output.read()
    delete, kills = _Disk.delete, []

    def die_after_one(storage, names):
        for name in names:
            delete(storage, [name])
            kills.append(name)
            raise Killed

    monkeypatch.setattr(_Disk, "delete", die_after_one)
    while True:
        try:
            site.clean(outputs=True)
            break
        except Killed:
            pass
        saved = series.read()
        for manifest in (json.loads(saved[name]) for name in saved if "/" not in name):
            assert all(
                f"{at['snapshot']}/{name}" in saved for name, at in manifest["files"].items()
            )
        if output.read() not in (whole, {}):
            assert old["output_uri"].encode() not in b"".join(
                (site.storage / "mltrain-successes").read().values()
            )
            with pytest.raises(Exception, match="half staged"):
                run(StageData(task_id="stage", source=output.url, destination=str(tmp_path / "to")))

    assert len(kills) > 10
    assert not output.path.exists()
    assert not series.path.exists()


def test_one_failure_does_not_hide_the_rest_and_sets_the_exit_code(site, mltrain, monkeypatch):
    stuck, other = site.fail(), site.fail()
    unlink = os.unlink

    def refuse(path, **more):
        if str(path).startswith(stuck.url) and str(path).endswith(".log"):
            raise PermissionError(13, "Permission denied")
        unlink(path, **more)

    monkeypatch.setattr(os, "unlink", refuse)
    with days_later(40):
        done = mltrain("clean --delete --json --storage", site.storage.url, exits=1)

    failed = [each for each in done.json["holdings"] if each["outcome"] != "done"]
    assert [(each["kind"], each["outcome"]) for each in failed] == [("logs", "failed")]
    assert "Permission denied" in done.err
    assert not any(other.path.glob("*/logs"))


@pytest.mark.parametrize("age", ["30", "0", "0d", "6m", "-1d", "", "3 months", "1e3"])
def test_an_age_that_is_unclear_is_refused(site, mltrain, age):
    site.storage.write({"a": b""})

    done = mltrain("clean --storage", site.storage.url, f"--older-than={age}", exits=2)

    assert f"older_than={age!r}" in done.err
    assert "'30d'" in done.err


@pytest.mark.parametrize("url", ["/no/such/folder", "pvc://claim/runs", "s3:/ml", "ftp://ml"])
def test_a_wrong_storage_is_refused(site, mltrain, url):
    assert f"storage={url!r}" in mltrain("clean --storage", url, exits=2).err


def test_a_missing_bucket_and_missing_rights_are_errors(site, mltrain, s3, monkeypatch):
    words = f"clean --storage-conn-id {s3.conn_id} --storage"
    assert "does not exist" in mltrain(words, "s3://no-such-bucket/runs", exits=1).err
    url = s3.new_url()
    assert "No task has a folder" in mltrain(words, url).err

    monkeypatch.setenv("AIRFLOW_CONN_TEST_AWS", json.dumps({**s3.connection, "password": "wrong"}))
    assert f"Cannot list {url}" in mltrain(words, url, exits=1).err


def test_the_default_storage_is_that_of_the_tasks(site, monkeypatch):
    with pytest.raises(Refused, match="storage=None is missing"):
        cleaned(None)
    site.train(storage=None)
    assert ("logs", "done") in outcomes(cleaned(None))

    site.fail()
    monkeypatch.setenv("AIRFLOW__MLTRAIN__STORAGE", site.storage.url)
    assert outcomes(cleaned(None)) == ALL_OF_A_FAILURE
