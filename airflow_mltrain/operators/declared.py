"""What a constructor's signature says of an argument."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, get_args, get_origin

Parser = Callable[[str, Any], Any]
"""Takes an argument's name and value. It gives the value to use, or raises `BadArgument`."""


class Parse(NamedTuple):
    parser: Parser
    verbatim: bool = False
    """Whether space around it may be meant."""
    sparse: bool = False
    """Whether an entry that is rendered as None is left out. Not where that would lift a limit."""
    holds_dicts: bool = False
    """Whether it is a list of dicts, and so may be the JSON text of one."""


class Declared(NamedTuple):
    verbatim: bool = False
    sparse: bool = False
    takes_dict: bool = False
    default: Any = None
    holds_dicts: bool = False


def declared_by(constructor: object) -> dict[str, tuple[Parser, Declared]]:
    """Give the parameters whose type names a parser."""
    defaults = getattr(constructor, "__kwdefaults__", None) or {}
    return {
        name: (
            mark.parser,
            Declared(
                mark.verbatim, mark.sparse, _takes_dict(hint), defaults.get(name), mark.holds_dicts
            ),
        )
        for name, hint in getattr(constructor, "__annotations__", {}).items()
        for mark in getattr(hint, "__metadata__", ())
        if isinstance(mark, Parse)
    }


def _takes_dict(hint: Any) -> bool:
    return any(get_origin(each) is Mapping for each in get_args(hint.__origin__))
