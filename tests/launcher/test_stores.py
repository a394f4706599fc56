"""Each kind of store keeps the same promises, against a real server."""

import contextlib
import datetime
import http.server
import os
import threading
from dataclasses import replace

import pytest

from airflow_mltrain.launcher.protocol.plan import Location
from airflow_mltrain.launcher.stores import StoreError, base, blob, open_store
from airflow_mltrain.launcher.stores.web import WebFile
from tests.launcher.conftest import at, tree
from tests.support import gateway as gateways
from tests.support.servers import program

ODD_FILES = {"plain": "1", "empty": "", "a b/ü+%20&#?.txt": "22", "deep/er/[x]*\uff0a": "333"}


def signed(azurite, container, permission="racwdl"):
    from azure.storage.blob import generate_container_sas

    expiry = datetime.datetime.now(datetime.UTC) + datetime.timedelta(hours=1)
    return generate_container_sas(
        azurite.account, container, azurite.key, permission=permission, expiry=expiry
    )


class Place:
    """A fresh location, and what a node needs in order to reach it."""

    def __init__(self, kind, request, tmp_path):
        self.env, self.rclone = {}, "rclone"
        if kind == "path":
            self.location = at(tmp_path / "store")
        elif kind == "blob":
            azurite = request.getfixturevalue("azurite")
            name = azurite.new_bucket()
            self.location = Location(
                kind, f"{azurite.endpoint}/{name}/p", f"abfs://{name}/p", "SAS"
            )
            self.env = {"SAS": signed(azurite, name)}
            self.wrong_env = {"SAS": signed(azurite, name, "r")}
        else:
            s3, self.rclone = request.getfixturevalue("s3"), program("rclone")
            name = s3.new_bucket()
            self.location = Location(kind, f"store:{name}/p", f"s3://{name}/p")
            remote = {"TYPE": "s3", "PROVIDER": "Other", "ENDPOINT": s3.endpoint}
            remote |= {"ACCESS_KEY_ID": s3.access_key, "SECRET_ACCESS_KEY": s3.secret_key}
            self.env = {f"RCLONE_CONFIG_STORE_{key}": value for key, value in remote.items()}
            self.wrong_env = {**self.env, "RCLONE_CONFIG_STORE_SECRET_ACCESS_KEY": "wrong-secret"}
        self.store = open_store(self.location, self.rclone)
        self.fields = {"node_env": self.env, "private_env": list(self.env), "rclone": self.rclone}


@pytest.fixture
def place(request, tmp_path, monkeypatch):
    place = Place(request.param, request, tmp_path)
    for name, value in place.env.items():
        monkeypatch.setenv(name, value)
    return place


every_store = pytest.mark.parametrize("place", ["path", "blob", "rclone"], indirect=True)
remote_stores = pytest.mark.parametrize("place", ["blob", "rclone"], indirect=True)


@every_store
def test_files_with_odd_names_come_back_as_they_went(place, tmp_path, monkeypatch):
    monkeypatch.setattr(blob, "_PAGE", 3)
    store = place.store
    assert (store.list(), store.read("plain"), store.as_file()) == ({}, b"", None)
    for name, text in ODD_FILES.items():
        (tmp_path / "up" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "up" / name).write_text(text)
    store.upload(str(tmp_path / "up"), ODD_FILES)
    store.download(store.list(), str(tmp_path / "down"))
    assert tree(tmp_path / "down") == ODD_FILES
    assert (store / "plain").as_file().size == 1
    store.delete(["plain", "a b/ü+%20&#?.txt", "never-there"])
    assert set(store.list()) == {"empty", "deep/er/[x]*\uff0a"}


@pytest.mark.parametrize("place", ["blob"], indirect=True)
def test_a_large_blob_moves_in_parts_that_are_all_of_one_version(place, tmp_path, monkeypatch):
    monkeypatch.setattr(blob, "_BLOCK", 1000)
    monkeypatch.setattr(blob, "_RANGE", 1500)
    monkeypatch.setattr(blob, "PIECE", 300)
    content = os.urandom(5500)
    (tmp_path / "large").write_bytes(content)
    place.store.upload(str(tmp_path), ["large"])
    listing = place.store.list()
    place.store.download(listing, str(tmp_path / "down"))
    assert (tmp_path / "down/large").read_bytes() == content
    place.store.write("large", content[::-1])
    with pytest.raises(StoreError, match="412"):
        place.store.download(listing, str(tmp_path / "down"))


