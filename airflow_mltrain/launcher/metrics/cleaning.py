"""Leaves in a row only what strict JSON and a database take, and no secret."""

from __future__ import annotations

import json
import math
import re
from functools import lru_cache

from ..log.redaction import MASK, Redactor
from .board import Row

_DEEPEST = 8
_NUMBER = re.compile(r"\s*-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?([eE][-+][0-9]{1,2})?\s*", re.ASCII)
"""With no sign after the `e`, it is more likely the hash of a commit."""
_SMALLEST_SECRET = 1000
"""A secret like `1` must not hide an accuracy of 1.0."""


class Cleaner:
    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._name = lru_cache(256)(lambda name: redactor.hide_in_names(name).replace("\0", ""))

    def clean(self, row: Row) -> Row:
        return {self._name(name): _as_number(self._value(at, _DEEPEST)) for name, at in row.items()}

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


def _as_number(value: object) -> object:
    """Scripts write `f"{loss:.2f}"`."""
    return json.loads(value) if isinstance(value, str) and _NUMBER.fullmatch(value) else value
