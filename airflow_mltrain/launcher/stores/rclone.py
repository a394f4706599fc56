"""Any object store, through the `rclone` program. Its remotes are defined in the environment."""

from __future__ import annotations

import json
import os
import re
import subprocess
import tempfile
from datetime import datetime
from typing import Any, Collection, Iterable, Mapping

from ..protocol import replies
from ..protocol.plan import Location
from ..protocol.selection import OURS, folders_of
from .base import Archived, Entry, Store, StoreError, Transient, checked, local_path, with_retries
from .rclone_log import RcloneLog

_NOT_FOUND = (3, 4)
_FORBIDDEN = ("StatusCode: 403", "StatusCode: 401", "Error 403", "Error 401", "RESPONSE 403")
_OPTIONS = (
    # An empty --config keeps it from looking for a home folder. Retrying is shared with our own.
    *("--config=", "--stats=0", "--use-json-log", "--retries=1", "--low-level-retries=3"),
    *("--contimeout=20s", "--timeout=60s", "--no-gzip-encoding", "--use-server-modtime"),
    # A role that may write objects need not be one that may make buckets.
    *("--s3-no-check-bucket", "--gcs-no-check-bucket"),
    # With its own encoding at both ends, rclone passes each name as it is.
    *(f"--{end}-encoding=Slash,Del,Ctl,Dot" for end in ("local", "s3", "gcs", "azureblob")),
)
# Under SSE-KMS an ETag is no MD5. The server still checks the MD5 that an upload sends along.
_OPTIONS_FOR_S3 = ("--ignore-checksum", "--s3-use-multipart-etag=false")
_SMALL = 2**20
_AT_ONCE, _LARGE_UPLOADS_AT_ONCE = 32, 8
_COPY = ("--buffer-size=1M", "--no-check-dest", "--copy-links")
# An upload holds its parts in memory that counts against the trainer's limit.
_PARTS_AT_ONCE = 16
_TWO_PARTS = 8 * 2**20
_NAMED = ("--files-from-raw=-", "--no-traverse", f"--checkers={_AT_ONCE}")
_SHOWING_REPLIES = "--dump=headers"
_USUAL_CA_FOLDERS = "/etc/ssl/certs:/etc/pki/tls/certs"
_NOTHING = b"", RcloneLog(b"")


class _IsFolder(StoreError):
    """One of the names is of a blob that stands for a folder, and rclone does not say which."""


class _Untrusted(StoreError):
    def __init__(self, message: str) -> None:
        super().__init__(message, retryable=False)
        self.advice = "Name a file with the server's authority as the connection's ca_bundle."