@remote_stores
def test_32_small_files_are_under_way_at_once(place, request, tmp_path, monkeypatch):
    server = request.getfixturevalue("azurite" if place.location.kind == "blob" else "s3")
    names, together = [f"{number}.bin" for number in range(32)], threading.Barrier(32, timeout=15)
    for name in names:
        (tmp_path / name).write_text(name)

    def hold(asked):
        if asked.path.endswith(".bin") and asked.method != "HEAD":
            with contextlib.suppress(threading.BrokenBarrierError):
                together.wait()

    with gateways.before(server, monkeypatch) as gateway:
        gateway.rule, ends = hold, (server.endpoint, gateway.server.endpoint)
        monkeypatch.setenv("RCLONE_CONFIG_STORE_ENDPOINT", ends[1])
        location = replace(place.location, address=place.location.address.replace(*ends))
        store = open_store(location, place.rclone)
        store.upload(str(tmp_path), names)
        store.download(store.list(), str(tmp_path / "down"))
    assert (together.broken, tree(tmp_path / "down")) == (False, {name: name for name in names})


@remote_stores
def test_a_job_fetches_resumes_and_stores_through_the_server(place, task):
    place.store.write("data/rows", b"12")
    place.store.write("data/.mltrain-manifest", b"{}")
    place.store.write("code/train.sh", b"""#!/bin/sh
        ls -A "$MLTRAIN_INPUT_DATA"; env | grep -E "SAS|RCLONE"
        cd "$MLTRAIN_CHECKPOINT_DIR"
        test -e state || { cat "$MLTRAIN_INPUT_DATA/rows" > state; exit 1; }
        cp state "$MLTRAIN_OUTPUT_DIR/model"
    """)  # fmt: skip
    root = place.location
    fields = {"code": root / "code/train.sh", "inputs": {"data": root / "data"}, **place.fields}
    first = task.run(["./train.sh"], records=root / "task", **fields).fails("exit_code")
    assert first.report.log_tail == "rows\n"
    second = task.run(["./train.sh"], records=root / "task", job="job-2", **fields).succeeds()
    assert (second.report.output_uri, second.report.attempts) == (f"{root.uri}/task/g1/output", 2)
    assert place.store.read("task/g1/output/model") == b"12"
    logs = place.store / "task/job-2/logs"
    assert b"".join(map(logs.read, sorted(logs.list()))) == (second.folder / "stdout").read_bytes()


@remote_stores
def test_a_missing_permission_is_not_retried_and_shows_no_credential(place, task):
    fields = {**place.fields, "node_env": place.wrong_env}
    run = task.run("print('trained')", records=place.location, **fields).fails("storage")
    assert not run.report.retryable
    assert not any(text in run.log for text in ("trained", "sig=", "wrong-secret"))


@pytest.mark.parametrize("place", ["blob"], indirect=True)
def test_an_input_is_copied_once_for_each_node_until_it_changes(place, task, tmp_path):
    fields = {"inputs": {"rows": place.location / "rows"}, "shared_dir": str(tmp_path / "shared")}
    fields |= {"records": None, **place.fields}
    trainer = "print('read', Path(env['MLTRAIN_INPUT_ROWS']).read_text())"
    place.store.write("rows", b"old")
    logs = [run.succeeds().log for run in [task.start(trainer, **fields) for _ in range(2)]]
    assert ("".join(logs).count("Copying"), "".join(logs).count("read old")) == (1, 2)
    place.store.write("rows", b"new")
    assert "read new" in task.run(trainer, **fields).succeeds().log


@pytest.mark.parametrize("place", ["path", "blob"], indirect=True)
@pytest.mark.parametrize(
    ("name", "marker"),
    [("data", "data/.mltrain-staging"), ("data/rows", "data/.mltrain-staging-rows")],
)
def test_an_unfinished_stage_is_refused(place, task, name, marker):
    place.store.write("data/rows", b"1")
    place.store.write(marker, b"{}")
    run = task.run(inputs={"data": place.location / name}, **place.fields).fails("storage")
    assert "has not finished" in run.report.message


