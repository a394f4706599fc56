"""Places where data lives, from any of the spellings that people paste."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal
from urllib.parse import quote, unquote, urlsplit

from .errors import BadArgument
from .limits import LONGEST_URL

Kind = Literal["file", "azure", "gs", "s3", "http", "pvc"]

_BUCKET_SCHEMES: dict[str, Kind] = {
    "abfs": "azure",
    "abfss": "azure",
    "az": "azure",
    "wasb": "azure",
    "wasbs": "azure",
    "gs": "gs",
    "gcs": "gs",
    "s3": "s3",
    "s3a": "s3",
    "pvc": "pvc",
}
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://(.*)", re.DOTALL)
_AZURE_HOST = re.compile(
    r"([a-z0-9]+)\.(?:privatelink\.)?(?:blob|dfs)\.core"
    r"\.(windows\.net|usgovcloudapi\.net|chinacloudapi\.cn)"
)
_BUCKET = re.compile(r"[$A-Za-z0-9][A-Za-z0-9._-]*")
_SIGNATURE = re.compile(r"\?((?:[^?]*&)?(?:sig|x-amz-signature|x-goog-signature)=.*)", re.I)
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


@dataclass(frozen=True, repr=False)
class Url:
    """A file or a tree. `str()` keeps the user's spelling, less the query."""

    kind: Kind
    path: str
    """A local path; a key, with no slash at either end; or for `http`, the path as it was given."""
    bucket: str = ""
    """The bucket, container or claim. For `http`, the host and port."""
    account: str | None = None
    """The Azure storage account, if the URL names one."""
    endpoint: str | None = None
    """That account's Blob service, such as `https://ACCOUNT.blob.core.windows.net`."""
    query: str = field(default="", compare=False)
    """What followed the `?`. It may be a signature, so it is never shown."""
    root: str = field(default="", compare=False)
    """Everything before the path, as it was spelled."""

    @property
    def is_bucket(self) -> bool:
        return self.kind in ("azure", "gs", "s3")

    @property
    def name(self) -> str:
        last = self.path.rstrip("/").rpartition("/")[2]
        return unquote(last) if self.kind == "http" else last

    @property
    def parent(self) -> "Url":
        if self.kind == "file":
            return replace(self, path=str(Path(self.path).parent))
        return replace(self, path=self.path.rstrip("/").rpartition("/")[0])

    def is_within(self, folder: "Url") -> bool:
        """Whether it is that folder, or lies below it."""
        is_same_volume = replace(self, path=folder.path) == folder
        return is_same_volume and Path(self.path).is_relative_to(folder.path)

    def __truediv__(self, name: str) -> "Url":
        """Go down by a name, or by several with slashes between them."""
        name = name.strip("/")
        if ".." in name.split("/"):
            raise ValueError(f"{name!r} would lead out of {self}.")
        if not name:
            return self
        if self.kind == "file":
            return replace(self, path=str(Path(self.path, name)))
        if self.kind == "http":
            return replace(self, path=f"{self.path.rstrip('/')}/{quote(name)}")
        return replace(self, path=f"{self.path}/{name}".lstrip("/"))

    def __str__(self) -> str:
        if self.kind == "file":
            return self.path
        if self.kind == "http":
            return self.root + self.path
        path = quote(self.path) if self.root.startswith("http") else self.path
        return f"{self.root}/{path}" if path else self.root

    def __repr__(self) -> str:
        return repr(str(self))

    def with_secret_query(self) -> str:
        """The whole URL, for a request. Never log it."""
        return f"{self}?{self.query}" if self.query else str(self)


def is_under(path: str, folder: str) -> bool:
    """Whether `path` is that folder, or lies below it."""
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def parse_url(argument: str, text: object, relative_to: Path | None = None) -> Url:
    """Read the value of the argument of this name.

    A relative path stays relative unless `relative_to` is given. In `s3://` and its like, `%`, `#`
    and `?` are part of the key, as they are for the vendors' tools. In `https://` and `file://`
    they mean what they mean in a browser.
    """
    if isinstance(text, os.PathLike):
        text = str(text)
    if not isinstance(text, str) or not text.strip():
        fix = "Write it like '/data' or 's3://bucket/data'."
        raise BadArgument(argument, text, "is not a path or a URL.", fix)
    if len(text) > LONGEST_URL:
        fix = "Name a place, and put the content there."
        raise BadArgument(argument, "…", f"has over {LONGEST_URL:,} characters.", fix)
    try:
        return _parse(text, relative_to)
    except ValueError as problem:
        raise BadArgument(argument, without_secrets(text), *problem.args) from None


def local_stand_in(url: Url, local_root: Path) -> Path:
    """The folder or file that plays this place on `conn_id="local"`. A path plays itself."""
    if url.kind == "file":
        return Path(url.path)
    if url.kind == "http":
        raise ValueError(f"{url} is read from the web, so it has no local stand-in.")
    return Path(local_root, "buckets", url.kind, url.bucket, url.path)


