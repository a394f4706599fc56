import base64
import contextlib
import http.server
import json
import threading
import traceback
import types

import pytest
import urllib3

from airflow_mltrain.launcher.protocol.staging import MARKER
from airflow_mltrain.model.errors import BadArgument, Refused, Unavailable
from tests.staging.trees import stage
from tests.support.network import free_port


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        site.requests.append((self.path, self.headers))
        self.send_response(site.status)
        for name, value in site.headers.items():
            self.send_header(name, value)
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(site.body(self.path) if callable(site.body) else site.body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serve():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        site.status, site.headers, site.body, site.requests = 200, {}, b"1,2,3", []
        site.url, site.conn_id = f"http://127.0.0.1:{site.server_port}/my%20data.csv", None
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield site
        finally:
            site.shutdown()


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setattr(urllib3.Retry, "sleep", lambda *_: None)
    with serve() as site:
        yield site


@pytest.mark.parametrize("headers", [{}, {"Content-Length": "5"}])
def test_a_download_is_copied_only_when_its_content_changes(site, place, headers):
    site.headers, destination = headers, place / "out"
    assert [stage(site, destination, into_folder=True).copied for _ in range(2)] == [1, 0]
    site.body = b"4,5,6"
    assert stage(site, destination).copied == 1
    assert destination.read() == {"my data.csv": b"4,5,6"}


def test_an_etag_saves_the_download(site, out):
    site.headers = {"ETag": '"1"'}
    stage(site, out)
    site.requests.clear()
    assert (stage(site, out).copied, len(site.requests)) == (0, 1)
    site.headers, site.body = {"ETag": '"2"'}, b"other"
    stage(site, out)
    assert out.path.read_bytes() == b"other"


def test_another_query_is_another_file(site, out):
    site.headers, url = {"Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"}, site.url
    for number in "12":
        site.url, site.body = f"{url}?id={number}", number.encode()
        stage(site, out)
        assert out.path.read_bytes() == site.body
        assert site.requests[-1][0].endswith(f"?id={number}")


def test_a_download_that_is_cut_short_is_not_kept(site, out):
    site.headers = {"Content-Length": "100"}
    with pytest.raises(Unavailable, match="IncompleteRead"):
        stage(site, out, into_folder=True)
    assert set(out.read()) == {MARKER}


@pytest.mark.parametrize("headers", [{}, {"Content-Length": "0"}])
def test_an_empty_download_is_an_error(site, out, headers):
    site.headers, site.body = headers, b""
    with pytest.raises(BadArgument, match="is an empty file"):
        stage(site, out)


@pytest.mark.parametrize(("status", "kind"), [(404, Refused), (503, Unavailable), (0, Unavailable)])
def test_a_failed_request_is_explained_without_its_signature(site, out, status, kind):
    secret = "c2VjcmV0"
    site.status = status
    url = site.url if status else f"http://127.0.0.1:{free_port()}/data"
    with pytest.raises(kind, match=str(status or "refused")) as caught:
        stage(types.SimpleNamespace(url=f"{url}?token={secret}", conn_id=None), out)
    assert secret not in "".join(traceback.format_exception(caught.value))


def connect(site, monkeypatch, host):
    connection = {"conn_type": "http", "host": host, "login": "me", "password": "dummy-password"}
    connection["extra"] = {"X-Key": "dummy-key", "timeout": 5}
    monkeypatch.setenv("AIRFLOW_CONN_WEB", json.dumps(connection))
    site.conn_id = "web"


def test_a_connections_secrets_do_not_follow_a_redirect(site, out, monkeypatch):
    connect(site, monkeypatch, "127.0.0.1")
    with serve() as mirror:
        site.status, site.headers = 302, {"Location": mirror.url}
        stage(site, out)
    sent, forwarded = site.requests[0][1], mirror.requests[0][1]
    assert sent["Authorization"] == f"Basic {base64.b64encode(b'me:dummy-password').decode()}"
    assert (sent["X-Key"], sent["timeout"]) == ("dummy-key", None)
    assert (forwarded["Authorization"], forwarded["X-Key"]) == (None, None)
    assert out.path.read_bytes() == mirror.body


def test_a_connection_for_another_host_is_refused(site, out, monkeypatch):
    connect(site, monkeypatch, "https://example.org")
    with pytest.raises(BadArgument, match="is not an HTTP connection to"):
        stage(site, out)
    assert site.requests == []
