"""The launcher keeps its connections open, and none of them ever spoils a request."""

import base64
import contextlib
import http.server
import os
import select
import signal
import socket
import ssl
import threading
import time
import tracemalloc
from urllib.parse import urlsplit

import pytest

from airflow_mltrain.launcher.protocol.plan import Location
from airflow_mltrain.launcher.stores import StoreError, base, blob, connections, web
from airflow_mltrain.launcher.threads import in_parallel
from tests.standins.kubernetes.certificates import make_identity
from tests.standins.listening import Listening
from tests.support import gateway as gateways
from tests.support.servers import eventually

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n"


def reply(status, body=b"", more=b""):
    return b"HTTP/1.1 %d -\r\nContent-Length: %d\r\n%s\r\n%s" % (status, len(body), more, body)


class Scripted(http.server.BaseHTTPRequestHandler):
    """Sends the next of the server's `answers` as it is, or OK. At None it hangs up."""

    protocol_version = "HTTP/1.1"

    def setup(self):
        self.server.sockets.append(self.request)
        super().setup()

    def answer(self):
        server = self.server
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.asked.append((self.path, self.headers))
        server.before()
        answer = server.answers.pop(0) if server.answers else OK
        self.wfile.write(answer or b"")
        self.close_connection = answer is None

    do_GET = do_PUT = answer

    def do_CONNECT(self):
        self.server.asked.append((self.path, self.headers))
        with socket.create_connection(("127.0.0.1", int(self.path.split(":")[1]))) as far:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {far: self.request, self.request: far}
            while data := (end := select.select(list(other), [], [])[0][0]).recv(2**16):
                other[end].sendall(data)
        self.close_connection = True

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(tls=None):
    with Listening(Scripted, tls) as server:
        server.socket.listen(128)
        server.sockets, server.asked, server.answers = [], [], []
        server.before = server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def as_a_new_launcher(monkeypatch):
    """With no pauses left to it, a request that needed a retry fails."""
    monkeypatch.setattr(base, "_PAUSES", ())
    connections._pool.forget()
    caches = web._opener, connections._load_certificates
    for cache in caches:
        cache.cache_clear()
    yield
    for cache in caches:
        cache.cache_clear()
    for idle in connections._pool._idle:
        idle.connection.close()
    connections._pool.forget()


@pytest.fixture
def tls(tmp_path, monkeypatch):
    identity = make_identity(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(identity.certificate))
    return identity.server_context()


@pytest.fixture(params=["http", "https"])
def server(request, tls):
    with serving(tls if request.param == "https" else None) as server:
        yield server


@pytest.fixture
def proxy(monkeypatch):
    with serving() as proxy:
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, proxy.url.replace("//", "//me:dummy@"))
        monkeypatch.setenv("no_proxy", "localhost")
        yield proxy


def get(server, **options):
    with web.request("GET", f"{server.url}/file?sig=canary", **options) as response:
        return response.read()


@pytest.mark.parametrize("first", [OK, CHUNKED + b"0\r\n\r\n", reply(404, b"absent")])
def test_a_whole_answer_leaves_its_connection_to_the_next_request(server, first):
    server.answers = [first]
    with contextlib.suppress(web.Refusal):
        assert get(server) == b"ok"
    assert (get(server), get(server), len(server.sockets)) == (b"ok", b"ok", 1)


@pytest.mark.parametrize(
    "first",
    [
        reply(200, b"ok", b"Connection: close\r\n"),
        reply(503),
        reply(403, b"x" * 20_000),
        CHUNKED + b"no length\r\n",
    ],
    ids=["last", "busy", "long error", "garbled"],
)
def test_a_connection_in_doubt_is_not_used_again(server, first):
    server.answers = [first]
    with contextlib.suppress(StoreError):
        get(server)
    assert (get(server), len(server.sockets)) == (b"ok", 2)


def test_the_late_rest_of_a_half_read_answer_is_not_taken_for_the_next(server):
    rest = reply(200, b"poison")
    server.answers = [reply(200, b"12" + rest)[: -len(rest)]]
    with web.request("GET", server.url) as response:
        assert response.read(2) == b"12"
    server.before = lambda: len(server.sockets) == 1 and server.answers.append(rest)
    assert get(server) == b"ok"


def test_an_answer_that_is_cut_short_is_a_fault_that_shows_no_signature(server):
    get(server)
    server.before = lambda: (server.sockets[0].sendall(OK[:-1]), server.answers.append(None))
    with pytest.raises(base.Transient, match="IncompleteRead") as caught:
        get(server)
    assert "canary" not in str(caught.value)


