"""Stand-ins for the values that only a real run has."""

import contextlib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

from airflow.sdk import Connection, Variable

from airflow_mltrain.config.connections import get_connection

GIVE_IT = "Give a value with --var, --xcom or --conf (in a test: variables=, outputs= or conf=)."

_WORD = re.compile(r"placeholder(\d+)x")
_NO_DEFAULT = object()


class Unknown(str):
    """A word that is legal in any name, label or URL, so that it passes the arguments' checks.

    Whatever a template looks up in it is unknown too.
    """

    _label: str
    _named: Callable[[str], "Unknown"]

    def __getattr__(self, name: str) -> "Unknown":
        # Airflow and Jinja probe every object for these.
        if name.startswith("_") or name in ("resolve", "template_fields"):
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, key: Any) -> "Unknown":
        return self._named(f"{self._label}{f'.{key}' if isinstance(key, str) else f'[{key}]'}")

    def get(self, key: str, default: object = None) -> "Unknown":
        return self[key]


class Lookup:
    """What a template calls `conn` or `var.value`."""

    def __init__(self, get: Callable[..., Any]) -> None:
        self.get = get

    def __getattr__(self, key: str) -> Any:
        return self.get(key)


class Unknowns:
    """Hands out stand-ins, and in the end puts a label like `<variable:bucket>` for each."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._variables = variables
        self._labels: list[str] = []

    def new(self, label: str) -> Unknown:
        if label not in self._labels:
            self._labels.append(label)
        unknown = Unknown(f"placeholder{self._labels.index(label)}x")
        unknown._label, unknown._named = label, self.new
        return unknown

    def variable(self, key: str, default: Any = _NO_DEFAULT, deserialize_json: bool = False) -> Any:
        if key in self._variables:
            return json.loads(self._variables[key]) if deserialize_json else self._variables[key]
        return self.new(f"variable:{key}") if default is _NO_DEFAULT else default

    def connection(self, conn_id: str, default_conn: object = None) -> Unknown:
        return self.new(f"connection:{conn_id}")

    @contextlib.contextmanager
    def in_place_of_airflows(self) -> Iterator[None]:
        """Also a DAG file's own code, and its macros, then read no secret and ask no server."""
        with (
            mock.patch.object(Variable, "get", self.variable),
            mock.patch.object(Connection, "get", self.connection),
        ):
            yield

    @staticmethod
    def passing(convert: Callable[..., Any]) -> Callable[..., Any]:
        """Jinja's filters would make a stand-in 0, which looks like a real value."""
        return lambda value, *rest, **named: (
            value if isinstance(value, Unknown) else convert(value, *rest, **named)
        )

    def named(self, text: str) -> str:
        def label(word: re.Match[str]) -> str:
            index = int(word[1])
            return f"<{self._labels[index]}>" if index < len(self._labels) else word[0]

        return _WORD.sub(label, text)


class LookedUp(Unknowns):
    """For a check of the real thing, which reads Airflow's own Variables and connections."""

    def variable(self, key: str, default: Any = _NO_DEFAULT, deserialize_json: bool = False) -> Any:
        if key not in self._variables:
            found = Variable.get(key, default=None, deserialize_json=deserialize_json)
            if found is not None:
                return found
        return super().variable(key, default, deserialize_json)

    def connection(self, conn_id: str, default_conn: object = None) -> Any:
        return get_connection(conn_id)


def words_in(value: object) -> list[str]:
    return [word[0] for word in _WORD.finditer(str(value))]


def starts_unknown(value: object) -> bool:
    return isinstance(value, str) and bool(_WORD.match(value))
