"""Azure Blob Storage, through its REST API and a shared access signature."""

from __future__ import annotations

import base64
import itertools
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from email.message import Message
from email.utils import parsedate_to_datetime
from typing import Collection, Iterable, Iterator, Mapping
from urllib.parse import quote, unquote, urlencode, urlsplit
from xml.etree import ElementTree

from ..protocol.selection import folders_of
from ..threads import in_parallel
from .base import Entry, Store, StoreError, Transient, local_path, with_retries
from .web import PIECE, Refusal, query_of, request, save

_API_VERSION = {"x-ms-version": "2021-08-06"}
_WHOLE = {"x-ms-blob-type": "BlockBlob"}
_BLOCK = 16 * 2**20
_MOST_BLOCKS = 50_000
_RANGE = 32 * 2**20
_PAGE = 5000
_SMALL_AT_ONCE = 64
_LARGE_AT_ONCE = 32


@dataclass(frozen=True)
class _Block:
    """A part of a file. It is read while it is sent, and anew for each try."""

    id: str
    path: str
    offset: int
    length: int

    def __iter__(self) -> Iterator[bytes]:
        try:
            with open(self.path, "rb", buffering=0) as file:
                file.seek(self.offset)
                left = self.length
                while left and (piece := file.read(min(left, PIECE))):
                    left -= len(piece)
                    yield piece
        except OSError as error:
            raise StoreError(f"Could not read {self.path}: {error}") from None
        if left:
            raise StoreError(f"{self.path} shrank while it was being stored.")


