"""One suite of awkward buckets, for `StageData` and for each way that a node reads an input."""

import contextlib
import gzip
import itertools
import re

import pytest

from airflow_mltrain.launcher.protocol.staging import MARKER
from airflow_mltrain.launcher.stores import base, open_store
from airflow_mltrain.model.errors import Unavailable
from airflow_mltrain.storage.staging.copier import Copier
from tests.staging.readers import ALL, IN_BUCKETS, Final, Passing, Reader
from tests.staging.trees import TREE, Prefix, stage
from tests.support import gateway as gateways
from tests.support.gateway import Reply, error
from tests.support.servers import program

DAYS = {f"day={day:02}/part.csv": b"%d" % day for day in range(1, 13)}
# rclone uses full-width signs to stand for others in its own names.
ODD = TREE | dict.fromkeys(
    ["猫\uff0f犬.jpg", "\u201ba\uff0a/\u2400\uff0e", " lead/trail .txt", "e\u0301"], b"1"
)
ROWS = b"a,b\n1,2\n" * 50
PAGE = b"<!DOCTYPE html><html><body>Please wait.</body></html>"

in_buckets = pytest.mark.parametrize("reader", IN_BUCKETS, indirect=True)
in_s3 = pytest.mark.parametrize("reader", ["stage-s3", "rclone-s3"], indirect=True)
in_azure = pytest.mark.parametrize("reader", [n for n in ALL if "azurite" in n], indirect=True)
every_reader = pytest.mark.parametrize("reader", ALL, indirect=True)


@pytest.fixture
def reader(request, tmp_path, monkeypatch):
    monkeypatch.setattr(base, "_PAUSES", (0, 0, 0))
    return Reader(request.param, tmp_path, monkeypatch)


@pytest.fixture
def place(reader, new_place):
    return new_place(reader.kind) / "set"


@pytest.fixture
def gateway(place, monkeypatch):
    """`gateway.place` is `place`, reached through it."""
    with gateways.before(place.server, monkeypatch) as gateway:
        gateway.place = Prefix(gateway.server, place.bucket, place.path)
        yield gateway


def downloads(gateway):
    return [each.path for each in gateway.asked if each.method == "GET" and not each.is_listing]


@every_reader
def test_odd_names_come_as_they_are(reader, place):
    assert reader.read(place.write(ODD)) == ODD


@pytest.mark.parametrize("reader", ["blob-azurite", "rclone-azurite", "rclone-s3"], indirect=True)
def test_odd_names_are_stored_as_they_are(reader, place, disk):
    open_store(reader.locate(place), program("rclone")).upload(disk.write(ODD).url, ODD)
    assert place.read() == ODD


@every_reader
def test_one_file_comes_without_those_whose_names_start_alike(reader, place):
    place.write({"a.csv": b"1", "a.csv.bak": b"2", "a.csv2/b": b"3"})
    assert reader.read(place / "a.csv") == {"a.csv": b"1"}


@every_reader
@pytest.mark.parametrize(
    ("include", "exclude", "days"),
    [
        (["/day=02/", "day=11/part.csv"], None, [2, 11]),
        ("day=1*/", "day=11", [10, 12]),
        (["*.csv", "!day=0?/*"], None, [10, 11, 12]),
        (None, ["day=0*", "/day=12/part.csv"], [10, 11]),
    ],
)
def test_patterns_pick_the_same_files(reader, place, include, exclude, days):
    found = reader.read(place.write(DAYS), include, exclude)
    assert found == {f"day={day:02}/part.csv": b"%d" % day for day in days}


@every_reader
def test_what_is_not_there_is_named(reader, place):
    place.write(DAYS)
    with pytest.raises(Final, match=r"day=13.* does not exist"):
        reader.read(place / "day=13")
    with pytest.raises(Final, match=r"has no file.*include=.*'/day=13/'"):
        reader.read(place, "/day=13/")
    with pytest.raises(Final, match=r"A URL takes no pattern.*include="):
        reader.read(place / "*.csv")


@in_buckets
def test_anchored_patterns_list_only_their_own_folders(reader, place, gateway):
    place.write(DAYS)
    assert len(reader.read(gateway.place, ["/day=02/", "day=03/*.csv"])) == 2
    listed = {each.query["prefix"] for each in gateway.asked if each.is_listing}
    assert listed == {f"{place.path}/day=02/", f"{place.path}/day=03/"}


