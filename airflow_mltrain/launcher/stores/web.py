"""HTTP for the other stores, and a single file at a URL. No error shows a URL's query."""

from __future__ import annotations

import functools
import http.client
import os
import ssl
import urllib.error
import urllib.parse
import urllib.request
from contextlib import contextmanager, suppress
from email.message import Message
from typing import Iterable, Iterator, Mapping

from ..protocol import replies, unsized
from ..protocol.plan import Location
from . import connections
from .base import Archived, Entry, StoreError, Transient, local_path, unwrap, with_retries

PIECE = 2**18
"""What one request holds in memory."""

_TIMEOUT = 60
_LONGEST_ERROR = 2**14
_TRANSIENT = {408, 429, 500, 502, 503, 504}


class Refusal(StoreError):
    """The server answered, and asking again at once would not change its answer."""

    def __init__(self, message: str, http_status: int, body: bytes = b"") -> None:
        super().__init__(message, retryable=http_status not in (400, 401, 403, 404))
        self.http_status = http_status
        self.body = body
        """Its start. It may repeat a signature, so the message leaves it out."""


class _Proxies(urllib.request.ProxyHandler):
    """urllib's own searches the whole environment for `no_proxy` at each request."""

    def __init__(self, proxies: dict[str, str] | None) -> None:
        super().__init__(proxies)
        self._is_exempt = functools.lru_cache()(urllib.request.proxy_bypass)

    def proxy_open(self, req: urllib.request.Request, proxy: str, type: str) -> object:
        return None if self._is_exempt(req.host) else super().proxy_open(req, proxy, type)


@functools.lru_cache(maxsize=None)
def _opener(is_direct: bool) -> urllib.request.OpenerDirector:
    proxies = _Proxies({} if is_direct else None)
    return urllib.request.build_opener(proxies, connections.Handler())


@contextmanager
def request(
    method: str,
    url: str,
    headers: Mapping[str, str] | None = None,
    body: Iterable[bytes] | bytes | None = None,
    is_direct: bool = False,
) -> Iterator[http.client.HTTPResponse]:
    """One try. A fault while the caller reads the answer counts as one of the request."""
    address, mark, query = url.partition("?")
    what = f"{method} {address}"
    safe = "%/:=&?~+!$,;'@()*[]"
    url = urllib.parse.quote(address, safe) + mark + urllib.parse.quote(query, safe)
    try:
        asked = urllib.request.Request(url, body, dict(headers or {}), method=method)
        with _opener(is_direct).open(asked, timeout=_TIMEOUT) as response:
            yield response
            connections.release(response)
    except urllib.error.HTTPError as error:
        message = f"{what} got {error.code} {error.headers.get('x-ms-error-code', error.reason)}."
        said = b""
        with error, suppress(OSError, http.client.HTTPException):
            said = error.read(_LONGEST_ERROR)
            connections.release(error.fp)
        if replies.is_archived(message):
            raise Archived(urllib.parse.unquote(address)) from None
        raise (
            Transient(message) if error.code in _TRANSIENT else Refusal(message, error.code, said)
        ) from None
    except urllib.error.URLError as error:
        if isinstance(error.reason, ssl.SSLCertVerificationError):
            message = f"{what} failed: {error.reason}. Does the image have CA certificates?"
            raise StoreError(message, retryable=False) from None
        raise Transient(f"{what} failed: {error.reason}") from None
    except (OSError, http.client.HTTPException) as error:
        raise Transient(f"{what} failed: {error!r}") from None


def save(response: http.client.HTTPResponse, path: str, offset: int) -> None:
    """Stream an answer into a file that exists, and notice if it ends early."""
    chunks: Iterator[bytes] = iter(lambda: response.read(PIECE), b"")
    if response.length is None:
        chunks = unsized.within_room(unsized.bounded(chunks), os.path.dirname(path))
    # Not a file object, each of whose system calls would hand the interpreter to another thread.
    file = os.open(path, os.O_WRONLY)
    try:
        for data in chunks:
            try:
                while data:
                    written = os.pwrite(file, data, offset)
                    data, offset = data[written:], offset + written
            except OSError as error:
                raise StoreError(f"Could not write {path}: {error}") from None
    finally:
        os.close(file)
    if response.length:
        raise http.client.IncompleteRead(b"", response.length)


def query_of(location: Location) -> str:
    return os.environ.get(location.query_env or "", "").lstrip("?")


class WebFile:
    def __init__(self, location: Location) -> None:
        query = query_of(location)
        self._url = f"{location.address}?{query}" if query else location.address
        path = urllib.parse.unquote(urllib.parse.urlsplit(location.address).path)
        self.name = path.rstrip("/").rpartition("/")[2] or "index"

    def describe(self) -> Entry:
        """The size is 0 where the server does not say."""

        def ask() -> Entry:
            # Not HEAD, for which a signed URL is not signed.
            with request("GET", self._url) as response:
                return Entry(response.length or 0, _validator(response.headers))

        return with_retries(ask)

    def download(self, folder: str) -> None:
        path = local_path(folder, self.name)
        open(path, "wb").close()
        validator = encoding = ""

        def carry_on() -> None:
            nonlocal validator, encoding
            have = os.path.getsize(path)
            rest = {"Range": f"bytes={have}-", "If-Range": validator} if have and validator else {}
            with request("GET", self._url, rest) as response:
                if response.status != 206:
                    have, validator = 0, _validator(response.headers)
                    encoding = response.headers.get("Content-Encoding", "")
                    os.truncate(path, 0)
                save(response, path, have)

        with_retries(carry_on)
        if replies.is_wrapped(self.name, encoding):
            unwrap(path)


def _validator(headers: Message) -> str:
    tag = headers.get("ETag", "")
    return tag if tag and not tag.startswith("W/") else headers.get("Last-Modified", "")