@pytest.mark.parametrize("place", ["path", "blob"], indirect=True)
def test_a_missing_input_is_named_and_not_retried(place, task):
    report = task.run(inputs={"data": place.location}, **place.fields).fails("storage").report
    assert "inputs['data']" in report.message
    assert not report.retryable


def test_a_mount_that_cannot_rename_still_works(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(38, "Function not implemented")

    monkeypatch.setattr(os, "replace", refuse)
    store = open_store(at(tmp_path / "bucket"), "")
    (tmp_path / "piece").write_text("2")
    store.write("a", b"1")
    store.move_file(str(tmp_path / "piece"), "b")
    assert tree(tmp_path) == {"bucket/a": "1", "bucket/b": "2"}


@pytest.fixture
def web():
    """A server that gives the `(status, headers, body)` in `.answers`, and the last for ever."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append((self.path, self.headers))
            status, headers, body = (
                server.answers.pop(0) if server.answers[1:] else server.answers[0]
            )
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}"
        server.file = Location("http", f"{server.url}/train%20it.py", "the-url", "QUERY")
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def test_code_comes_from_a_signed_url(web, task):
    web.answers = [(200, {}, b"print('from the web')")]
    command = ["python3", "train it.py"]
    run = task.run(command, code=web.file, node_env={"QUERY": "sig=abc"}).succeeds()
    assert "from the web" in run.log
    assert web.asked[0][0] == "/train%20it.py?sig=abc"


def test_a_download_outlasts_a_busy_server_and_resumes_where_it_broke(web, tmp_path):
    cut_short = (200, {"Content-Length": 6, "ETag": '"v1"'}, b"abc")
    web.answers = [(503, {}, b""), cut_short, (206, {}, b"def")]
    WebFile(web.file).download(str(tmp_path))
    assert tree(tmp_path) == {"train it.py": "abcdef"}
    assert (web.asked[-1][1]["Range"], web.asked[-1][1]["If-Range"]) == ("bytes=3-", '"v1"')


def test_a_download_that_is_always_cut_short_fails(web, tmp_path, monkeypatch):
    monkeypatch.setattr(base, "_PAUSES", (0, 0))
    web.answers = [(200, {"Content-Length": 6}, b"abc")]
    with pytest.raises(StoreError, match="IncompleteRead"):
        WebFile(web.file).download(str(tmp_path))


def test_an_input_too_large_for_the_disk_is_refused_before_the_copy(web, task):
    web.answers = [(200, {"Content-Length": 2**60}, b"")]
    report = task.run(inputs={"data": web.file}).fails("storage").report
    assert "larger disk" in report.message
    assert len(web.asked) == 1


def test_the_limit_covers_a_fetch_that_never_succeeds(web, task):
    web.answers = [(503, {}, b"")]
    task.run(code=web.file, max_runtime=0.3).fails("deadline")


def gsm_fields(web):
    secrets = {"KEY": "gsm:projects/p/secrets/s/versions/3"}
    return {"secrets": secrets, "secret_manager": web.url, "google_token_url": f"{web.url}/token"}


def test_a_secret_from_secret_manager_reaches_the_command_and_not_the_log(web, task):
    secret = b'{"payload": {"data": "Y2FuYXJ5"}}'
    web.answers = [(200, {}, b'{"access_token": "dummy-token"}'), (200, {}, secret)]
    run = task.run("print(env['KEY'], env['KEY'][::-1])", **gsm_fields(web)).succeeds()
    assert "*** yranac" in run.log
    (_, for_token), (path, for_secret) = web.asked
    assert path == "/v1/projects/p/secrets/s/versions/3:access"
    assert for_token["Metadata-Flavor"] == "Google"
    assert for_secret["Authorization"] == "Bearer dummy-token"


def test_a_secret_that_may_not_be_read_names_the_role(web, task):
    web.answers = [(200, {}, b'{"access_token": "dummy-token"}'), (403, {}, b"")]
    report = task.run(**gsm_fields(web)).fails("setup_failed").report
    assert "secretAccessor" in report.message
    assert not report.retryable
