"""A training's hyperparameters: what they may be, and the flags that they become."""

import json
import math
import numbers
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from .errors import BadArgument
from .units import passable, show_size

Scalar = bool | int | float | str
Values = Mapping[str, Scalar | list[Scalar] | None]

VARIABLE = "MLTRAIN_HYPERPARAMETERS"
DEFAULT_FORMAT = "--{name}={value}"

# They travel twice, as flags and as JSON, in a plan that must fit in one variable.
_LONGEST_JSON = 32 * 2**10
_OPTION_FORMAT = re.compile(r"(?P<option>-[^\s=]*\{name\})[= ]\{value\}")


def parse(name: str, value: object) -> Values:
    if not isinstance(value, Mapping):
        raise BadArgument(name, value, "is not a dict.", "Write it like {'learning_rate': 0.01}.")
    values = {_key(name, key): _value(f"{name}[{key!r}]", each) for key, each in value.items()}
    return _if_it_fits(name, values)


def parse_arguments(name: str, value: object) -> Values:
    """Those of a function. They become no flags, and so may be any JSON."""
    if not isinstance(value, Mapping):
        raise BadArgument(name, "…", "is not a dict.", "Write it like {'learning_rate': 0.01}.")
    return _if_it_fits(name, {key: _json(key, each) for key, each in value.items()})


def _json(name: str, value: object) -> Any:
    if value is None or isinstance(value, str | numbers.Real):
        return value if value is None else _scalar(name, value)
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str) or key.startswith("__"):
                fix = "Use text for keys, with no '__' in front."
                raise BadArgument(name, "…", f"is not JSON: it has the key {key!r}.", fix)
        return {key: _json(f"{name}[{key!r}]", each) for key, each in value.items()}
    # The outputs of a mapped task are a sequence that is no list.
    if isinstance(value, Sequence) and not isinstance(value, bytes):
        return [_json(f"{name}[{index}]", each) for index, each in enumerate(value)]
    fix = "Pass numbers, strings, lists and dicts. For files, annotate the parameter with Path."
    raise BadArgument(name, "…", f"is not JSON: it is of type {type(value).__name__}.", fix)


def _if_it_fits(name: str, values: Values) -> Values:
    if (size := len(to_json(values))) > _LONGEST_JSON:
        fault = f"takes {show_size(size)} as JSON, and may take {show_size(_LONGEST_JSON)}."
        fix = "Put large values in a file, in code= or inputs=, and pass its path."
        raise BadArgument(name, "…", fault, fix)
    return values


def parse_format(name: str, value: object) -> str:
    text = " ".join(value.split()) if isinstance(value, str) else ""
    fields = sorted(re.findall(r"\{\w*\}|[{}]", text))
    if fields != ["{name}", "{value}"] or not text.isprintable():
        fault = "needs {name} and {value}, once each, and no other braces."
        fix = "Write it like '--{name} {value}', or '{name}={value}' for Hydra."
        raise BadArgument(name, value, fault, fix)
    return text


def to_json(values: Values) -> str:
    return json.dumps(dict(values), separators=(",", ":"))


def to_flags(values: Values, flag_format: str) -> list[str]:
    """Give the items that follow the command. Only the format is split, never a value."""
    # `--name` alone is a switch. Hydra's `name` alone, or `--set name`, would mean nothing.
    as_option = _OPTION_FORMAT.fullmatch(flag_format)
    flags: list[str] = []
    for name, value in values.items():
        if as_option and (value is True or isinstance(value, list)):
            flags.append(as_option["option"].format(name=name))
            flags += map(str, value if isinstance(value, list) else ())
        elif value is not None:
            text = _bracketed(value) if isinstance(value, list) else str(value)
            flags += (item.format(name=name, value=text) for item in flag_format.split())
    return flags


def _bracketed(values: list[Scalar]) -> str:
    items = (
        json.dumps(each, ensure_ascii=False) if isinstance(each, str) else str(each)
        for each in values
    )
    return f"[{','.join(items)}]"


def _key(name: str, key: object) -> str:
    if isinstance(key, str) and key.startswith("-"):
        fix = f"Write {key.lstrip('-')!r}."
        raise BadArgument(name, key, "starts with a dash, which flag_format= adds.", fix)
    # XCom takes a dict with a key like `__class__` for an encoded object.
    if not (isinstance(key, str) and key.isprintable() and re.fullmatch(r"(?!__)[^ =$]+", key)):
        fix = "Write text with no space, '=' or '$', and no '__' in front."
        raise BadArgument(name, key, "cannot name a flag.", fix)
    return key


def _value(name: str, value: object) -> Scalar | list[Scalar] | None:
    if isinstance(value, list | tuple):
        return [_scalar(f"{name}[{index}]", each) for index, each in enumerate(value)]
    return None if value is None else _scalar(name, value)


def _scalar(name: str, value: object) -> Scalar:
    if isinstance(value, bool):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        if not math.isfinite(value):
            fix = f"Write it as text, like '{value}'."
            raise BadArgument(name, value, "is not finite, so JSON cannot hold it.", fix)
        return float(value)
    if not isinstance(value, str | os.PathLike):
        fix = (
            "Give text, a number, True, False or a flat list of those. For nested settings, write "
            "dotted names like 'optim.lr', or JSON text."
        )
        raise BadArgument(name, value, "cannot be written as a flag.", fix)
    return passable(name, str(value))
