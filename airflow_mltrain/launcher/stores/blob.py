"""Azure Blob Storage, through its REST API and a shared access signature."""

from __future__ import annotations

import base64
import os
from contextlib import suppress
from dataclasses import replace
from email.message import Message
from email.utils import parsedate_to_datetime
from typing import Collection, Iterable, Mapping
from urllib.parse import quote, unquote, urlencode, urlsplit
from xml.etree import ElementTree

from ..protocol.selection import folders_of
from ..threads import in_parallel
from .base import Entry, Store, Transient, local_path, with_retries
from .web import Refusal, query_of, request, save

_API_VERSION = {"x-ms-version": "2021-08-06"}
_BLOCK = 4 * 2**20
_MOST_BLOCKS = 50_000
_RANGE = 32 * 2**20
_PAGE = 5000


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

        in_parallel(ask, names)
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
        self._call(
            "PUT", self._address(name), headers={"x-ms-blob-type": "BlockBlob"}, body=content
        )

    def delete(self, names: Iterable[str]) -> None:
        in_parallel(lambda name: self._unless_absent("DELETE", name), names)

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
            open(local_path(folder, name), "wb").close()
        parts = [(name, at) for name, entry in files.items() for at in range(0, entry.size, _RANGE)]
        in_parallel(lambda part: with_retries(lambda: fetch(*part)), parts)

    def upload(self, folder: str, names: Iterable[str]) -> None:
        paths = {name: os.path.join(folder, name) for name in names}
        large = {name for name, path in paths.items() if os.path.getsize(path) > _BLOCK}
        in_parallel(lambda name: self.upload_file(paths[name], name), paths.keys() - large)
        # One at a time, because each is sent in parallel blocks, which are held in memory.
        for name in sorted(large):
            self.upload_file(paths[name], name)

    def upload_file(self, path: str, name: str) -> None:
        size = os.path.getsize(path)
        if size <= _BLOCK:
            self.write(name, _part_of(path, 0, size))
            return
        length, writer = max(_BLOCK, -(-size // _MOST_BLOCKS)), os.urandom(6)
        blocks = {
            offset: base64.b64encode(writer + offset.to_bytes(6, "big")).decode()
            for offset in range(0, size, length)
        }

        def send(offset: int) -> None:
            options = {"comp": "block", "blockid": blocks[offset]}
            self._call("PUT", self._address(name), options, body=_part_of(path, offset, length))

        in_parallel(send, blocks)
        listed = "".join(f"<Latest>{block}</Latest>" for block in blocks.values())
        body = f'<?xml version="1.0" encoding="utf-8"?><BlockList>{listed}</BlockList>'.encode()
        self._call("PUT", self._address(name), {"comp": "blocklist"}, body=body)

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
        body: bytes | None = None,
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


def _part_of(path: str, offset: int, length: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(offset)
        return file.read(length)
