"""Undoes what templates, forms and other libraries do to a value, before any parser sees it."""

import json
import logging
import operator
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.limits import DEEPEST, check_size, too_deep

from .declared import Declared

log = logging.getLogger(__name__)

_TEMPLATE = re.compile(r"\{[{%]")
# A shell's `[ "a" ]` and `{ a; }` have a space there.
_PRINTED_LIST = re.compile(r"\[(?:['\"{].*|\d+, .*|)\]|\((?:'[^']*'|\"[^\"]*\"),.*\)", re.S)
_PRINTED_DICT = re.compile(r"\{\s*(?:['\"].*)?\}", re.S)
_NATIVE = "give the DAG render_template_as_native_obj=True"
_NEVER_EMPTY = {
    "conn_id": "Name a connection, or 'local'. With none, the task would go to the default cloud.",
    "max_cost": "Give an amount. With none, the task would have no ceiling.",
    "targets": "Give a list, like [Kubernetes(), Vertex()].",
    "command": "Write it like ['python', 'train.py'].",
}


def is_template(value: object) -> bool:
    return isinstance(value, str) and bool(_TEMPLATE.search(value))


def is_literal(value: object) -> bool:
    if isinstance(value, str):
        return not is_template(value)
    if isinstance(value, Mapping):
        return all(map(is_literal, value.values()))
    if isinstance(value, list | tuple | set):
        return all(map(is_literal, value))
    return isinstance(value, Path) or not (callable(value) or hasattr(value, "resolve"))


def is_nothing(value: object) -> bool:
    """Whether it is what a template makes of a form's empty field."""
    return value is None or (isinstance(value, str) and value.strip() in ("", "None"))


def as_written(name: str, value: object, declared: Declared) -> Any:
    """Tidy a value as the DAG file gives it, which may still hold templates."""
    check_size(name, value)
    if isinstance(value, str):
        return value if is_template(value) else _from_text(name, value, declared)
    return _plain(name, value, 0)


def as_rendered(name: str, value: object, declared: Declared, written: object) -> Any:
    """Tidy the value that `written`, a template or another task's output, has turned into."""
    check_size(name, value)
    if is_nothing(value):
        return _not_given(name, value, declared)
    if isinstance(value, str):
        return _from_text(name, value, declared)
    plain = _plain(name, value, 0)
    return _without_nulls(name, plain, written) if declared.sparse else plain


def _not_given(name: str, value: object, declared: Declared) -> Any:
    if name not in _NEVER_EMPTY:
        log.info("%s= is rendered as %r, so it counts as not given.", name, value)
        return declared.default
    if value is not None:
        raise BadArgument(name, value, "is empty once it is rendered.", _NEVER_EMPTY[name])
    log.warning("%s= is rendered as None, so it counts as not given. %s", name, _NEVER_EMPTY[name])
    return None


def _without_nulls(name: str, value: Any, written: Any) -> Any:
    def is_null(at: Any) -> bool:
        if found := is_template(written[at]) and value[at] == "None":
            log.info("%s[%r] is rendered as 'None', so it is left out.", name, at)
        return found

    if type(value) is dict and type(written) is dict:
        return {key: each for key, each in value.items() if key not in written or not is_null(key)}
    if type(value) in (list, tuple) and type(written) is type(value) and len(value) == len(written):
        return type(value)(each for at, each in enumerate(value) if not is_null(at))
    return value


def _from_text(name: str, text: str, declared: Declared) -> Any:
    stripped = text.strip()
    if declared.takes_dict and _PRINTED_DICT.fullmatch(stripped):
        return _from_json(name, stripped)
    # In text, Airflow's rendered fields would not star a value under a name like `API_TOKEN`.
    if declared.holds_dicts and stripped.lstrip("\ufeff").startswith("["):
        return _from_json(name, stripped.lstrip("\ufeff"))
    return text if declared.verbatim else stripped


def refuse_printed_list(name: str, value: object) -> None:
    if isinstance(value, str) and _PRINTED_LIST.fullmatch(value.strip()):
        fix = f"Write one template for each item, or {_NATIVE}."
        raise BadArgument(name, value, "is a list that a template printed as text.", fix)


def _from_json(name: str, text: str) -> Any:
    try:
        value = json.loads(text)
    except RecursionError:
        raise too_deep(name) from None
    except ValueError as error:
        # The text is not shown, since it may hold secrets.
        fix = f"End its template with `| tojson`, or {_NATIVE}."
        raise BadArgument(name, "…", f"is text that is not valid JSON ({error}).", fix) from None
    check_size(name, value)
    return value


def _plain(name: str, value: Any, depth: int) -> Any:
    """Give the `kubernetes` client's objects as dicts, with the API's own names for their keys."""
    if depth > DEEPEST:
        raise too_deep(name)
    if fields := getattr(type(value), "attribute_map", None):
        found = {key: getattr(value, attribute) for attribute, key in fields.items()}
        value = {key: each for key, each in found.items() if each is not None}
    if type(value) not in (dict, list, tuple):
        return value
    items = list(value.values() if type(value) is dict else value)
    plain = [_plain(name, each, depth + 1) for each in items]
    if all(map(operator.is_, plain, items)):
        return value  # Not a copy, since the DAG file may go on filling it.
    return dict(zip(value, plain, strict=True)) if type(value) is dict else type(value)(plain)
