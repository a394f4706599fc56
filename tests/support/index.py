"""A package index on loopback, and wheels for it."""

import base64
import contextlib
import hashlib
import http.server
import re
import threading
import zipfile
from importlib import metadata
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit


def _normal(name):
    return re.sub(r"[-_.]+", "-", name).lower()


class _Handler(http.server.BaseHTTPRequestHandler):
    """It answers as a proxy too, with its own files."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        index, parts = self.server, unquote(urlsplit(self.path).path).strip("/").split("/")
        index.asked.append(self.path)
        index.is_open.wait(60)
        if index.authorization not in (None, self.headers["Authorization"]):
            return self._reply(401, b"")
        wheels = {path.name: path for path in index.folder.glob("*.whl")}
        if parts[-1] in wheels:
            return self._reply(200, wheels[parts[-1]].read_bytes(), "application/zip")
        links = [
            f'<a href="/files/{quote(name)}#sha256={index.digest(path)}">{name}</a>'
            for name, path in wheels.items()
            if parts == ["links"] or parts == ["simple", _normal(name.partition("-")[0])]
        ]
        return self._reply(200 if links else 404, f"<!DOCTYPE html>{''.join(links)}".encode())

    do_HEAD = do_GET

    def _reply(self, status, content, kind="text/html"):
        # As public indexes do, so that uv reads a wheel's metadata without the rest.
        part = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))
        self.send_response(206 if part and status == 200 else status)
        if part and status == 200:
            size = len(content)
            start = int(part[1]) if part[1] else max(0, size - int(part[2]))
            content = content[start : int(part[2]) + 1 if part[1] and part[2] else size]
            self.send_header("Content-Range", f"bytes {start}-{start + len(content) - 1}/{size}")
        self.send_header("Accept-Ranges", "bytes")
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *_):
        pass


class Index(http.server.ThreadingHTTPServer):
    def __init__(self, folder, login, tls):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.asked, self._digests = Path(folder), [], {}
        self.authorization = login and f"Basic {base64.b64encode(login.encode()).decode()}"
        self.is_open = threading.Event()
        """Clear it to keep every request waiting."""
        self.is_open.set()
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.host = f"127.0.0.1:{self.server_port}"
        self.origin = f"http{'s' * bool(tls)}://{self.host}"
        self.url, self.links = f"{self.origin}/simple", f"{self.origin}/links/"

    def digest(self, path):
        if path not in self._digests:
            self._digests[path] = hashlib.sha256(path.read_bytes()).hexdigest()
        return self._digests[path]

    def handle_error(self, *_):
        pass


@contextlib.contextmanager
def serve(folder, login=None, tls=None):
    """`login` is `USER:PASSWORD`."""
    with Index(folder, login, tls) as index:
        threading.Thread(target=index.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield index
        finally:
            index.is_open.set()
            index.shutdown()


def repack(name, folder, compression=zipfile.ZIP_DEFLATED):
    """Make the wheel of a package that is installed here, so that no test needs a real index."""
    package = metadata.distribution(name)
    stem = f"{_normal(name).replace('-', '_')}-{package.version}"
    tag = re.findall(r"Tag: (\S+)", package.read_text("WHEEL"))[-1]
    left_out = ("RECORD", "INSTALLER", "REQUESTED")
    with zipfile.ZipFile(path := Path(folder, f"{stem}-{tag}.whl"), "w", compression) as wheel:
        for file in package.files:
            if file.parts[0] != ".." and file.suffix != ".pyc" and file.name not in left_out:
                wheel.write(file.locate(), str(file))
            elif file.parts[0] == ".." and not package.entry_points:
                wheel.write(file.locate(), f"{stem}.data/scripts/{file.name}")
        record = f"{stem}.dist-info/RECORD"
        wheel.writestr(record, "".join(f'"{each}",,\n' for each in [*wheel.namelist(), record]))
    return path
