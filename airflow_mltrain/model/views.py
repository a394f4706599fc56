"""Gives names and types to the fields of a service's own JSON."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from . import clock
from .formats import Json

T = TypeVar("T")


@dataclass(frozen=True)
class View:
    json: Json = field(repr=False)


class At(Generic[T]):
    """An attribute of a `View`: `kind` of what is at a path like `"metadata.name"`."""

    def __init__(self, path: str, kind: Callable[[Any], T], default: object = None) -> None:
        self._keys, self._kind, self._default = path.split("."), kind, default

    def __get__(self, view: View, owner: object) -> T:
        found: Any = view.json
        for key in self._keys:
            found = (found or {}).get(key)
        return self._kind(self._default if found is None else found)


def moment(text: str | None) -> float | None:
    return clock.from_iso(text) if text else None


def lower(value: object) -> str:
    """The case of Azure's words differs from one version of its API to the next."""
    return str(value).lower()