@pytest.mark.parametrize("farewell", [b"", reply(408)], ids=["silently", "with 408"])
def test_a_connection_that_the_server_closed_while_idle_is_no_failure(server, farewell):
    get(server)
    server.sockets[0].sendall(farewell)
    socket.socket.shutdown(server.sockets[0], socket.SHUT_RDWR)
    assert (get(server), len(server.asked)) == (b"ok", 2)


def test_a_request_that_crosses_the_servers_closing_is_sent_again_but_once(server):
    get(server)
    server.answers = [None]
    assert get(server) == b"ok"
    server.answers = [None, None]
    with pytest.raises(base.Transient):
        get(server)
    assert len(server.asked) == 5


def test_a_used_connection_times_out_too_and_only_once(server, monkeypatch):
    monkeypatch.setattr(web, "_TIMEOUT", 1)
    get(server)
    server.answers = [b""]
    with pytest.raises(base.Transient, match="timed out"):
        get(server)
    assert (len(server.asked), get(server)) == (2, b"ok")


def test_a_connection_that_a_nat_may_have_forgotten_is_not_tried(server, monkeypatch):
    get(server)
    monkeypatch.setattr(connections, "_LONGEST_IDLE", 0)
    assert (get(server), len(server.sockets)) == (b"ok", 2)


def test_only_so_many_connections_stay_open(server, monkeypatch):
    monkeypatch.setattr(connections, "_MOST_IDLE", 3)
    server.before = threading.Barrier(8).wait
    in_parallel(lambda _: get(server), range(8))
    eventually(lambda: sum(each.fileno() >= 0 for each in server.sockets) == 3, timeout=10)


def test_a_redirect_is_followed_and_each_server_keeps_its_own_connection(server):
    with serving() as other:
        other.answers = [reply(302, b"moved", b"Location: %s/new\r\n" % server.url.encode())]
        server.answers = [reply(200, b"from there")]
        assert [get(other), get(other), get(server)] == [b"from there", b"ok", b"ok"]
    assert [path for path, _ in server.asked] == ["/new", "/file?sig=canary"]
    assert len(server.sockets) == 1


def test_a_certificate_must_be_trusted_and_of_the_host_even_with_a_connection_open(tls, tmp_path):
    (tmp_path / "stranger").mkdir()
    with (
        serving(tls) as known,
        serving(make_identity(tmp_path / "stranger").server_context()) as new,
    ):
        get(known)
        known.url = known.url.replace("127.0.0.1", "localhost")
        for server in (known, new):
            with pytest.raises(StoreError, match="CA certificates") as caught:
                get(server)
            assert not caught.value.retryable


def test_a_proxy_gets_one_connection_and_alone_sees_its_password(server, proxy):
    assert [get(server) for _ in range(3)] == [b"ok"] * 3
    is_tunnel, login = isinstance(server.socket, ssl.SSLSocket), base64.b64encode(b"me:dummy")
    targets = [urlsplit(server.url).netloc] if is_tunnel else [f"{server.url}/file?sig=canary"] * 3
    assert ([path for path, _ in proxy.asked], len(proxy.sockets)) == (targets, 1)
    assert {sent["Proxy-Authorization"] for _, sent in proxy.asked} == {f"Basic {login.decode()}"}
    assert [sent["Proxy-Authorization"] for _, sent in server.asked] == [None] * 3 * is_tunnel


def test_tunnels_to_two_servers_are_kept_apart(tls, proxy):
    with serving(tls) as one, serving(tls) as two:
        for server in (one, two, one, two):
            get(server)
    assert (len(one.asked), len(two.asked), len(proxy.sockets)) == (2, 2, 2)


def test_no_proxy_and_a_direct_request_pass_the_proxy_by(proxy):
    with serving() as server:
        get(server, is_direct=True)
        server.url = server.url.replace("127.0.0.1", "localhost")
        get(server)
    assert (len(server.asked), proxy.asked) == (2, [])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_does_not_speak_on_its_parents_connection():
    with serving() as server:
        get(server)
        if not (child := os.fork()):
            try:
                get(server)
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        assert (get(server), len(server.asked), len(server.sockets)) == (b"ok", 3, 2)


def store_at(url):
    return blob.BlobStore(Location("blob", f"{url}/account/container", "the-uri"))


