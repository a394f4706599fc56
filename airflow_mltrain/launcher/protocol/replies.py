"""Whether a server's reply is the file itself. Every reader goes by these rules."""

from __future__ import annotations

import posixpath
import re

GZIP_START = b"\x1f\x8b"

_ARCHIVED = re.compile(r"InvalidObjectState|BlobArchived|Object in GLACIER|in archive tier")
_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<(!doctype\s+html|html|head)\b", re.I)
_MAY_BE_A_PAGE = re.compile(r"|\.(x?html?|php|aspx?|jsp|cgi|\d+)", re.I)

RESTORE_IT = "Restore it to a tier that can be read, or leave it out with `exclude`."


def is_archived(error: str) -> bool:
    """Go by the words of S3, Blob Storage or rclone."""
    return bool(_ARCHIVED.search(error))


def is_wrapped(name: str, content_encoding: str | None) -> bool:
    """Whether a reader must unpack it. Servers also give that header to what is a gzip file."""
    is_gzip = (content_encoding or "").strip().lower() in ("gzip", "x-gzip")
    return is_gzip and not name.lower().endswith((".gz", ".tgz", ".gzip"))


def is_page(start: bytes) -> bool:
    return bool(_PAGE.match(start))


def objection(name: str, start: bytes) -> str | None:
    """Say why a reply that starts with these bytes cannot be the file of this name."""
    if not start:
        return "is an empty file. There is nothing to train on."
    if is_page(start) and not _MAY_BE_A_PAGE.fullmatch(posixpath.splitext(name)[1]):
        return "gives a web page, and not the file. It may be a sign-in page, or a preview."
    return None
