import json
import logging
import os
import random

import pytest

from airflow_mltrain.model.errors import Refused
from airflow_mltrain.storage.staging import disk as disk_module
from airflow_mltrain.storage.staging.copier import Copier
from airflow_mltrain.storage.staging.ends import PART_SIZE
from airflow_mltrain.storage.staging.progress import CopyProgress
from airflow_mltrain.storage.staging.stage import Outcome
from tests.staging.trees import TREE, Prefix, stage
from tests.support.servers import eventually

KINDS = ["disk", "azurite", "s3", "gcs"]


@pytest.mark.parametrize("to", KINDS)
def test_a_tree_arrives_whole_in_any_direction_and_is_not_copied_twice(place, to, new_place):
    destination = new_place(to) / "out"
    assert stage(place.write(TREE), destination) == Outcome(len(TREE), 0, 0)
    assert destination.read() == TREE
    assert stage(place, destination) == Outcome(0, len(TREE), 0)


def test_a_file_of_several_parts_goes_there_and_back(place, disk, out):
    files = {"large": random.Random(0).randbytes(2 * PART_SIZE + 1)}
    stage(disk.write(files), place / "there")
    stage(place / "there", out)
    assert out.read() == files
    assert stage(disk, place / "there").copied == 0


def test_a_file_changed_with_the_same_size_is_copied(place, out):
    stage(place.write({"a": b"old", "b": b"same"}), out)
    assert stage(place.write({"a": b"new"}), out) == Outcome(1, 1, 0)
    assert out.read() == {"a": b"new", "b": b"same"}


def test_a_change_that_keeps_size_and_mtime_is_copied(disk, out, monkeypatch):
    monkeypatch.setattr(disk_module, "_COARSEST_TIMESTAMP_NS", 0)
    stage(disk.write({"a": b"old"}), out)
    before = (disk.path / "a").stat()
    while (disk.path / "a").stat().st_ctime_ns == before.st_ctime_ns:
        disk.write({"a": b"new"})
    os.utime(disk.path / "a", ns=(before.st_atime_ns, before.st_mtime_ns))
    stage(disk, out)
    assert out.read() == {"a": b"new"}


def test_a_file_written_again_with_the_same_content_is_not_copied(disk, place):
    stage(disk.write(TREE), place / "out")
    assert stage(disk.write(TREE), place / "out").copied == 0


def test_a_damaged_or_missing_copy_is_mended(disk, place):
    destination = place / "out"
    stage(disk.write(TREE), destination)
    destination.write({"a.txt": b"ALPHA"}).remove(".hidden")
    assert stage(disk, destination).copied == 2
    assert destination.read() == TREE


def test_only_its_own_files_are_deleted_and_the_rest_are_named(disk, place, caplog):
    destination = (place / "out").write({"theirs": b"1"})
    stage(disk.write({"kept": b"2", "sub/gone": b"3", "edited": b"4"}), destination)
    destination.write({"edited": b"by hand"})
    disk.remove("sub/gone")
    disk.remove("edited")
    assert stage(disk, destination) == Outcome(0, 1, 1)
    assert destination.read() == {"theirs": b"1", "kept": b"2", "edited": b"by hand"}
    assert "a training will see them: 'edited', 'theirs'" in caplog.text


def test_a_file_and_a_folder_may_swap_names(disk, out):
    stage(disk.write({"a": b"1", "b/c/d": b"2"}), out)
    disk.remove("a")
    disk.remove("b/c/d")
    os.removedirs(disk.path / "b/c")
    stage(disk.write({"a/x": b"3", "b": b"4"}), out)
    assert out.read() == {"a/x": b"3", "b": b"4"}


def test_stages_that_share_a_destination_keep_each_others_files(disk, out):
    disk.write({"one/a.jpg": b"1", "one/a.csv": b"2", "two/b.jpg": b"3"})
    for copied in (1, 0):
        assert stage(disk / "one", out, include="*.jpg", task="images").copied == copied
        assert stage(disk / "one", out, include="*.csv", task="labels").copied == copied
        assert stage(disk / "two", out, task="images").copied == copied
    assert set(out.read()) == {"a.jpg", "a.csv", "b.jpg"}