def played_locally(url: Url, local_root: Path) -> Url:
    """What a task on `conn_id="local"` uses for this place. The web plays itself."""
    return url if url.kind == "http" else Url("file", str(local_stand_in(url, local_root)))


def without_secrets(text: str) -> str:
    """Drop the query and the password of every URL in this text."""
    text = re.sub(r"(://[^/\s:@]*):[^/\s]*@", r"\1:***@", text)
    text = re.sub(r"(https?://[^\s?]*)\?[^\s\"')]*", r"\1", text, flags=re.I)
    return re.sub(r"\?\S*\b(?:sig|signature)=[^\s\"')]*", "", text, flags=re.I)


def _parse(text: str, relative_to: Path | None) -> Url:
    if _CONTROL.search(text):
        raise ValueError("holds a line break or another control character.", "Remove it.")
    if not (match := _SCHEME.fullmatch(text.lstrip())):
        scheme, colon, _ = text.partition(":")
        if colon and scheme.lower() in (*_BUCKET_SCHEMES, "http", "https", "file"):
            raise ValueError("is not a whole URL.", f"Start it with '{scheme}://'.")
        return _local(text, relative_to)
    scheme, rest = match[1].lower(), match[2]
    if scheme == "file":
        host, slash, path = rest.partition("/")
        if host not in ("", "localhost") or not slash:
            raise ValueError("needs three slashes and an absolute path, like 'file:///data'.")
        return _local(unquote(f"/{path}"), None)
    if scheme in ("http", "https"):
        return _web(scheme, rest)
    if scheme in _BUCKET_SCHEMES:
        return _bucket(scheme, rest)
    raise ValueError(
        f"has the unknown scheme {scheme!r}.",
        f"Use a path, or one of {', '.join(sorted([*_BUCKET_SCHEMES, 'file', 'http', 'https']))}.",
    )


def _local(text: str, relative_to: Path | None) -> Url:
    path = Path(os.path.expanduser(text))
    return Url("file", os.path.normpath(relative_to / path if relative_to else path))


def _web(scheme: str, rest: str) -> Url:
    try:
        parts = urlsplit(f"{scheme}://{rest}")
        host, _ = parts.hostname, parts.port
    except ValueError:
        host = None
    if not host:
        raise ValueError("has no valid host.", "Write it like 'https://example.org/data.tar'.")
    if "@" in parts.netloc:
        raise ValueError("holds a user name or a password.", "Put those in an Airflow connection.")
    root = f"{scheme}://{parts.netloc}"
    azure = _AZURE_HOST.fullmatch(host)
    if not azure and host != "storage.cloud.google.com":
        return Url("http", parts.path, parts.netloc, query=parts.query, root=root)
    bucket, _, key = unquote(parts.path).lstrip("/").partition("/")
    if not azure:
        return _checked(Url("gs", key, bucket, root=f"gs://{bucket}"))
    endpoint = f"https://{azure[1]}.blob.core.{azure[2]}"
    return _checked(Url("azure", key, bucket, azure[1], endpoint, parts.query, f"{root}/{bucket}"))


def _bucket(scheme: str, rest: str) -> Url:
    kind, query = _BUCKET_SCHEMES[scheme], ""
    if signature := _SIGNATURE.search(rest):
        if kind != "azure":
            raise ValueError("holds a signature, which works only in the https:// URL it came in.")
        rest, query = rest[: signature.start()], signature[1]
    authority, _, key = rest.partition("/")
    bucket, at, host = authority.partition("@")
    account = endpoint = None
    if at and kind == "azure" and (azure := _AZURE_HOST.fullmatch(host.lower())):
        account, endpoint = azure[1], f"https://{azure[1]}.blob.core.{azure[2]}"
    elif kind == "azure" and (at or "." in bucket):
        raise ValueError(
            "names no container.",
            f"Write it like '{scheme}://CONTAINER/path' or "
            f"'{scheme}://CONTAINER@ACCOUNT.blob.core.windows.net/path'.",
        )
    elif at:
        raise ValueError(
            "has an '@' before the bucket.",
            f"Write it like '{scheme}://BUCKET/path', and name the connection in its own argument.",
        )
    return _checked(Url(kind, key, bucket, account, endpoint, query, f"{scheme}://{authority}"))


def _checked(url: Url) -> Url:
    if not _BUCKET.fullmatch(url.bucket):
        noun = {"azure": "container", "pvc": "claim"}.get(url.kind, "bucket")
        raise ValueError(f"has no valid {noun} name.", "Use letters, digits and hyphens.")
    key = url.path.strip("/")
    if _CONTROL.search(key) or (key and {"", ".", ".."} & set(key.split("/"))):
        raise ValueError("has '//', '.', '..' or a control character in its path.", "Remove that.")
    return replace(url, path=key)