class BlobStore(Store):
    def __truediv__(self, name: str) -> BlobStore:
        below = self.location / name
        return self._at(replace(below, address=self._address(name))) if name else self

    @property
    def is_top(self) -> bool:
        return not self._container_and_prefix()[1]

    def stat(self, names: Collection[str]) -> dict[str, Entry]:
        found = {}

        def ask(name: str) -> None:
            headers = self._unless_absent("HEAD", name)[0]
            is_folder = headers.get("x-ms-meta-hdi_isfolder", "").lower() == "true"
            if (
                "ETag" in headers
                and not is_folder
                and "directory" not in headers.get_content_type()
            ):
                size, tag = int(headers["Content-Length"]), headers["ETag"].strip('"')
                when = _seconds(headers["Last-Modified"])
                found[name] = Entry(size, tag, when, headers.get("Content-Encoding", ""))

        in_parallel(ask, names, _SMALL_AT_ONCE)
        return found

    def list(self) -> dict[str, Entry]:
        container, prefix = self._container_and_prefix()
        prefix = f"{prefix}/" if prefix else ""
        options = {"restype": "container", "comp": "list", "include": "metadata", "prefix": prefix}
        found: dict[str, Entry] = {}
        while True:
            page = self._page(container, {**options, "maxresults": str(_PAGE)})
            for blob in page.iterfind("Blobs/Blob"):
                name = blob.findtext("Name", "")
                if blob.find("Name[@Encoded='true']") is not None:
                    name = unquote(name)
                if not name.endswith("/") and blob.findtext("Metadata/hdi_isfolder") != "true":
                    size = int(blob.findtext("Properties/Content-Length", "0"))
                    tag = blob.findtext("Properties/Etag", "").strip('"')
                    when = _seconds(blob.findtext("Properties/Last-Modified", ""))
                    found[name[len(prefix) :]] = Entry(size, tag, when)
            options["marker"] = page.findtext("NextMarker", "")
            if not options["marker"]:
                folders = folders_of(found)
                return {n: each for n, each in found.items() if each.size or n not in folders}

    def read(self, name: str) -> bytes:
        return self._unless_absent("GET", name)[1]

    def write(self, name: str, content: bytes) -> None:
        self._call("PUT", self._address(name), headers=_WHOLE, body=content)

    def delete(self, names: Iterable[str]) -> None:
        in_parallel(lambda name: self._unless_absent("DELETE", name), names, _SMALL_AT_ONCE)

    def download(self, files: Mapping[str, Entry], folder: str) -> None:
        def fetch(name: str, offset: int) -> None:
            size, tag = files[name][:2]
            headers = {
                **_API_VERSION,
                "x-ms-range": f"bytes={offset}-{min(offset + _RANGE, size) - 1}",
            }
            if tag:
                headers["If-Match"] = f'"{tag}"'  # Or the ranges might be of two versions.
            with request("GET", self._url(self._address(name), {}), headers) as response:
                save(response, os.path.join(folder, name), offset)

        for name in files:
            open(local_path(folder, name), "wb", buffering=0).close()
        parts = [(name, at) for name, entry in files.items() for at in range(0, entry.size, _RANGE)]
        small = [part for part in parts if files[part[0]].size <= PIECE]
        large = [part for part in parts if files[part[0]].size > PIECE]
        for group, width in (small, _SMALL_AT_ONCE), (large, _LARGE_AT_ONCE):
            in_parallel(lambda part: with_retries(lambda: fetch(*part)), group, width)

    def upload(self, folder: str, names: Iterable[str]) -> None:
        self._upload({name: os.path.join(folder, name) for name in names})

    def upload_file(self, path: str, name: str) -> None:
        self._upload({name: path})

    def _upload(self, paths: Mapping[str, str]) -> None:
        """All the blocks wait in one queue, so that no file's last one holds up the next file."""
        sizes = {name: os.path.getsize(path) for name, path in paths.items()}
        blocks = {n: _blocks(paths[n], size) for n, size in sizes.items() if size > PIECE}
        sent = {name: itertools.count(1) for name in blocks}

        def write(name: str) -> None:
            with open(paths[name], "rb") as file:
                self.write(name, file.read(sizes[name]))

        def send(name: str, block: _Block) -> None:
            address, headers = self._address(name), {"Content-Length": str(block.length)}
            if len(blocks[name]) == 1:
                self._call("PUT", address, headers={**headers, **_WHOLE}, body=block)
                return
            self._call("PUT", address, {"comp": "block", "blockid": block.id}, headers, block)
            if next(sent[name]) == len(blocks[name]):
                self._call("PUT", address, {"comp": "blocklist"}, body=_block_list(blocks[name]))

        in_parallel(write, paths.keys() - blocks.keys(), _SMALL_AT_ONCE)
        waiting = [(name, block) for name in sorted(blocks) for block in blocks[name]]
        in_parallel(lambda each: send(*each), waiting, _LARGE_AT_ONCE)

    def split(self) -> tuple[BlobStore, str]:
        folder, name = super().split()
        return folder, unquote(name)

    def _unless_absent(self, method: str, name: str) -> tuple[Message, bytes]:
        try:
            return self._call(method, self._address(name))
        except Refusal as refusal:
            if refusal.http_status == 404:
                return Message(), b""
            raise

    def _page(self, container: str, options: Mapping[str, str]) -> ElementTree.Element:
        def ask() -> ElementTree.Element:
            with request("GET", self._url(container, options), _API_VERSION) as response:
                content = response.read()
            with suppress(ElementTree.ParseError):
                if (page := ElementTree.fromstring(content)).tag == "EnumerationResults":
                    return page
            raise Transient(f"What came for the listing of {self.location.uri} is no listing.")

        return with_retries(ask)

    def _call(
        self,
        method: str,
        address: str,
        options: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        body: _Block | bytes | None = None,
    ) -> tuple[Message, bytes]:
        sent = {**_API_VERSION, "Content-Type": "application/octet-stream", **(headers or {})}

        def call() -> tuple[Message, bytes]:
            with request(method, self._url(address, options or {}), sent, body) as response:
                return response.headers, response.read()

        return with_retries(call)

    def _address(self, name: str) -> str:
        return f"{self.location.address.rstrip('/')}/{quote(os.fsencode(name))}"

    def _url(self, address: str, options: Mapping[str, str]) -> str:
        parts = (urlencode(options, quote_via=quote), query_of(self.location))
        return f"{address}?{'&'.join(filter(None, parts))}"

    def _container_and_prefix(self) -> tuple[str, str]:
        url = urlsplit(self.location.address)
        # A host that is not named after the account, as an emulator's, has it in the path.
        host = url.hostname or ""
        depth = 2 if "." not in host or host.replace(".", "").isdigit() else 1
        parts = url.path.strip("/").split("/")
        container = "/".join([f"{url.scheme}://{url.netloc}", *parts[:depth]])
        return container, unquote("/".join(parts[depth:]))


def _seconds(http_date: str) -> float:
    return parsedate_to_datetime(http_date).timestamp()


def _blocks(path: str, size: int) -> list[_Block]:
    length, writer = max(_BLOCK, -(-size // _MOST_BLOCKS)), os.urandom(6)
    ids = {at: base64.b64encode(writer + at.to_bytes(6, "big")) for at in range(0, size, length)}
    return [_Block(ids[at].decode(), path, at, min(length, size - at)) for at in ids]


def _block_list(blocks: Iterable[_Block]) -> bytes:
    listed = "".join(f"<Latest>{block.id}</Latest>" for block in blocks)
    return f'<?xml version="1.0" encoding="utf-8"?><BlockList>{listed}</BlockList>'.encode()
