"""Hides exact secret values, in whole texts and in a stream that may be cut anywhere."""

from __future__ import annotations

import json
import os
import re
from typing import Iterable, Iterator

MASK = b"***"
SHORTEST_PART = 8
"""A piece of a secret that is shorter, such as the `{` of a key file, is ordinary text."""
_WORD = re.compile(rb"[A-Za-z]{1,12}|.{1,5}", re.S)
"""A secret like this may be part of any name, where starring it would only give it away."""
_CONFIDENTIAL_KEY = re.compile(r"(?i)pass|pwd|secret|token|key|credential|pin")
_PASSWORD_IN_URL = re.compile(r"://[^/@\s:]*:([^/@\s]+)@")
_DEEPEST = 16


class Redactor:
    def __init__(self) -> None:
        self._secrets: list[bytes] = []
        self._held = b""

    def add(self, value: str) -> None:
        """Also hide the parts that a program may take out of it, and each as it would be quoted."""
        if not value.strip():
            return
        forms = set()
        for part in (value, *_fields(value)):
            forms.update([part, part.strip(), json.dumps(part)[1:-1], repr(part)[1:-1]])
            lines = (line.strip() for line in part.splitlines())
            forms.update(line for line in lines if len(line) >= SHORTEST_PART)
        known = {*self._secrets, *map(_encoded, filter(str.strip, forms))}
        self._secrets = sorted(known, key=lambda secret: (-len(secret), secret))

    def is_secret(self, text: str) -> bool:
        return text.encode() in self._secrets

    def hide(self, data: bytes) -> bytes:
        return _starred(data, self._secrets)

    def hide_text(self, text: str) -> str:
        return self.hide(_encoded(text)).decode(errors="replace")

    def hide_in_names(self, text: str) -> str:
        """For the names of metrics and of places, which a secret like `train` must not change."""
        secrets = (secret for secret in self._secrets if not _WORD.fullmatch(secret))
        return _starred(_encoded(text), secrets).decode(errors="replace")

    def feed(self, data: bytes) -> bytes:
        """Return what can be shown, and hold back an end that may be the start of a secret."""
        data = self._held + data
        cut = min((_unfinished(data, secret) for secret in self._secrets), default=len(data))
        if cut < len(data):
            for secret in self._secrets:
                across = data.find(secret, max(0, cut - len(secret) + 1), cut + len(secret) - 1)
                cut = cut if across < 0 else min(cut, across)
        self._held = data[cut:]
        return self.hide(data[:cut])

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return self.hide(held)


def _fields(secret: str) -> Iterator[str]:
    """The values in a secret that is JSON, and the password in one that is a URL."""
    try:
        parsed = json.loads(secret)
    except (ValueError, RecursionError):
        parsed = None
    values = list(_values(parsed, "", _DEEPEST))
    yield from values
    for text in (secret, *values):
        yield from _PASSWORD_IN_URL.findall(text)


def _values(parsed: object, key: str, depth: int) -> Iterator[str]:
    if isinstance(parsed, (dict, list)) and depth:
        pairs = parsed.items() if isinstance(parsed, dict) else ((key, each) for each in parsed)
        for name, each in pairs:
            yield from _values(each, name, depth - 1)
    elif type(parsed) in (str, int):
        is_telling = len(str(parsed)) >= SHORTEST_PART
        if is_telling or _CONFIDENTIAL_KEY.search(key):
            yield str(parsed)


def _encoded(text: str) -> bytes:
    try:
        return os.fsencode(text)
    except UnicodeError:
        return text.encode(errors="replace")


def _starred(data: bytes, secrets: Iterable[bytes]) -> bytes:
    for secret in secrets:
        data = data.replace(secret, MASK)
    return data


def _unfinished(data: bytes, secret: bytes) -> int:
    """Where the longest end of `data` starts that more bytes could turn into `secret`."""
    start = data.find(secret[:1], max(0, len(data) - len(secret) + 1))
    while start >= 0 and not secret.startswith(data[start:]):
        start = data.find(secret[:1], start + 1)
    return len(data) if start < 0 else start
