import os
import shutil
import urllib.request

import pytest

from airflow_mltrain.launcher.protocol.staging import MARKER
from airflow_mltrain.model.errors import BadArgument, Refused, Unavailable
from airflow_mltrain.model.urls import parse_url
from airflow_mltrain.storage.staging import disk as disk_module
from airflow_mltrain.storage.staging.bucket import Bucket
from airflow_mltrain.storage.staging.disk import Disk
from airflow_mltrain.storage.staging.ends import PART_SIZE
from airflow_mltrain.storage.staging.stage import Outcome
from tests.staging.trees import TREE, Folder, Prefix, stage


def put_raw(place, key):
    """obstore cannot write the keys that other tools do."""
    if place.server.scheme == "abfs":
        with place.server.service() as service:
            service.get_blob_client(place.bucket, f"{place.path}/{key}").upload_blob(b"")
    else:
        url = f"{place.server.endpoint}/{place.bucket}/{place.path}/{key}"
        urllib.request.urlopen(urllib.request.Request(url, b"", method="PUT")).close()


def test_a_missing_source_is_an_error_and_nothing_is_made(place, out):
    (place / "data-2").write(TREE)
    with pytest.raises(BadArgument, match=r"source=.*does not exist"):
        stage(place / "data", out)
    assert not out.path.parent.exists()


def test_a_source_that_became_empty_is_an_error_and_nothing_is_deleted(disk, out):
    stage(disk.write({"sub/a": b"1"}), out)
    disk.remove("sub/a")
    with pytest.raises(BadArgument, match="has no file at all"):
        stage(disk, out)
    assert out.read() == {"sub/a": b"1"}


def test_a_selection_that_leaves_nothing_is_an_error(disk, out):
    with pytest.raises(BadArgument, match=r"no file that is left by include=\['\*.png'\]"):
        stage(disk.write(TREE), out, include="*.png")


def test_a_source_that_is_one_empty_file_is_an_error(place, out):
    with pytest.raises(BadArgument, match="is an empty file"):
        stage(place.write({"a": b""}) / "a", out)


def test_a_missing_bucket_is_named(disk, server):
    with pytest.raises(Refused, match="'absent' does not exist"):
        stage(Prefix(server, "absent", "data"), disk)


def test_a_missing_container_is_not_made(disk, azurite):
    with pytest.raises(Refused, match="'absent' does not exist"):
        stage(disk.write(TREE), Prefix(azurite, "absent", "data"))


@pytest.mark.parametrize("kind", ["azurite", "gcs"])
def test_folder_markers_are_not_files(new_place, out, kind):
    source = new_place(kind).write({"full/a": b"1", "empty-file": b""})
    for key in ("", "full/", "hollow/"):
        put_raw(source, key)
    if kind == "azurite":
        source.client.put(source.key("hadoop"), b"", attributes={"hdi_isfolder": "true"})
    stage(source, out)
    assert out.read() == {"full/a": b"1", "empty-file": b""}


def test_a_key_with_dots_writes_nothing_outside(new_place, out):
    source = new_place("azurite").write({"a": b"1"})
    with source.server.service() as service:
        # Azurite, like Azure, stores a backslash as a slash, and no client tidies it away first.
        service.get_blob_client(source.bucket, f"{source.path}/..\\escaped").upload_blob(b"x")
    with pytest.raises(Refused, match="cannot be a file's name"):
        stage(source, out)
    assert not out.path.parent.exists()


def test_a_disk_takes_no_name_that_leads_out(out):
    with pytest.raises(Refused, match="would lead out"):
        Disk(parse_url("destination", out.url)).write("a/../../escaped", [b"x"], 1)


@pytest.mark.parametrize("name", ["line\nbreak", os.fsdecode(b"latin-\xe9")])
def test_a_name_that_no_bucket_takes_is_refused_before_any_copy(disk, out, new_place, name):
    bucket = new_place("s3")
    with pytest.raises(Refused, match="cannot be a key"):
        stage(disk.write({"a": b"1", name: b"2"}), bucket / "out")
    assert bucket.read() == {}
    assert [stage(disk, out).copied for _ in range(2)] == [2, 0]


def test_links_are_followed_but_not_in_circles(disk, out):
    source = (disk.write({"shared/a": b"1", "data/sub/b": b"2"}) / "data").path
    links = {"linked": "../shared", "c": "sub/b", "self": "self", "sub/back": "..", "up": ".."}
    for name, target in links.items():
        (source / name).symlink_to(target)
    os.mkfifo(source / "pipe")
    stage(Folder(source), out)
    assert out.read() == {"linked/a": b"1", "sub/b": b"2", "c": b"2"}


def test_a_broken_link_is_missing_data_unless_it_is_excluded(disk, out):
    (disk.write({"a": b"1"}).path / "broken").symlink_to("nowhere")
    with pytest.raises(Refused, match=r"Cannot follow the link .*broken"):
        stage(disk, out)
    assert stage(disk, out, exclude="broken").copied == 1


def test_nothing_is_written_through_a_link_in_the_destination(disk, out, new_place):
    other = new_place("disk").write({"a": b"precious"})
    out.path.mkdir(parents=True)
    (out.path / "sub").symlink_to(other.path)
    (out.path / "b").symlink_to(other.path / "a")
    stage(disk.write({"b": b"new"}), out)
    with pytest.raises(Refused, match="is a link"):
        stage(disk.write({"sub/a": b"new"}), out)
    assert other.read() == {"a": b"precious"}


