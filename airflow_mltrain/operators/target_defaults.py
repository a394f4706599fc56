"""Gives each target what its backend's own operator would take from `default_args`."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from airflow_mltrain import backends
from airflow_mltrain.model.errors import BadArgument

from . import mistakes, targets
from .targets import Written

log = logging.getLogger(__name__)


def with_defaults(
    listed: Sequence[Written], raw: Any, defaults: Mapping[str, Any], render: Callable[[Any], Any]
) -> list[Written]:
    """`raw` is the list before it was parsed, where a target's own None keeps a default off."""
    filled = [dict(each) for each in listed]
    pairs = list(zip(filled, [raw] if isinstance(raw, Mapping) else raw, strict=True))
    for backend in dict.fromkeys(each["backend"] for each in listed):
        for key in sorted(targets.parsers_of(backend).keys() & defaults.keys()):
            lacking = [it for it, own in pairs if it["backend"] == backend and key not in own]
            if lacking and _suits(backend, key, value := render(defaults[key])):
                for each in lacking:
                    each[key] = value
    return filled


def warn_of_foreign_names(
    listed: Sequence[Written], given: Collection[str], defaults: Collection[str]
) -> None:
    names = {
        theirs: ours
        for target in listed
        for theirs, ours in targets.operator_of(target["backend"]).FOREIGN_NAMES.items()
        if theirs in defaults and ours not in target
    }
    mistakes.warn_of_foreign_names(names, given)


def takes_connection(target: Written, conn_type: str | None) -> bool:
    """Whether the task's `conn_id`, which is of this type, is the target's too."""
    about = backends.describe(target["backend"])
    kinds = about.connection_types
    if (key := about.chosen_by) and key in target:
        place = targets.parsers_of(target["backend"])[key](key, target[key])
        kinds = getattr(place, "connection_types", ())
    return "conn_id" not in target and conn_type in kinds


def _suits(backend: str, key: str, value: object) -> bool:
    """Operators of other clouds have a `region` or a `cluster` too."""
    try:
        targets.parse("targets", {"backend": backend, key: value})
    except BadArgument as error:
        log.warning(
            "default_args has a %s that the %r targets ignore. It %s Give them their own, or None.",
            *(key, backend, error.fault),
        )
        return False
    return True