@in_azure
def test_an_empty_blob_that_stands_for_a_folder_is_no_file(reader, place):
    place.write({"": b"", "a": b"", "a/1.csv": b"1", "empty": b""})
    place.client.put(place.key("bare"), b"", attributes={"hdi_isfolder": "true"})
    assert reader.read(place) == {"a/1.csv": b"1", "empty": b""}
    with pytest.raises(Final, match="does not exist"):
        reader.read(place / "bare")


@in_azure
def test_a_file_with_the_name_of_a_folder_is_refused(reader, place):
    with pytest.raises(Final, match=r"(?i)a file and a folder"):
        reader.read(place.write({"a": b"1", "a/b": b"2"}))


@in_buckets
def test_what_is_stored_with_gzip_as_its_encoding_is_unpacked(reader, place):
    packed = gzip.compress(ROWS)
    for name in ("train.csv", "meant.csv.gz"):
        place.client.put(place.key(name), packed, attributes={"Content-Encoding": "gzip"})
    place.write({"plain.bin": packed})
    assert reader.read(place) == {"train.csv": ROWS, "meant.csv.gz": packed, "plain.bin": packed}
    assert reader.read(place / "train.csv") == {"train.csv": ROWS}


@in_buckets
def test_a_stage_between_buckets_keeps_the_encoding(reader, place, new_place):
    source = new_place("azurite")
    packed = gzip.compress(ROWS)
    source.client.put(source.key("train.csv"), packed, attributes={"Content-Encoding": "gzip"})
    stage(source, place)
    assert reader.read(place) == {"train.csv": ROWS}


@every_reader
@pytest.mark.parametrize("part", ["ml", "ml/set", "ml/set/train", "ml/set/train/a"])
def test_a_stage_that_failed_spoils_all_that_holds_it_or_lies_in_it(reader, place, part):
    place.write({f"ml/set/{MARKER}": b"{}", "ml/set/train/a": b"1", "ml/other/b": b"2"})
    with pytest.raises(Passing, match=re.escape(f"ml/set/{MARKER}")):
        reader.read(place / part)
    assert reader.read(place / "ml/other") == {"b": b"2"}


@every_reader
def test_a_stage_that_failed_above_spoils_only_what_it_was_writing(
    reader, place, disk, monkeypatch
):
    place.write({"images/a": b"1", "text/a": b"2"})
    with monkeypatch.context() as patch, contextlib.suppress(TypeError):
        patch.setattr(Copier, "copy", None)
        stage(disk.write({"labels.csv": b"1", "text/b": b"3"}), place)

    assert reader.read(place / "images") == {"a": b"1"}
    with pytest.raises(Passing, match=re.escape(MARKER)):
        reader.read(place / "text")


@in_buckets
def test_an_archived_object_is_named_and_not_asked_for_again(reader, place, gateway):
    place.write(DAYS)
    refusal = error(409, "BlobArchived") if reader.kind == "azurite" else None
    refusal = refusal or error(403, "InvalidObjectState")

    def archive(request):
        return refusal if request.method == "GET" and "day=05/part" in request.path else None

    gateway.rule = archive
    with pytest.raises(Final, match=r"day=05/part\.csv.* is archived.*exclude"):
        reader.read(gateway.place)
    assert len(downloads(gateway)) == len(set(downloads(gateway)))
    assert len(reader.read(gateway.place, exclude="day=05/")) == 11


@in_buckets
def test_a_passing_error_fetches_only_what_is_missing(reader, place, gateway):
    place.write(DAYS)
    tries = itertools.count()

    def fail_for_a_while(request):
        if request.method == "GET" and "day=05/part" in request.path and next(tries) < 3:
            return error(503, "SlowDown")
        return None

    gateway.rule = fail_for_a_while
    assert reader.read(gateway.place) == DAYS
    others = [path for path in downloads(gateway) if "day=05" not in path]
    assert len(others) == len(set(others)) == 11


@in_buckets
def test_rights_on_the_prefix_alone_are_enough(reader, place, gateway):
    place.write(DAYS)

    def only_beneath(request):
        asked = request.query.get("prefix", "") if request.is_listing else request.path
        return None if f"{place.path}/" in asked else error(403, "AccessDenied")

    gateway.rule = only_beneath
    assert reader.read(gateway.place) == DAYS


