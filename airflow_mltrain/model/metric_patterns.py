"""Reads `metric_patterns`, the regular expressions that find metrics in what a script prints."""

import re
from collections.abc import Mapping

from .errors import BadArgument

_EXAMPLE = r"Write it like {'loss': r'loss: (\S+)'}."


def parse(name: str, value: object) -> dict[str, str]:
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise BadArgument(name, value, "is not a dict from a name to a pattern.", _EXAMPLE)
    return {key: _pattern(f"{name}[{key!r}]", each) for key, each in value.items()}


def _pattern(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise BadArgument(name, value, "is not text.", _EXAMPLE)
    try:
        groups = re.compile(value).groups
    except re.error as error:
        raise BadArgument(name, value, f"does not compile: {error}.", _EXAMPLE) from None
    if groups != 1:
        raise BadArgument(name, value, f"has {groups} groups, and needs one.", _EXAMPLE)
    return value
