import copy
from dataclasses import replace

import pytest

from airflow_mltrain.backends.azure.arm import Session
from airflow_mltrain.backends.azure.lustre.inventory import list_filesystems, reaping
from airflow_mltrain.backends.azure.lustre.release import Release
from airflow_mltrain.backends.azure.lustre.removal import Removal
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import Refused, TrainingFailed
from tests.azure_management.steps import (
    DIGITS,
    claim,
    delete,
    drive,
    filesystems,
    finish,
    provision,
    write,
)


@pytest.fixture
def later(monkeypatch):
    def move(seconds):
        moment = clock.now() + seconds
        monkeypatch.setattr(clock, "now", lambda: moment)

    return move


def reap(name="scratch"):
    (found,) = [each for each in list_filesystems("azure_test") if each.name == name]
    return finish(reaping("azure_test", found))


def test_it_ends_only_when_the_file_system_is_gone_and_can_be_repeated(azure):
    handle = provision()
    azure.arm.seconds_per_read = 200
    assert delete(handle).deleted
    assert filesystems(azure) == []
    assert delete(handle).deleted
    assert azure.count("DELETE") == 1


@pytest.mark.parametrize(
    ("at_provision", "at_delete", "exported"),
    [
        ("/outputs", {}, {"outputs/model"}),
        (None, {"export": "/outputs"}, {"outputs/model"}),
        ("/outputs", {"export": "/logs"}, {"outputs/model", "logs/run"}),
        ("/outputs", {"discard": True}, set()),
        (None, {}, set()),
    ],
)
def test_what_either_task_asked_for_is_exported_first(azure, at_provision, at_delete, exported):
    handle = provision(import_from=DIGITS, export=at_provision)
    write(azure, "outputs/model"), write(azure, "logs/run")
    assert delete(handle, **at_delete).deleted
    assert azure.lustre.blobs["data"].keys() - {"digits/a.csv", "other/b.csv"} == exported


def test_a_failed_export_keeps_the_file_system_and_a_retry_finishes(azure):
    handle = provision(import_from=DIGITS, export="/outputs")
    model = write(azure, "outputs/model")
    azure.arm.fail_next("export", "FilesChanged", "2 files changed.")
    with pytest.raises(TrainingFailed, match=r"FilesChanged: 2 files changed.*still billing"):
        delete(handle)
    assert model.exists()
    assert azure.count("DELETE") == 0
    azure.lustre.export_delay = 1500  # The old failure shows for a while yet.
    assert delete(handle).exported == "/outputs"
    assert azure.lustre.blobs["data"]["outputs/model"] == b"weights"


def test_an_earlier_export_is_not_taken_for_this_one(azure):
    monday = provision(import_from=DIGITS, export="/outputs")
    tuesday = provision(claim("tuesday"), import_from=DIGITS)
    write(azure, "outputs/model", b"old")
    delete(monday)
    write(azure, "outputs/model", b"new")
    azure.lustre.export_delay = 3000
    assert delete(tuesday).deleted
    assert azure.lustre.blobs["data"]["outputs/model"] == b"new"


@pytest.mark.parametrize("steps", range(1, 6))
def test_a_task_that_is_killed_at_any_step_loses_no_data(azure, steps):
    handle = provision(import_from=DIGITS)
    write(azure, "outputs/model")
    azure.arm.seconds_per_read = 400
    session, killed = Session("azure_test"), Removal(handle.id, Release(handle.lease, "/outputs"))
    for _ in range(steps):
        session.call(killed.step)
    assert delete(handle, export="/outputs").deleted
    assert azure.lustre.blobs["data"]["outputs/model"] == b"weights"


@pytest.mark.parametrize("request_line", ["PATCH", "POST .*/archive", "DELETE"])
def test_a_lost_reply_changes_nothing(azure, request_line):
    handle = provision(import_from=DIGITS)
    write(azure, "outputs/model")
    azure.lose_reply(request_line)
    assert delete(handle, export="/outputs").exported == "/outputs"
    assert azure.count(request_line) == 1
    assert filesystems(azure) == []


