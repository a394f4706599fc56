"""Leaves in a row only what strict JSON and a database take, and no secret."""

from __future__ import annotations

import json
import math
import re
import sys
from functools import lru_cache

from ..log.redaction import MASK, Redactor
from ..protocol.curves import COUNTERS, is_number
from .board import MOST_NAMES, Row

_DEEPEST = 8
_NUMBER = re.compile(r"\s*-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?([eE][-+][0-9]{1,2})?\s*", re.ASCII)
"""With no sign after the `e`, it is more likely the hash of a commit."""
_SMALLEST_SECRET = 1000
"""A secret like `1` must not hide an accuracy of 1.0."""


class Cleaner:
    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._numeric = set(COUNTERS)
        self._name = lru_cache(256)(lambda name: redactor.hide_in_names(name).replace("\0", ""))

    def clean(self, row: Row) -> Row:
        named = {self._name(name): self._value(at, _DEEPEST) for name, at in row.items()}
        return {name: self._as_number(name, value) for name, value in named.items()}

    def whole(self, value: object) -> object:
        """For a function's return, whose depth has been checked."""
        return self._value(value, sys.maxsize)

    def _as_number(self, name: str, value: object) -> object:
        """Scripts write `f"{loss:.2f}"`. Digits alone may be an id."""
        found = _NUMBER.fullmatch(value) if isinstance(value, str) else None
        if found and (found[2] or found[3] or name in self._numeric):
            value = json.loads(found[0])
        if name not in self._numeric and is_number(value) and len(self._numeric) < MOST_NAMES:
            self._numeric.add(name)
        return value

    def _value(self, value: object, depth: int) -> object:
        if depth <= 0 or (isinstance(value, float) and not math.isfinite(value)):
            return None
        if isinstance(value, str):
            return self._redactor.hide_text(value).replace("\0", "")
        if isinstance(value, list):
            return [self._value(each, depth - 1) for each in value]
        if isinstance(value, dict):
            return {self._name(name): self._value(at, depth - 1) for name, at in value.items()}
        text = str(value)
        is_whole = isinstance(value, float) and value >= _SMALLEST_SECRET and text.endswith(".0")
        is_secret = self._redactor.is_secret
        return MASK.decode() if is_secret(text) or (is_whole and is_secret(text[:-2])) else value