@pytest.mark.parametrize(("source", "destination"), [("a", "a"), ("a", "a/b"), ("a/b", "a")])
def test_places_that_overlap_are_refused(place, source, destination):
    place.write({"a/b/c": b"1"})
    with pytest.raises(BadArgument, match="overlaps the source"):
        stage(place / source, place / destination)
    assert place.read() == {"a/b/c": b"1"}


@pytest.mark.parametrize("was_staged", [False, True])
def test_a_source_that_links_into_the_destination_never_costs_the_only_copy(disk, was_staged):
    view, data = disk.write({"view/labels": b"1", "view/images/a": b"2"}) / "view", disk / "data"
    if was_staged:
        stage(view, data)
    data.write({"images/a": b"2"})
    shutil.rmtree(view.path / "images")
    (view.path / "images").symlink_to(data.path / "images")

    with pytest.raises(BadArgument, match="is linked to a file in it"):
        stage(view, data, exclude="images/" if was_staged else None)
    assert (data.path / "images/a").read_bytes() == b"2"


def test_a_tree_does_not_replace_a_file(disk, out):
    out.write({"taken": b"1"})
    with pytest.raises(Refused, match="cannot share a name"):
        stage(disk.write(TREE), out / "taken")
    assert out.read() == {"taken": b"1"}


def test_a_half_staged_source_is_refused(place, out):
    with pytest.raises(Unavailable, match="itself half staged"):
        stage(place.write({"a.jpg": b"1", MARKER: b"{}"}), out, include="*.jpg")


def test_a_stage_that_cannot_fit_is_refused_before_it_starts(disk, out):
    stage(disk.write({"a": b"1"}), out)
    free = os.statvfs(out.path)
    with open(disk.path / "sparse", "wb") as file:
        file.truncate(free.f_bavail * free.f_frsize + 2**34)
    with pytest.raises(Refused, match="too full: the stage needs"):
        stage(disk, out)
    assert out.read() == {"a": b"1"}


def test_a_disk_that_fills_up_leaves_no_false_manifest(disk, out, monkeypatch):
    files = {"small": b"1", "large": bytes(3 * 2**20)}
    disk.write(files)

    def open_full(path, mode, *arguments):
        stream = open(path, mode, *arguments)  # noqa: SIM115
        if mode == "xb" and (out.path / "small").exists() and str(out.path) in path:
            with open("/dev/full", "wb") as full:
                os.dup2(full.fileno(), stream.fileno())
        return stream

    with monkeypatch.context() as patch:
        patch.setattr(disk_module, "open", open_full, raising=False)
        with pytest.raises(Refused, match=r"Cannot write .*large: .* The disk is full"):
            stage(disk, out)
    assert set(out.read()) == {"small", MARKER}
    assert stage(disk, out) == Outcome(1, 1, 0)
    assert out.read() == files


@pytest.mark.parametrize("size", [3, PART_SIZE + 1])
@pytest.mark.parametrize(("kind", "to"), [("disk", "s3"), ("azurite", "disk")])
def test_a_source_that_changes_under_the_copy_is_not_taken(new_place, monkeypatch, kind, to, size):
    source, destination = new_place(kind).write({"a": bytes(size)}), new_place(to) / "out"
    reader = Disk if kind == "disk" else Bucket
    read = reader.read

    def change_and_read(self, file, width=1):
        source.write({"a": b"x" * (size + 1)})
        return read(self, file, width)

    monkeypatch.setattr(reader, "read", change_and_read)
    with pytest.raises(Unavailable, match="changed while it was being staged"):
        stage(source, destination)
    assert set(destination.read()) == {MARKER}


def test_an_upload_that_is_damaged_on_its_way_is_caught(disk, new_place, monkeypatch):
    destination, write = new_place("gcs") / "out", Bucket.write

    def flip(self, name, chunks, *rest):
        return write(self, name, (c.swapcase() if name == "a" else c for c in chunks), *rest)

    with monkeypatch.context() as patch:
        patch.setattr(Bucket, "write", flip)
        with pytest.raises(Unavailable, match="was damaged"):
            stage(disk.write({"a": b"abc"}), destination)
    assert MARKER in destination.read()
    stage(disk, destination)
    assert destination.read() == {"a": b"abc"}


@pytest.mark.parametrize("part_size", [2, 4], ids=["large", "small"])
def test_a_download_that_is_damaged_on_its_way_is_caught(new_place, out, monkeypatch, part_size):
    monkeypatch.setattr("airflow_mltrain.storage.staging.copier.PART_SIZE", part_size)
    replies = iter([b"ABC", b"abc"])
    monkeypatch.setattr(Bucket, "_get", lambda *_: next(replies))
    with pytest.raises(Unavailable, match="was damaged"):
        stage(new_place("s3").write({"a": b"abc"}), out)


def test_a_file_that_is_gone_after_the_copy_fails_the_stage(disk, out, monkeypatch):
    write = Disk.write

    def write_and_lose(self, name, *arguments):
        written = write(self, name, *arguments)
        (out.path / "a").unlink(missing_ok=True)
        return written

    monkeypatch.setattr(Disk, "write", write_and_lose)
    with pytest.raises(Unavailable, match="lacks 'a'"):
        stage(disk.write({"a": b"1"}), out)
    assert set(out.read()) == {MARKER}
