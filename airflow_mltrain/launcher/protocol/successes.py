"""An entry in a task's index of successes. One listing of the names tells which to read."""

from __future__ import annotations

import json
import re
from typing import NamedTuple

from .staging import short_hash

_VERSION = 1
_NAME = re.compile(r"(\d{8}T\d{12})\.(\d+)\.(\w+)\.(\w+)\.json")


class Listed(NamedTuple):
    """Of two, the greater is the newer."""

    order: str
    """The run's logical date in UTC, or else its `run_after`."""
    finished: int
    """In milliseconds."""
    work: str
    """The same for every job of one generation."""
    place: str
    """The same for successes that have one `output_uri`."""

    @property
    def name(self) -> str:
        return ".".join(map(str, (*self, "json")))

    @classmethod
    def parse(cls, name: str) -> Listed | None:
        found = _NAME.fullmatch(name)
        return cls(found[1], int(found[2]), found[3], found[4]) if found else None


class Success(NamedTuple):
    run_id: str
    task: str
    """Its folder in storage."""
    generation: str
    output_uri: str
    files: int

    def listed(self, order: str, now: float) -> Listed:
        work = work_of(self.task, self.generation)
        return Listed(order, int(now * 1000), work, short_hash(self.output_uri))

    def to_json(self) -> bytes:
        return json.dumps({"version": _VERSION, **self._asdict()}).encode()

    @classmethod
    def from_json(cls, text: bytes) -> Success:
        """Anything but an entry of this version is a `ValueError`."""
        try:
            found = json.loads(text)
            if found["version"] == _VERSION:
                return cls(*(found[name] for name in cls._fields))
        except (LookupError, TypeError, ValueError):
            raise ValueError("it is damaged") from None
        raise ValueError(f"its version is {found['version']!r}, and this release reads {_VERSION}")


def work_of(task: str, generation: str) -> str:
    return short_hash(f"{task}/{generation}")