def test_an_export_with_no_container_keeps_the_file_system(azure):
    with pytest.raises(Refused, match="no container to export to"):
        delete(provision(), export="/")
    assert azure.count("DELETE") == 0


def test_a_deletion_by_someone_else_does_not_pass_for_an_export(azure):
    handle = provision(import_from=DIGITS, export="/")
    removal = Removal(handle.id, Release(handle.lease))
    Session("azure_test").call(removal.step)
    azure.arm.remove(handle.id)
    with pytest.raises(Refused, match="before its export"):
        drive(removal)


def test_a_trigger_that_restarts_during_the_deletion_still_reports_the_export(azure):
    handle = provision(import_from=DIGITS, export="/")
    azure.arm.seconds_per_read = 200
    session, removal = Session("azure_test"), Removal(handle.id, Release(handle.lease))
    session.call(removal.step)
    as_deferred = copy.copy(removal)
    while not azure.count("DELETE"):
        session.call(removal.step)
    assert drive(as_deferred).exported == "/"


def test_a_failed_deletion_fails_the_task(azure):
    handle = provision()
    azure.arm.fail_next("delete filesystem", "InternalError", "Stuck.")
    with pytest.raises(TrainingFailed, match=r"still be billing.*Stuck"):
        delete(handle)
    assert delete(handle).deleted


def test_a_shared_file_system_goes_with_its_last_run(azure):
    monday, tuesday = provision(), provision(claim("tuesday"))
    assert "another run needs it" in delete(monday).detail
    assert not delete(monday).deleted
    assert delete(tuesday).deleted


def test_an_old_handle_deletes_no_later_file_system_of_that_name(azure):
    old = provision()
    delete(old)
    theirs = azure.lustre.add("scratch")
    assert not delete(old).deleted
    azure.arm.remove(theirs["id"])
    provision(claim("tuesday"))
    assert not delete(old).deleted
    assert azure.count("DELETE") == 1


def test_the_list_holds_only_ours_from_every_page(azure, later):
    for name in ("a1", "a2", "a3"):
        azure.lustre.add(name, {"mltrain-expires": "2001-01-01T00:00:00Z"})
    provision(name="short")
    provision(claim(seconds=9000), name="long")
    later(3601)
    listed = list_filesystems("azure_test")
    assert [(each.name, each.is_expired) for each in listed] == [("short", True), ("long", False)]


def test_reaping_exports_and_deletes_only_what_has_expired(azure, later):
    provision(import_from=DIGITS, export="/outputs")
    write(azure, "outputs/model")
    assert "has not expired" in reap().detail
    assert azure.count("POST .*/archive") == 0
    later(3601)
    assert reap().deleted
    assert azure.lustre.blobs["data"]["outputs/model"] == b"weights"


def test_reaping_honours_an_export_that_only_the_delete_task_asked_for(azure, later):
    handle = provision(import_from=DIGITS)
    for attempt in (lambda: delete(handle, export="/outputs"), reap):
        azure.arm.fail_next("export", "Denied", "No.")
        with pytest.raises(TrainingFailed):
            attempt()
        later(3601)
    assert azure.count("DELETE") == 0


def test_reaping_reads_the_tags_again(azure, later):
    provision()
    later(3601)
    (expired,) = list_filesystems("azure_test")
    provision(claim("tuesday"))
    assert not finish(reaping("azure_test", expired)).deleted
    theirs = replace(expired, id=azure.lustre.add("theirs")["id"])
    assert not finish(reaping("azure_test", theirs)).deleted
    assert azure.count("DELETE") == 0


@pytest.mark.parametrize("expiry", ["2999-01-01", "never", None])
def test_a_person_keeps_a_file_system_by_editing_its_expiry(azure, later, expiry):
    provision()
    tags = filesystems(azure)[0]["tags"]
    tags.update({"mltrain-expires": expiry}) if expiry else tags.pop("mltrain-expires")
    later(3601)
    assert not reap().deleted