class RcloneStore(Store):
    """It reads from the bucket's top. Rooted lower, rclone first asks whether that is a file."""

    def __init__(self, location: Location, program: str) -> None:
        super().__init__(location)
        remote = f"RCLONE_CONFIG_{location.address.partition(':')[0].upper()}"
        self._command = [program, *_OPTIONS]
        self._type = os.environ.get(f"{remote}_TYPE")
        if self._type == "s3":
            self._command += _OPTIONS_FOR_S3
        if os.environ.get(f"{remote}_NO_CHECK_CERTIFICATE"):
            self._command.append("--no-check-certificate")
        self._trust = _trusting(*(os.environ.get(f"{remote}_CA_{n}") for n in ("FILE", "FOLDER")))

    @property
    def is_top(self) -> bool:
        return not self._prefix

    def stat(self, names: Collection[str]) -> dict[str, Entry]:
        """Each service has its own way to tell of an encoding through rclone."""
        option = _SHOWING_REPLIES if self._type == "azureblob" else "--metadata"
        try:
            found, log = self._stat(names, option)
        except _IsFolder:
            halves = [sorted(names)[start::2] for start in (0, 1) if len(names) > 1]
            return {name: entry for half in halves for name, entry in self.stat(half).items()}
        top = f"/{self._bucket.partition(':')[2]}/{self._prefix}"
        packed = [path.partition(top)[2] for path in log.answered_with("content-encoding: gzip")]
        if self._type == "gcs":
            packed = [
                n for n, at in self._stat(found, "--gcs-decompress")[0].items() if at.size < 0
            ]
        return {**found, **{n: found[n]._replace(encoding="gzip") for n in found.keys() & packed}}

    def _stat(self, names: Collection[str], option: str) -> tuple[dict[str, Entry], RcloneLog]:
        options = ("lsjson", "--recursive", "--files-only", option, *_NAMED, self._bucket)
        listed, log = self._run(*options, stdin=self._keys(names)) if names else _NOTHING
        return self._entries(json.loads(listed or "[]")), log

    def list(self) -> dict[str, Entry]:
        options = {"recurse": True, "filesOnly": True, "noMimeType": True}
        asked = {"fs": self._bucket, "remote": self._prefix.rstrip("/"), "opt": options}
        call = ("rc", "--loopback", "operations/list", "--json", json.dumps(asked))
        found = self._entries(
            json.loads(self._run(*call, _SHOWING_REPLIES)[0] or "{}").get("list", [])
        )
        folders = folders_of(found)
        return {name: each for name, each in found.items() if each.size or name not in folders}

    def read(self, name: str) -> bytes:
        return self._run("cat", *_NAMED, self._bucket, stdin=self._keys([name]))[0]

    def write(self, name: str, content: bytes) -> None:
        self._run("rcat", f"--size={len(content)}", self._path(name), stdin=content, absent=())

    def delete(self, names: Iterable[str]) -> None:
        if listed := self._keys(names):
            self._run("delete", *_NAMED, self._bucket, stdin=listed)

    def download(self, files: Mapping[str, Entry], folder: str) -> None:
        os.makedirs(folder, exist_ok=True)
        missing = set(files)
        options = *_COPY, *_NAMED, f"--transfers={_AT_ONCE}"

        def fetch_the_rest() -> None:
            # A file gets its name only once it is whole.
            try:
                self._try("copy", *options, self._bucket, draft, stdin=self._keys(missing))
            finally:
                for name in sorted(missing):
                    if os.path.isfile(path := os.path.join(draft, self._prefix, name)):
                        os.replace(path, local_path(folder, name))
                        missing.remove(name)

        with tempfile.TemporaryDirectory(prefix=OURS, dir=folder) as draft:
            with_retries(lambda: fetch_the_rest() if missing else None)
        if missing:
            uri = self.location.uri
            raise StoreError(f"{min(missing)} went from {uri} while it was being copied.")

    def upload(self, folder: str, names: Iterable[str]) -> None:
        if not (names := set(names)):
            return
        # Apart, so that one large file among small ones gets all the parts.
        sizes = {name: _size(os.path.join(folder, name)) for name in names}
        large = {name for name in names if sizes[name] > _TWO_PARTS}
        # For Cloud Storage, even the smallest file takes a buffer of 16 MiB.
        small = {name for name in names if sizes[name] <= _SMALL and self._type != "gcs"}
        for group in filter(None, (small, names - small - large, large)):
            width = _AT_ONCE if group is small else _LARGE_UPLOADS_AT_ONCE
            options = *_COPY, *_NAMED, f"--transfers={width}", *_sharing_parts(len(group))
            self._run("copy", *options, folder, self._path(), stdin=_lines(group), absent=())
        # rclone passes over a listed file that it cannot find, and exits with 0.
        if absent := names - self.list().keys():
            raise StoreError(f"rclone did not store {min(absent)!r} in {self.location.uri}.")

    def upload_file(self, path: str, name: str) -> None:
        self._run("copyto", *_COPY, path, self._path(name), absent=())

    @property
    def _bucket(self) -> str:
        return self.location.address.partition("/")[0]

    @property
    def _prefix(self) -> str:
        return f"{self.location.address.partition('/')[2].rstrip('/')}/".lstrip("/")

    def _path(self, name: str = "") -> str:
        return f"{self._bucket}/{self._prefix}{name}"

    def _keys(self, names: Iterable[str]) -> bytes:
        return _lines(self._prefix + checked(name) for name in names)

    def _entries(self, listed: Iterable[Mapping[str, Any]]) -> dict[str, Entry]:
        return {
            each["Path"][len(self._prefix) :]: Entry(
                each["Size"],
                each["ModTime"],
                _seconds(each["ModTime"]),
                each.get("Metadata", {}).get("content-encoding", ""),
            )
            for each in listed
            if each["Size"] or "directory" not in each.get("MimeType", "")
        }

    def _run(
        self, *arguments: str, stdin: bytes = b"", absent: Collection[int] = _NOT_FOUND
    ) -> tuple[bytes, RcloneLog]:
        """`absent` are the exit codes which say that nothing is there, where that is no error."""
        return with_retries(lambda: self._try(*arguments, stdin=stdin, absent=absent))

    def _try(
        self, *arguments: str, stdin: bytes, absent: Collection[int] = ()
    ) -> tuple[bytes, RcloneLog]:
        try:
            command, env = [*self._command, *arguments], {**os.environ, **self._trust}
            done = subprocess.run(command, input=stdin, capture_output=True, env=env)
        except OSError as error:
            raise StoreError(f"Could not run rclone: {error}", retryable=False) from None
        log, uri = RcloneLog(done.stderr), self.location.uri
        # On S3, rclone takes any page of HTML for the empty last page of a listing.
        if arguments[0] == "rc" and log.answered_with("content-type: text/html"):
            raise Transient(f"What came for the listing of {uri} is no listing.")
        if done.returncode == 0 or done.returncode in absent:
            return _NOTHING if done.returncode else (done.stdout, log)
        for key, text in log.complaints:
            if key and replies.is_archived(text):
                raise Archived(f"{uri}/{key[len(self._prefix) :]}")
        message = f"rclone {arguments[0]} failed for {uri}: {log}"
        if message.endswith("is not a regular file"):
            raise _IsFolder(message, retryable=False)
        if any(sign in message for sign in _FORBIDDEN):
            raise StoreError(message, retryable=False)
        if "x509: certificate signed by unknown authority" in message:
            raise _Untrusted(message)
        raise Transient(message)