@pytest.mark.parametrize(
    ("include", "exclude", "taken"),
    [
        ("*.jpg", None, ["a.jpg", "train/b.jpg", "train/tmp/c.jpg"]),
        ("/*.jpg", None, ["a.jpg"]),
        ("./*.jpg", None, ["a.jpg"]),
        ("train/", "tmp", ["train/b.jpg"]),
        (["*.csv", "train/**"], ["*.jpg"], ["#d.csv"]),
        ("#d.csv", None, ["#d.csv"]),
        (None, ["train/", "!c.jpg"], ["#d.csv", "a.jpg", "train/tmp/c.jpg"]),
    ],
)
def test_include_and_exclude_also_take_back_what_was_staged(disk, out, include, exclude, taken):
    disk.write(dict.fromkeys(["a.jpg", "train/b.jpg", "train/tmp/c.jpg", "#d.csv"], b"x"))
    stage(disk, out)
    stage(disk, out, include, exclude)
    assert sorted(out.read()) == taken


def test_one_file_takes_the_name_of_the_destination(place, new_place):
    there, back = new_place("disk").write({"a.csv": b"1,2"}), new_place("disk")
    assert stage(there / "a.csv", place / "b.csv").copied == 1
    assert stage(there / "a.csv", place / "b.csv").copied == 0
    stage(place / "b.csv", back / "c.csv")
    assert set(place.read()) == {"b.csv", ".mltrain-manifest-b.csv"}
    assert back.read()["c.csv"] == b"1,2"


def test_one_file_keeps_its_name_in_a_folder(disk, place):
    disk.write({"a": b"1", "b": b"2"})
    stage(disk / "a", place / "out", into_folder=True)
    stage(disk / "b", place / "out")
    assert (place / "out").read() == {"a": b"1", "b": b"2"}


def test_the_manifest_lies_beside_the_destination(disk, place):
    stage(disk.write({"a": b"1"}), place / "out")
    assert set(place.read()) == {"out/a", ".mltrain-manifest-out"}


def test_at_a_buckets_root_the_manifest_lies_inside_and_is_not_staged_on(disk, out, azurite):
    root = Prefix(azurite, azurite.new_bucket(), "")
    stage(disk.write({"a": b"1"}), root)
    assert set(root.read()) == {"a", ".mltrain-manifest"}
    stage(root, out)
    assert out.read() == {"a": b"1"}


def test_the_manifest_lies_inside_if_it_cannot_lie_beside(disk, place):
    (place / "out").write({"theirs": b"1"})
    if place.conn_id:
        (place / "out").write({".mltrain-manifest": b""})
    else:
        (place.path / ".mltrain-lock-out").mkdir()
    stage(disk.write({"a": b"1"}), place / "out")
    assert set(place.read()) == {"out/theirs", "out/a", "out/.mltrain-manifest"}
    assert stage(disk, place / "out").copied == 0


def test_a_manifest_of_a_later_version_is_refused(disk, out):
    (out.path.parent).mkdir()
    (out.path.parent / ".mltrain-manifest-out").write_text(json.dumps({"version": 2}))
    with pytest.raises(Refused, match="has version 2"):
        stage(disk.write(TREE), out)


@pytest.mark.parametrize("content", ["", "[]", '{"version": 1, "origins": [], "files": 3}'])
def test_a_damaged_manifest_costs_a_copy_and_deletes_nothing(disk, out, content):
    stage(disk.write({"a": b"1", "b": b"2"}), out)
    disk.remove("b")
    (out.path.parent / ".mltrain-manifest-out").write_text(content)
    assert stage(disk, out) == Outcome(1, 0, 0)


def test_progress_gives_the_rate_the_time_left_and_a_silence(monkeypatch):
    now = [0]
    monkeypatch.setattr("airflow_mltrain.model.clock.now", lambda: now[-1])
    progress = CopyProgress(4000, 2**30)
    now.append(10)
    progress.add(files=1000, size=2**28)
    assert str(progress) == "Copied 1,000 of 4,000 files, 256 MiB of 1 GiB, 25.6 MiB/s, 30 s left."
    now.append(55)
    assert str(progress).endswith("Storage has not answered for 45 s.")


def test_progress_is_logged_while_the_copy_hangs(disk, out, caplog, monkeypatch):
    copy = Copier.copy

    def hang(*arguments):
        eventually(lambda: "Copied 0 of 1 file, 0 B of 2 B" in caplog.text)
        copy(*arguments)

    monkeypatch.setattr(Copier, "copy", hang)
    monkeypatch.setattr("airflow_mltrain.storage.staging.patience.REPORT_SECONDS", 0.01)
    with caplog.at_level(logging.INFO, "airflow_mltrain"):
        stage(disk.write({"a": b"12"}), out)
    assert "Copied 1 of 1 file, 2 B of 2 B" in caplog.text
