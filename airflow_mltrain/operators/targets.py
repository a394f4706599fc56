"""Reads `targets`. What a target takes is what its backend's own operator does."""

import json
import pkgutil
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from airflow_mltrain import backends
from airflow_mltrain.config.connections import LOCAL
from airflow_mltrain.model import gpus, units
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.limits import check_size
from airflow_mltrain.model.route import naming

from . import arguments, tidying
from .declared import Declared, Parser
from .training import TrainingOperator

Written = dict[str, Any]
"""A target's keys, with values that are tidy and not yet parsed."""

MERGED = ("env", "secrets", "inputs")
"""A target's entries are added to the task's, and None removes one."""
_REPLACED = (
    *("conn_id", "storage", "storage_conn_id", "image"),
    *("cpus", "memory", "gpus", "overrides"),
)
_MOST_TARGETS = 50
_EXAMPLE = "Write it like [Kubernetes(), Vertex(region='europe-west4')]."


def _price(name: str, value: object) -> float:
    """A cluster that is already paid for costs nothing."""
    is_free = str(value).strip() in ("0", "0.0", "0.00")
    return 0.0 if is_free else units.parse_money(name, value)


OF_EVERY_TARGET: Mapping[str, Parser] = {
    "gpu_type": gpus.parse_type,
    "spot": arguments.flag,
    "price_per_hour": _price,
    "try_for": units.parse_duration,
}


def operator_of(backend: str) -> type[TrainingOperator]:
    about = backends.describe(backend)
    if not (about.target or about.operators):
        raise BadArgument("backend", backend, "has no training operator, and so is no target.")
    name = about.target or f"{about.operators_module}:{about.operators[0]}"
    found: type[TrainingOperator] = pkgutil.resolve_name(name)
    return found


def parse(name: str, value: object) -> tuple[Written, ...]:
    if isinstance(value, str):
        check_size(name, value := _from_json(name, value))
    listed = [value] if isinstance(value, Mapping) else value
    if not isinstance(listed, list | tuple) or not listed:
        raise BadArgument(name, "…" if listed else value, "is not a list of targets.", _EXAMPLE)
    if len(listed) > _MOST_TARGETS:
        raise BadArgument(
            name, "…", f"has {len(listed)} targets.", f"Give at most {_MOST_TARGETS}."
        )
    return tuple(_one(f"{name}[{index}]", each) for index, each in enumerate(listed))


def check_written(name: str, value: object) -> None:
    """Check what can be of a list that still holds templates."""
    for index, each in enumerate(value if isinstance(value, list | tuple) else ()):
        if isinstance(each, Mapping) and tidying.is_literal(each.get("backend")):
            _one(f"{name}[{index}]", each)


def _from_json(name: str, text: str) -> object:
    try:
        return json.loads(text.lstrip("\ufeff"))
    except (ValueError, RecursionError) as error:
        # The text is not shown, since it may hold secrets.
        fix = (
            "End its template with `| tojson`, or give the DAG render_template_as_native_obj=True."
        )
        raise BadArgument(name, "…", f"is text that is not valid JSON ({error}).", fix) from None


def _one(name: str, value: object) -> Written:
    if not isinstance(value, Mapping):
        raise BadArgument(name, value, "is not a target.", _EXAMPLE)
    if (backend := str(value.get("backend")).strip().lower()) not in backends.installed():
        fix = f"Write one of {', '.join(map(repr, backends.installed()))}."
        raise BadArgument(f"{name}['backend']", value.get("backend"), "is no backend.", fix)
    with naming(name):
        rest = {key: each for key, each in value.items() if key != "backend" and each is not None}
        return {"backend": backend, **_checked(backend, rest)}


def parsers_of(backend: str) -> dict[str, Parser]:
    """By each key that such a target takes."""
    known = operator_of(backend).ARGUMENTS
    own = known.keys() - TrainingOperator.ARGUMENTS.keys()
    return {**{key: known[key] for key in (*own, *MERGED, *_REPLACED)}, **OF_EVERY_TARGET}


def _checked(backend: str, given: Written) -> Written:
    operator, parsers = operator_of(backend), parsers_of(backend)
    tidy = {}
    for key, value in given.items():
        if key not in parsers:
            raise _unknown_key(key, backend, parsers)
        if tidying.is_literal(value):
            value = tidying.as_rendered(key, value, operator._DECLARED.get(key, Declared()), value)
        if value is None:
            continue
        if tidying.is_literal(value):
            parsers[key](key, _without_removed(value) if key in MERGED else value)
        tidy[key] = value
    if "conn_id" in tidy and tidying.is_literal(tidy["conn_id"]):
        _check_connection(backend, tidy["conn_id"])
    return tidy


def _check_connection(backend: str, conn_id: str) -> None:
    if conn_id == LOCAL and backend != LOCAL:
        fix = "Write Local() for one target, or give the task conn_id='local' for all."
        raise BadArgument("conn_id", LOCAL, f"is no connection of {backend!r}.", fix)
    if backend == LOCAL and conn_id != LOCAL:
        raise BadArgument("conn_id", conn_id, "is of no use to Local().", "Leave it out.")


def _without_removed(value: object) -> object:
    if not isinstance(value, Mapping):
        return value
    return {key: each for key, each in value.items() if each is not None}


def merged(task: Mapping[str, Any], target: Written) -> dict[str, Any]:
    """Give the arguments that a user would have written for this target's operator."""
    values = {**task, **target}
    for name in MERGED:
        if name in target:
            values[name] = _without_removed({**(task.get(name) or {}), **target[name]})
    return values


def _unknown_key(key: object, backend: str, known: Mapping[str, Parser]) -> BadArgument:
    if key in TrainingOperator.ARGUMENTS or key in ("finish_within", "expected_runtime"):
        return BadArgument(str(key), "…", "is the same for all targets.", "Give it to the task.")
    close = get_close_matches(str(key)[:100], known, 1)
    fix = f"Did you mean {close[0]!r}?" if close else f"It takes {', '.join(sorted(known))}."
    return BadArgument(str(key), "…", f"is no key of a {backend!r} target.", fix)