def _trusting(file: str | None, folder: str | None) -> dict[str, str]:
    """Go reads both a file and folders, so the image's roots still count, unlike with --ca-cert."""
    usual = os.environ.get("SSL_CERT_DIR") or _USUAL_CA_FOLDERS
    settings = {"SSL_CERT_FILE": file, "SSL_CERT_DIR": folder and f"{usual}:{folder}"}
    return {name: value for name, value in settings.items() if value}


def _sharing_parts(files: int) -> tuple[str, ...]:
    """Not --max-buffer-memory, under which a part larger than the limit waits for ever."""
    each = _PARTS_AT_ONCE // min(files, _LARGE_UPLOADS_AT_ONCE)
    return f"--azureblob-upload-concurrency={each}", f"--s3-upload-concurrency={min(each, 4)}"


def _size(path: str) -> int:
    return os.path.getsize(path) if os.path.isfile(path) else 0


def _seconds(moment: str) -> float:
    """Whole ones, as a header gives."""
    return datetime.fromisoformat(re.sub(r"\.\d+", "", moment).replace("Z", "+00:00")).timestamp()


def _lines(names: Iterable[str]) -> bytes:
    listed = [checked(name) for name in names]
    for name in listed:
        if any(character < " " or character == "\x7f" for character in name):
            message = f"rclone cannot copy {name!r}, which has a control character. Rename it."
            raise StoreError(message, retryable=False)
    return b"".join(os.fsencode(name) + b"\n" for name in listed)
