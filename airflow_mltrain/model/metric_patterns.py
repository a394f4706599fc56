"""Reads `metric_patterns`, the regular expressions that find metrics in what a script prints."""

import re
from collections.abc import Mapping

from .errors import BadArgument

_EXAMPLE = r"Write it like {'loss': r'loss: (\S+)'}."
_MOST = 100
_NAME = re.compile(r"(?!__)[^\x00-\x1f]{1,200}")


def parse(name: str, value: object) -> dict[str, str]:
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise BadArgument(name, value, "is not a dict from a name to a pattern.", _EXAMPLE)
    if len(value) > _MOST:
        fix = "Have the script write to MLTRAIN_METRICS_FILE."
        raise BadArgument(name, list(value), f"has more than {_MOST} patterns.", fix)
    for key in value:
        if not _NAME.fullmatch(key):
            fix = "Use 1 to 200 characters that do not begin with '__'."
            raise BadArgument(name, key, "cannot name a metric.", fix)
    return {key: _pattern(f"{name}[{key!r}]", each) for key, each in value.items()}


def _pattern(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise BadArgument(name, value, "is not text.", _EXAMPLE)
    if "\b" in value:
        raise BadArgument(name, value, "has a backspace.", r"For \b, use a raw string: r'...'.")
    try:
        groups = re.compile(value).groups
    except (re.error, OverflowError, RecursionError) as error:
        raise BadArgument(name, value, f"does not compile: {error}.", _EXAMPLE) from None
    if groups != 1:
        fix = "Write the others as (?:...)." if groups else _EXAMPLE
        raise BadArgument(name, value, f"has {groups} groups, and needs one.", fix)
    return value
