"""Parsers for the operators' arguments. Each takes a name and a value, and reads no file."""

import json
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from airflow_mltrain.model import requirement_names
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.naming import LABEL_PREFIX
from airflow_mltrain.model.secrets import SecretRef, parse_reference
from airflow_mltrain.model.spec import Compute, Lease
from airflow_mltrain.model.units import matching, parse_flag, passable, unwrapped
from airflow_mltrain.model.urls import Url, parse_url

from .tidying import refuse_printed_list

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")

flag = parse_flag
pool_name = matching(
    r"[A-Za-z0-9_-]{1,64}",
    "is not a pool's name, which is up to 64 letters, digits, '-' and '_'.",
    "To pass a handle, write `pool.output` and not a template.",
)


def anything(name: str, value: Any) -> Any:
    """For an argument whose shape only a backend knows."""
    return value


def each(read: Callable[[str, Any], Any]) -> Callable[[str, object], tuple[Any, ...]]:
    """Read a list of things, or one thing alone."""

    def read_all(name: str, value: object) -> tuple[Any, ...]:
        if not isinstance(value, list | tuple):
            refuse_printed_list(name, value)
            return (read(name, value),)
        return tuple(read(f"{name}[{index}]", item) for index, item in enumerate(value))

    return read_all


def text(name: str, value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise BadArgument(name, value, "is empty, or is not text.", "Write a string.")
    return passable(name, value)


def conn_id(name: str, value: object) -> str:
    return text(name, value).strip()


def word(name: str, value: object) -> str:
    """One argument of a command, or a variable's value. Numbers and paths become text."""
    if isinstance(value, Mapping):
        return _as_json(name, value)
    if not isinstance(value, str | int | float | os.PathLike):
        raise BadArgument(name, value, "is not text or a number.", "Write a string.")
    return passable(name, str(value))


def words(name: str, value: object) -> tuple[str, ...]:
    refuse_printed_list(name, value)
    if not isinstance(value, list | tuple):
        raise BadArgument(name, value, "is not a list.", "Write it like ['--epochs', '3'].")
    return tuple(word(f"{name}[{index}]", item) for index, item in enumerate(value))


def one_or_more(name: str, value: object) -> tuple[str, ...]:
    refuse_printed_list(name, value)
    return (value,) if isinstance(value, str) else words(name, value)


def command(name: str, value: object) -> tuple[str, ...]:
    parts = one_or_more(name, value)
    if not parts or not parts[0].strip():
        raise BadArgument(name, value, "is empty.", "Write it like ['python', 'train.py'].")
    return ("sh", "-c", passable(name, value)) if isinstance(value, str) else parts


def shell_commands(name: str, value: object) -> tuple[str, ...]:
    return tuple(text(name, item) for item in one_or_more(name, value))


def requirements(name: str, value: object) -> tuple[str, ...] | Path:
    if isinstance(value, str | os.PathLike):
        return requirement_names.check_file(name, _file(name, value))
    lines = words(name, value)
    if any("\n" in line or not line.strip() for line in lines):
        raise BadArgument(name, value, "needs one requirement in each item, like ['numpy>=2'].")
    for line in lines:
        requirement_names.check_item(name, line)
    return lines


def mapping(name: str, value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise BadArgument(name, value, "is not a dict with text for keys, like {'name': 'value'}.")
    return dict(value)


def text_mapping(name: str, value: object) -> dict[str, str]:
    return {key: word(f"{name}[{key!r}]", item) for key, item in mapping(name, value).items()}


def env(name: str, value: object) -> dict[str, str]:
    given = mapping(name, value)
    lists = {key: item for key, item in given.items() if isinstance(item, list | tuple)}
    given |= {key: _as_json(f"{name}[{key!r}]", item) for key, item in lists.items()}
    variables = text_mapping(name, given)
    _check_variable_names(name, variables)
    return variables


def secrets(name: str, value: object) -> dict[str, SecretRef]:
    if not isinstance(value, Mapping):
        raise BadArgument(name, "…", "is not a dict.", "Write it like {'TOKEN': 'variable:token'}.")
    _check_variable_names(name, value)
    return {key: parse_reference(f"{name}[{key!r}]", item) for key, item in value.items()}


def labels(name: str, value: object) -> dict[str, str]:
    given = {key: item.strip() for key, item in text_mapping(name, value).items()}
    for key in given:
        if not key or key.lower().startswith(LABEL_PREFIX):
            raise BadArgument(name, key, f"is empty or starts with {LABEL_PREFIX!r}.", "Rename it.")
    return given


def url(name: str, value: object) -> Url:
    if isinstance(value, str):
        refuse_printed_list(name, value := unwrapped(value))
        if value.partition("/")[0] == "None":
            fix = "Give that a value. For a folder of this name, write './None'."
            raise BadArgument(name, value, "starts with what a template makes of a null.", fix)
    return parse_url(name, value)


def writable_url(name: str, value: object) -> Url:
    if (found := url(name, value)).kind == "http":
        raise BadArgument(name, str(found), "can only be read.", "Name a folder or a bucket.")
    return found


def node_folder(name: str, value: object) -> str:
    """A folder on the node. It stays text, so that nothing anchors it to the DAG file's folder."""
    from airflow_mltrain.launcher.names import is_weights

    given = unwrapped(text(name, str(value) if isinstance(value, os.PathLike) else value))
    folder = re.sub("^//", "/", posixpath.normpath(given))
    if "://" in given:
        why = "is a URL, not a folder on the node.", f"Pass it as {name.removesuffix('dir')}uri=."
    elif "$" in given or given.startswith("~"):
        fix = f"A script that writes to $MLTRAIN_{name.upper()} needs no {name}=."
        why = "would not be expanded.", f"Write the folder's path, like 'out'. {fix}"
    elif "*" in given:
        why = "is a pattern.", "Name one folder, like 'out'."
    elif is_weights(folder):
        why = "names a file.", "Name its folder, or '.' for the working directory."
    elif folder == "/":
        why = "is the node's whole disk.", "Name the folder that the script writes to, like 'out'."
    elif folder.split("/")[0] == "..":
        why = "leaves the working directory.", "Write a path inside it, or an absolute one."
    else:
        return folder
    raise BadArgument(name, value, *why)


def checkpoint_marker(name: str, value: object) -> str:
    given = unwrapped(text(name, value))
    if given.startswith(("/", "~")) or "://" in given or "$" in given or ".." in given.split("/"):
        why = "is not a pattern that starts inside the checkpoint folder.", "Try 'step-*/done'."
    elif posixpath.basename(given) in ("", "."):
        why = "names a folder.", "Name the file that the script writes last, like 'step-*/done'."
    elif "{" in given:
        why = "is not a format.", "Write '*' for what varies, like 'step-*/done'."
    elif "**" in given:
        why = "holds '**'.", "Write '*' for each folder, or only the file's name for any depth."
    else:
        return posixpath.normpath(given)
    raise BadArgument(name, value, *why)


def resume_mode(name: str, value: object) -> str:
    if (mode := str(value).strip().lower()) not in ("auto", "always", "never"):
        raise BadArgument(name, value, "is not 'auto', 'always' or 'never'.")
    return mode


def patterns(name: str, value: object) -> list[str]:
    from airflow_mltrain.storage.patterns import parse_patterns

    refuse_printed_list(name, value)
    return parse_patterns(name, value)


def dict_or_file(name: str, value: object) -> dict[str, Any] | Path:
    return _file(name, value) if isinstance(value, str | os.PathLike) else mapping(name, value)


def compute(name: str, value: object) -> Compute:
    return pool_name(name, value) if isinstance(value, str) else Lease.from_json(name, value)


def _file(name: str, value: object) -> Path:
    refuse_printed_list(name, value)
    return Path(unwrapped(text(name, str(value))))


def _as_json(name: str, value: object) -> str:
    try:
        return json.dumps(value)
    except (TypeError, ValueError):
        raise BadArgument(name, "…", "holds more than JSON can.", "Use plain values.") from None


def _check_variable_names(name: str, variables: Iterable[object]) -> None:
    for variable in variables:
        if not isinstance(variable, str) or not _VARIABLE.fullmatch(variable):
            fix = "Use letters, digits and '_', and no digit first."
            raise BadArgument(name, variable, "is not a variable's name.", fix)
        if variable.startswith("MLTRAIN_") and variable != "MLTRAIN_CHECKPOINT_QUIET":
            raise BadArgument(name, variable, "starts with MLTRAIN_, which is ours.", "Rename it.")
