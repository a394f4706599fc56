"""Stands before a real storage server, and plays what that one cannot: faults, rights, archives."""

import contextlib
import copy
import http.client
import http.server
import json
import threading
from dataclasses import dataclass
from urllib.parse import parse_qsl, unquote, urlsplit

_OF_ONE_HOP = ("connection", "transfer-encoding", "expect")


@dataclass
class Reply:
    status: int
    headers: dict
    body: bytes = b""


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    body: bytes
    port: int

    @property
    def path(self):
        return unquote(urlsplit(self.target).path)

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query, keep_blank_values=True))

    @property
    def is_listing(self):
        return self.method == "GET" and bool({"prefix", "list-type", "comp"} & self.query.keys())

    def forward(self):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as server:
            server.putrequest(self.method, self.target, skip_host=True, skip_accept_encoding=True)
            for name, value in self.headers.items():
                server.putheader(name, value)
            server.endheaders(self.body)
            reply = server.getresponse()
            headers = {name.lower(): value for name, value in reply.getheaders()}
            return Reply(reply.status, headers, reply.read())


def error(status, code):
    """As S3 and Blob Storage word one."""
    body = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()
    return Reply(status, {"content-type": "application/xml", "x-ms-error-code": code}, body)


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        gateway = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, dict(self.headers), body, gateway.behind)
        gateway.asked.append(request)
        reply = gateway.rule(request) or request.forward()
        self.send_response_only(reply.status)
        length = {} if self.command == "HEAD" else {"content-length": len(reply.body)}
        for name, value in {"content-length": 0, **reply.headers, **length}.items():
            if name not in _OF_ONE_HOP:
                self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else reply.body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    def log_message(self, *_):
        pass


class _Gateway(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        """A rule that raises stands for a reply that is lost."""


@contextlib.contextmanager
def before(server, monkeypatch, tls=None):
    """Give a gateway whose `rule(request)` may answer, and whose `server` leads through it."""
    behind = urlsplit(server.endpoint).port
    with _Gateway(("127.0.0.1", 0), _Handler) as gateway:
        gateway.behind, gateway.asked, gateway.rule = behind, [], lambda request: None
        if tls:
            gateway.socket = tls.wrap_socket(gateway.socket, server_side=True)
        ports = f":{behind}", f":{gateway.server_port}"
        gateway.server = through = copy.copy(server)
        through.conn_id = f"{server.conn_id}_gateway"
        through.endpoint = server.endpoint.replace(*ports)
        through.connection = json.loads(json.dumps(server.connection).replace(*ports))
        for name, value in through.env.items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=gateway.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield gateway
        finally:
            gateway.shutdown()