def test_an_upload_holds_little_of_a_file_in_memory(tmp_path, azurite, monkeypatch):
    with open(tmp_path / "large", "wb") as file:
        file.truncate(64 * 2**20)
    monkeypatch.setenv("SAS", azurite.sign(name := azurite.new_bucket(), "racwdl"))
    store = blob.BlobStore(Location("blob", f"{azurite.endpoint}/{name}", "the-uri", "SAS"))
    tracemalloc.start()
    try:
        store.upload(str(tmp_path), ["large"])
        store.download(store.list(), str(tmp_path / "down"))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert ((tmp_path / "down/large").stat().st_size, peak < 8 * 2**20) == (64 * 2**20, True)


def test_a_file_that_shrinks_on_its_way_is_not_stored(server, tmp_path, monkeypatch):
    monkeypatch.setattr(blob, "_BLOCK", blob.PIECE)
    monkeypatch.setattr(blob, "_LARGE_AT_ONCE", 1)
    (tmp_path / "large").write_bytes(bytes(2 * blob.PIECE))
    server.before = lambda: os.truncate(tmp_path / "large", blob.PIECE + 1)
    with pytest.raises(StoreError, match="large shrank"):
        store_at(server.url).upload(str(tmp_path), ["large"])
    assert not any("blocklist" in path for path, _ in server.asked)


@pytest.fixture
def gateway(azurite, tls, monkeypatch):
    """Before Azurite, with TLS. It lists the connections that it `accepted`."""
    with gateways.before(azurite, monkeypatch, tls) as gateway:
        gateway.accepted, name = [], azurite.new_bucket()
        gateway.verify_request = lambda _, client: not gateway.accepted.append(client)
        address = f"{gateway.server.endpoint.replace('http:', 'https:')}/{name}"
        gateway.location = Location("blob", address, f"abfs://{name}", "SAS")
        gateway.store = blob.BlobStore(gateway.location)
        monkeypatch.setenv("SAS", azurite.sign(name, "racwdl"))
        gateway.node_env = {key: os.environ[key] for key in ("SAS", "SSL_CERT_FILE")}
        yield gateway


def test_a_write_that_took_effect_unanswered_is_right_when_sent_again(
    gateway, tmp_path, monkeypatch
):
    monkeypatch.setattr(blob, "_BLOCK", blob.PIECE)
    monkeypatch.setattr(blob, "_LARGE_AT_ONCE", 1)
    store, lost = gateway.store, set()

    def lose_each_first_reply(request):
        if request.method != "GET" and (request.method, request.target) not in lost:
            lost.add((request.method, request.target))
            request.forward()
            raise ConnectionError

    (tmp_path / "large").write_bytes(content := os.urandom(2 * blob.PIECE + 1))
    store.list()
    gateway.rule = lose_each_first_reply
    store.upload(str(tmp_path), ["large"])
    store.write("small", b"1")
    assert (store.read("large"), store.read("small")) == (content, b"1")
    store.delete(["small"])
    assert (list(store.list()), len(lost)) == (["large"], 6)


def test_a_job_reuses_its_connections_and_its_command_inherits_none(gateway, task):
    in_parallel(lambda number: gateway.store.write(f"data/{number}", b"1"), range(300))
    gateway.accepted.clear()
    trainer = """
        links = [os.path.realpath(each) for each in Path("/proc/self/fd").iterdir()]
        files = os.listdir(env["MLTRAIN_INPUT_DATA"])
        print(len(files), "files,", sum("socket:" in link for link in links), "sockets")
    """
    fields = {"inputs": {"data": gateway.location / "data"}, "records": gateway.location / "task"}
    run = task.run(trainer, node_env=gateway.node_env, **fields).succeeds()
    assert "300 files, 0 sockets" in run.log
    assert 0 < len(gateway.accepted) < 80


def test_a_signal_stops_a_job_whose_transfer_hangs(gateway, task):
    gateway.store.write("data/rows", b"1")
    hangs, over = threading.Event(), threading.Event()

    def hang(request):
        if request.method == "GET" and request.path.endswith("rows"):
            hangs.set()
            over.wait()

    gateway.rule = hang
    fields = {"inputs": {"data": gateway.location / "data"}, "records": gateway.location / "task"}
    run = task.start(node_env=gateway.node_env, **fields)
    try:
        assert hangs.wait(60)
        began = time.monotonic()
        run.stop(signal.SIGTERM).fails("preempted")
        assert time.monotonic() - began < web._TIMEOUT / 2
    finally:
        over.set()
