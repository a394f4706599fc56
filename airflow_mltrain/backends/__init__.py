"""Finds the installed backends by their descriptions, and loads an SDK only when it is used."""

import logging
import pkgutil
import threading
from collections.abc import Collection, Mapping
from functools import cache
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from airflow_mltrain.config.connections import LOCAL, get_connection
from airflow_mltrain.model.errors import BadArgument, Refused, needs

from .description import Description

if TYPE_CHECKING:
    from .base import JobBackend, PoolBackend

log = logging.getLogger(__name__)

_opened: dict[tuple[str, str], Any] = {}
_opening: dict[tuple[str, str], threading.RLock] = {}
# SDKs share packages, and two threads that import them at once can each see half of one.
_importing = threading.RLock()


@cache
def installed() -> dict[str, Description]:
    """By name. Ours come first, and no other package can break or replace them."""
    found: dict[str, Description] = {}
    points = entry_points(group=__name__)
    for point in sorted(points, key=lambda it: (not it.value.startswith(f"{__name__}."), it.name)):
        try:
            if not isinstance(description := point.load(), Description):
                raise TypeError("it is not a Description")
            if found.setdefault(point.name, description) is not description:
                raise ValueError("another backend has that name")
        except Exception as error:
            log.warning("The backend %r in %s is left out: %s", point.name, point.value, error)
    return found


def describe(name: str) -> Description:
    if name not in installed():
        fix = f"Install its package, which registers it in the entry point group {__name__!r}."
        raise Refused(f"There is no backend named {name!r}.", fix)
    return installed()[name]


def name_for(conn_id: str, cloud: str) -> str:
    return LOCAL if conn_id == LOCAL else cloud


def name_by_connection(conn_id: str, options: Collection[str] = ()) -> str:
    """`options` are the names of those that the command line or `reap` was given."""
    if conn_id == LOCAL:
        return LOCAL
    by_type: dict[str | None, str] = {}
    for name, description in installed().items():
        if description.chosen_by in options:
            return name
        by_type |= {kind: by_type.get(kind, name) for kind in description.connection_types}
    if (conn_type := get_connection(conn_id).conn_type) not in by_type:
        fix = f"Name one of type {', '.join(map(repr, by_type))}, or {LOCAL!r}."
        for each in installed().values():
            fix += f" For {each.title}, add --{each.chosen_by}." if each.chosen_by else ""
        raise BadArgument("conn_id", conn_id, f"is a connection of type {conn_type!r}.", fix)
    return by_type[conn_type]


def options_for(name: str, scope: Mapping[str, str]) -> dict[str, str]:
    """Give those that lead the command line to this scope."""
    options = installed()[name].options if name in installed() else ()
    return {option: scope[option] for option in options if scope.get(option)}


def clouds_with_pools() -> list[str]:
    return [name for name, each in installed().items() if each.has_pools and name != LOCAL]


def name_for_pools(conn_id: str) -> str:
    """A pool's handle names no backend. The connection is read only where there is a choice."""
    usual, *others = clouds_with_pools()
    if others and conn_id != LOCAL:
        kind = get_connection(conn_id).conn_type
        return next((name for name in others if kind in describe(name).connection_types), usual)
    return name_for(conn_id, usual)


def wait(kind: str) -> str:
    """Name the class of a stored wait that is a backend's own."""
    for description in installed().values():
        if kind in description.waits:
            return description.waits[kind]
    fix = "Install the same packages on every Airflow worker and triggerer."
    raise Refused(f"No installed backend knows the wait {kind!r}.", fix)


def job_page(name: str, url: str | None) -> str | None:
    """Give the page that the backend named, if it is safe as a link: `https`, with no password."""
    if url is None and name in installed():
        url = describe(name).console_url
    try:
        parts = urlsplit(url or "")
    except ValueError:
        return None
    return url if parts.scheme == "https" and parts.hostname and "@" not in parts.netloc else None


def backend_class(name: str) -> Any:
    description = describe(name)
    return load(description.backend, description.requirement)


def load(target: str, requirement: str | None) -> Any:
    """Import `"module:name"`, or say what to install."""
    with _importing, needs(requirement):
        return pkgutil.resolve_name(target)


def open_backend(name: str, conn_id: str) -> Any:
    """Give the process's one backend for this connection."""
    # A lock for each, so that one slow sign-in holds up no other connection.
    with _opening.setdefault((name, conn_id), threading.RLock()):
        if (backend := _opened.get((name, conn_id))) is None:
            backend = _opened[name, conn_id] = backend_class(name)(conn_id)
        return backend


def for_jobs(name: str, conn_id: str) -> "JobBackend":
    backend: JobBackend = open_backend(name, conn_id)
    return backend


def for_pools(conn_id: str) -> "PoolBackend":
    backend: PoolBackend = open_backend(name_for_pools(conn_id), conn_id)
    return backend


def forget() -> None:
    """Have every backend read its connection again, as when a token has expired."""
    _opened.clear()
