"""What every stored format shares: XCom values, triggers' rows, labels and local files.

A field's stored name is its own, unless `field(name=...)` keeps an earlier one. Readers pass over
fields that they do not know, so a new field with a default needs no new version.
"""

import json
import sys
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, Self

import msgspec

from .errors import BadArgument

Json = dict[str, Any]
Finite = Annotated[float, msgspec.Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
Amount = Annotated[float, msgspec.Meta(ge=-1e18, le=1e18)]
"""A time or a sum of money. However these are added and multiplied, none overflows."""
Count = Annotated[int, msgspec.Meta(ge=0, le=10**9)]
SAME_RELEASE = "Install the same release on every Airflow worker and triggerer."


class Unreadable(ValueError):
    """Its message says why, as in "it is empty or damaged"."""


class OtherVersion(Unreadable):
    """It is whole, for all that we know, and is another release's."""

    def __init__(self, found: object, known: object) -> None:
        super().__init__(f"its version is {found!r}, and this airflow-mltrain reads {known}")
        self.found = found


class Format(msgspec.Struct, frozen=True, kw_only=True):
    version: Literal[1] = 1

    def to_json(self) -> Json:
        fields: Json = json.loads(self.to_text())  # XCom would store a tuple as an object.
        return fields

    def to_text(self) -> str:
        # The first release knows a Batch task's title by the version at its start.
        fields = {"version": self.version, **msgspec.to_builtins(self, enc_hook=_as_builtin)}
        return json.dumps(fields, separators=(",", ":"))

    @classmethod
    def read(cls, stored: object) -> Self:
        """Take JSON text, or what that holds. Anything else is `Unreadable`."""
        try:
            fields = json.loads(stored) if isinstance(stored, str | bytes) else stored
        except (ValueError, RecursionError):
            fields = None
        if not isinstance(fields, Mapping) or "version" not in fields:
            raise Unreadable("it is empty or damaged")
        if (found := fields["version"]) != (known := _version_of(cls)):
            raise OtherVersion(found, known)
        try:
            return msgspec.convert(fields, cls)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise Unreadable(f"it is damaged: {error}") from None

    @classmethod
    def check_version(cls, name: str, value: Mapping[str, Any]) -> None:
        if (found := value.get("version")) != (known := _version_of(cls)):
            fault = f"has version {found!r}, and this airflow-mltrain reads {known}."
            raise BadArgument(name, value, fault, SAME_RELEASE)


class Handle(Format, frozen=True, tag_field="kind"):
    """What one task hands to another. Its `tag` is its kind."""

    FIX: ClassVar[str]
    """Says where such a handle comes from."""

    @classmethod
    def matches(cls, value: object) -> bool:
        """Whether this is meant as such a handle, of any version."""
        return isinstance(value, Mapping) and value.get("kind") == cls.__struct_config__.tag

    @classmethod
    def from_json(cls, name: str, value: Any) -> Self:
        """Read the argument of this name."""
        kind = cls.__struct_config__.tag
        if not cls.matches(value):
            raise BadArgument(name, value, f"is not a {kind} handle.", cls.FIX)
        cls.check_version(name, value)
        try:
            return cls.read(value)
        except Unreadable:
            raise BadArgument(name, value, f"is not a whole {kind} handle.", cls.FIX) from None


def _as_builtin(value: object) -> object:
    """msgspec takes no subclass of `str` or `float`, such as NumPy's."""
    return json.loads(json.dumps(value))


def answer(kind: str, fields: Mapping[str, Any]) -> Json:
    """Wrap what the command line or the page gives out, and nothing of ours reads back."""
    return {"version": 1, "kind": kind, **fields}


@cache
def _version_of(kind: type[Format]) -> object:
    return next(each.default for each in msgspec.structs.fields(kind) if each.name == "version")