@in_azure
def test_a_signature_for_one_blob_is_enough(reader, place):
    one = place.write(DAYS) / "day=01/part.csv"
    one.url += f"?{place.server.sign(place.bucket, 'r', blob=one.path)}"
    assert reader.read(one) == {"part.csv": b"1"}


@in_buckets
def test_access_that_is_refused_is_not_taken_for_missing_data(reader, place, gateway):
    place.write(DAYS)
    gateway.rule = lambda request: error(403, "AccessDenied")
    with pytest.raises(Final, match=r"403|access was refused"):
        reader.read(gateway.place)


@in_buckets
def test_a_page_of_html_in_a_listing_never_shortens_it(reader, place, gateway):
    # Blob Storage has 5,000 to a page, so there it is the first page that is spoiled.
    is_paged = reader.kind != "azurite"
    place.write({**{f"a/{n}": b"1" for n in range(1000 * is_paged)}, "a.csv": b"1", "z.csv": b"2"})

    def spoil(times):
        def rule(request):
            is_later = any(request.query.get(name) for name in ("marker", "continuation-token"))
            if request.is_listing and is_later == is_paged and next(spoiled) < times:
                return Reply(200, {"content-type": "text/html"}, PAGE)
            return None

        spoiled = itertools.count()
        gateway.rule = rule
        return spoiled

    for times in (1, 1000):
        spoiled = spoil(times)
        with contextlib.suppress(Passing):
            assert reader.read(gateway.place, "*.csv") == {"a.csv": b"1", "z.csv": b"2"}
        assert next(spoiled) > 0


@in_buckets
def test_a_change_during_the_copy_is_noticed(reader, place, gateway):
    files = {"a": b"old", "b": b"same"}
    place.write(files)

    def change_once_copied(request):
        if request.method == "GET" and request.path.endswith("/a") and files["a"] == b"old":
            reply = request.forward()
            files.update(a=b"newer", c=b"added")
            place.write({name: files[name] for name in "ac"})
            return reply
        return None

    gateway.rule = change_once_copied
    assert reader.read(gateway.place) == {"a": b"newer", "b": b"same", "c": b"added"}


@pytest.mark.parametrize("reader", ["blob-azurite", "rclone-s3"], indirect=True)
def test_a_day_that_goes_during_the_fetch_is_not_just_left_out(reader, place, gateway):
    place.write(DAYS)

    def remove_once_copied(request):
        reply = request.forward()
        if request.method == "GET" and request.path.endswith("day=02/part.csv"):
            place.remove("day=02/part.csv")
        return reply

    gateway.rule = remove_once_copied
    with pytest.raises(Passing, match=r"lost day=02/part\.csv"):
        reader.read(gateway.place, ["/day=01/", "/day=02/"])


@pytest.mark.parametrize("reader", ["stage-s3"], indirect=True)
@pytest.mark.parametrize("times", [1, 2])
def test_a_page_of_html_for_a_destinations_listing_forgets_no_file(place, gateway, disk, times):
    stage(disk.write(DAYS), gateway.place, "/day=01/")
    pages = [Reply(200, {"content-type": "text/html"}, PAGE)] * times
    gateway.rule = lambda request: pages.pop() if request.is_listing and pages else None

    with pytest.raises(Unavailable) if times > 1 else contextlib.nullcontext():
        stage(disk, gateway.place, "/day=02/")
    stage(disk, gateway.place, "/day=02/")

    assert list(place.read()) == ["day=02/part.csv"]


@in_s3
def test_an_etag_that_is_no_md5_fails_neither_a_read_nor_a_write(reader, place, gateway, disk):
    def as_with_kms(request):
        reply = request.forward()
        if "etag" in reply.headers:
            reply.headers["x-amz-server-side-encryption"] = "aws:kms"
            reply.headers["etag"] = reply.headers["etag"][::-1]
        reply.body = re.sub(rb"(?<=;)[0-9a-f]{32}(?=&)", lambda at: at[0][::-1], reply.body)
        return reply

    gateway.rule = as_with_kms
    disk.write(DAYS)
    if reader.how == "stage":
        stage(disk, gateway.place)
    else:
        open_store(reader.locate(gateway.place), program("rclone")).upload(disk.url, DAYS)
    assert reader.read(gateway.place) == place.read() == DAYS
