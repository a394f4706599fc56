"""An object or a prefix in Azure Blob, Cloud Storage or S3, as an end of a copy."""

import collections
import contextlib
import copy
import itertools
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from airflow_mltrain.launcher.protocol import replies
from airflow_mltrain.launcher.protocol.selection import OURS, Selection, base_name, folders_of
from airflow_mltrain.launcher.protocol.staging import is_marker, markers_over, spoils
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import Refused, Unavailable
from airflow_mltrain.model.urls import Url

from ..clients import storage_errors
from ..credentials import Credentials
from ..store import Store
from .ends import PART_SIZE, Chunks, File

if TYPE_CHECKING:
    from obstore import GetOptions, ObjectMeta

_RETRIES = 8
_LISTINGS = 4
_READ_AHEAD = 32 * 2**20  # For one file. A reply is held twice while its pieces are joined.
_MOST_PARTS = 10_000
_LONGEST_KEY = 1024
_MD5 = re.compile("[0-9a-f]{32}")
_UNFIT_FOR_A_KEY = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")


class Bucket:
    compares_content = False
    keeps_encoding = True

    def __init__(self, url: Url, credentials: Credentials) -> None:
        self.url = url
        self.volume = f"{url.kind} {credentials.endpoint} {url.bucket}"
        self._store = Store(replace(url, path=""), credentials, _RETRIES)
        self._client = self._store.client

    @property
    def is_root(self) -> bool:
        return not self.url.path

    def parent(self) -> "Bucket":
        return self._at(self.url.parent)

    def __truediv__(self, name: str) -> "Bucket":
        return self._at(self.url / name)

    def _at(self, url: Url) -> "Bucket":
        other = copy.copy(self)
        other.url = url
        return other

    def is_folder(self) -> bool:
        with self._errors("list", ""):
            return self.is_root or any(self._client.list(self.url.path, chunk_size=1))

    def find(self, selection: Selection) -> list[File] | None:
        # The listing comes first, as credentials for `prefix/*` may not ask about `prefix`.
        try:
            listed = self._list_roots(selection)
        except Refused:
            # A signature for one blob, or a public object, allows no listing.
            with contextlib.suppress(Refused):
                if alone := self._as_one_file():
                    return alone
            raise
        if not listed:
            return self._as_one_file()
        files = [file for file in listed if selection.takes(file.name) or is_marker(file.name)]
        empty = [file for file in files if not file.size]
        with ThreadPoolExecutor(32) as pool:
            verdicts = zip(empty, pool.map(self._is_data, empty), strict=True)
            folders = {file.name for file, is_data in verdicts if not is_data}
        return [file for file in files if file.name not in folders]

    def _list_roots(self, selection: Selection) -> list[File]:
        roots = selection.roots
        with ThreadPoolExecutor(16) as pool:
            listings = dict(zip(roots.folders, pool.map(self._list, roots.folders), strict=True))
            alone = pool.map(self.stat, [name for name in roots.files if not listings[name]])
            return [*itertools.chain(*listings.values()), *filter(None, alone)]

    def markers_above(self, selection: Selection) -> list[Url]:
        top = self._at(replace(self.url, path=""))
        paths = [self._key(root) for root in selection.roots.folders]
        found = top.existing(markers_over(paths))
        return [top.url / name for name in found if spoils(name, top.load(name) or b"", paths)]

    def existing(self, names: Iterable[str]) -> list[str]:
        def exists(name: str) -> bool:
            # Without the right to list there, S3 refuses to say that a key is absent.
            with contextlib.suppress(Refused):
                return bool((file := self.stat(name)) and (file.size or self._is_data(file)))
            return False

        with ThreadPoolExecutor(32) as pool:
            return list(itertools.compress(names := list(names), pool.map(exists, names)))

    def is_wrapped(self, file: File) -> bool:
        with self._errors("read", file.name):
            found = self._client.get(self._key(file.name), options={"head": True}).attributes
        return replies.is_wrapped(self._key(file.name), found.get("Content-Encoding"))

    def _as_one_file(self) -> list[File] | None:
        file = None if self.is_root else self.stat("")
        return [file] if file and (file.size or self._is_data(file)) else None

    def _is_data(self, file: File) -> bool:
        """The marker of an empty folder is listed just like an empty file."""
        with self._errors("read", file.name), contextlib.suppress(FileNotFoundError):
            found = self._client.get(self._key(file.name), options={"head": True}).attributes
            is_folder = found.get("hdi_isfolder") or "directory" in found.get("Content-Type", "")
            return not is_folder
        return False

    def inventory(self) -> list[File]:
        return [file for file in self._list() if not base_name(file.name).startswith(OURS)]

    def _list(self, folder: str = "") -> list[File]:
        start, prefix = len(self.url.path) + 1 if self.url.path else 0, self._key(folder)
        with self._errors("list", folder):
            listed = [each for each in self._whole_listing(prefix) if each["path"] != prefix]
        files = [_described(each["path"][start:], each) for each in listed]
        folders = folders_of([file.name for file in files])
        return [file for file in files if file.size or file.name not in folders]

    def _whole_listing(self, prefix: str) -> list["ObjectMeta"]:
        """On S3 and Cloud Storage, obstore takes any page of HTML for an empty last page.

        So the end is asked for again, from the last key but one, until that last key comes alone.
        And an empty place is believed only the second time.
        """

        def ask(offset: str | None = None) -> list["ObjectMeta"]:
            return list(self._client.list(prefix or None, offset=offset, chunk_size=1000).collect())

        listed, misses = ask() or ask(), 0
        while listed and self.url.kind != "azure":
            offset, last = listed[-2]["path"] if listed[1:] else None, listed[-1]["path"]
            end = ask(offset)
            known = {each["path"] for each in listed}
            if more := [each for each in end if each["path"] not in known]:
                listed += more
            elif any(each["path"] == last for each in end):
                break
            if (misses := misses + (not more)) == _LISTINGS:
                raise Unavailable(f"Cannot list {self.url} to its end. Run the task again.")
            clock.sleep(0.2 * misses)
        return listed

    def stat(self, name: str) -> File | None:
        with self._errors("read", name), contextlib.suppress(FileNotFoundError):
            return _described(name, self._client.head(self._key(name)))
        return None

    def read(self, file: File, width: int = 1) -> Chunks:
        size, range_size = file.size or 0, min(PART_SIZE, _READ_AHEAD // width)
        if size <= range_size:
            yield self._get(file, {})
            return
        ahead: collections.deque[Future[bytes]] = collections.deque()
        with ThreadPoolExecutor(width) as pool:
            for start in range(0, size, range_size):
                part: GetOptions = {"range": (start, min(start + range_size, size))}
                ahead.append(pool.submit(self._get, file, part))
                if len(ahead) > width:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()

    def _get(self, file: File, options: "GetOptions") -> bytes:
        with self._errors("read", file.name):
            reply = self._client.get(self._key(file.name), options=options)
            if _file(file.name, reply.meta["size"], reply.meta["e_tag"]).version != file.version:
                raise Unavailable(
                    f"{self.url / file.name} changed while it was being staged. "
                    "Run the task again once nothing writes to it."
                )
            return cast(bytes, reply.bytes())  # A buffer, which saves a copy.

    def check_fits(self, names: Iterable[str], growth: int) -> None:
        for name in names:
            if _UNFIT_FOR_A_KEY.search(name) or len(self._key(name).encode()) > _LONGEST_KEY:
                raise Refused(
                    f"{name!r} cannot be a key in {self.url}: a key is up to {_LONGEST_KEY} bytes "
                    "of UTF-8 with no control character.",
                    "Rename the file, or `exclude` it.",
                )

    def write(
        self,
        name: str,
        chunks: Iterable[bytes],
        size: int | None,
        width: int = 1,
        gzip: bool = False,
    ) -> File:
        written, headers = 0, {"Content-Encoding": "gzip"} if gzip else {}
        failure: BaseException | None = None

        def counted() -> Iterator[bytes]:
            nonlocal written, failure
            try:
                for chunk in chunks:
                    written += len(chunk)
                    yield chunk
            except Exception as error:
                failure = error
                raise

        try:
            with self._errors("write", name):
                if size is not None and size <= PART_SIZE:
                    reply = self._client.put(
                        self._key(name),
                        b"".join(counted()),
                        attributes=headers,
                        use_multipart=False,
                    )
                else:
                    part_size = max(PART_SIZE, -(-(size or 0) // _MOST_PARTS))
                    reply = self._client.put(
                        self._key(name),
                        counted(),
                        attributes=headers,
                        chunk_size=part_size,
                        max_concurrency=max(1, width * PART_SIZE // part_size),
                    )
        except Exception as error:
            # obstore rewords what the source raised as a fault of its own.
            raise failure or error from None
        return _file(name, written, reply["e_tag"])

    def load(self, name: str) -> bytes | None:
        return self._store.read(self._key(name))

    def create(self, name: str, content: bytes) -> bool:
        return self._store.create(self._key(name), content)

    def delete(self, names: Iterable[str]) -> None:
        with ThreadPoolExecutor(32) as pool:
            collections.deque(pool.map(self._store.delete, map(self._key, names)), maxlen=0)

    def sweep(self, absent: Iterable[str] = ()) -> None:
        """The parts of an unfinished upload are not objects. The bucket's own rules expire them."""

    def _key(self, name: str) -> str:
        return f"{self.url.path}/{name}".strip("/")

    @contextlib.contextmanager
    def _errors(self, verb: str, name: str) -> Iterator[None]:
        try:
            with storage_errors(verb, self.url / name):
                yield
        except FileNotFoundError as error:
            raise Unavailable(f"{error} Run the task again.") from None


def _described(name: str, entry: "ObjectMeta") -> File:
    file = _file(name, entry["size"], entry["e_tag"])
    return file._replace(written=entry["last_modified"].timestamp())


def _file(name: str, size: int, e_tag: str | None) -> File:
    tag = (e_tag or "").strip('"')  # Azure quotes it in a header, and not in a listing.
    return File(name, size, tag and f"{size}:{tag}", tag if _MD5.fullmatch(tag) else "")
