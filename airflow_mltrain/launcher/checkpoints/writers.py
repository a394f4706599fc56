"""Who writes each series of a place: `mltrain-checkpoints/writers/SERIES.json`."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field, fields
from typing import Literal

from ..stores import Store
from .snapshots import FOLDER, FOLDER_OF_VERSION_1, parse

_VERSION = 1


@dataclass
class Writer:
    series: str
    """Its folder, from the place."""
    task: str = ""
    generation: str = ""
    digest: str = ""
    began: float = 0.0
    seen: float = 0.0
    """When it last showed that it runs."""
    state: Literal["running", "failed", "succeeded"] = "failed"
    base: str | None = None
    """The series that its first start went on from."""
    stuck_at: str | None = None
    failures: int = 0
    """How many starts in a row failed without getting beyond the snapshot `stuck_at`."""
    passed_over: dict[str, str] = field(default_factory=dict)
    """Snapshots that seem torn, each with the digest of the command that failed on it."""


class Writers:
    def __init__(self, root: Store) -> None:
        self._root = root
        self._store = root / FOLDER / "writers"
        self._known: dict[str, tuple[str, Writer]] = {}

    def all(self) -> list[Writer]:
        """The latest to begin comes first."""
        listing = {n: each for n, each in self._store.list().items() if n.endswith(".json")}
        self._known = {name: each for name, each in self._known.items() if name in listing}
        for name, entry in listing.items():
            # Some stores give times in whole seconds, so a running one may have changed unseen.
            stamp, writer = self._known.get(name, ("", None))
            if not writer or stamp != entry.stamp or writer.state == "running":
                found = parse(self._store.read(name))
                given = {
                    each.name: found[each.name] for each in fields(Writer) if each.name in found
                }
                series = f"{FOLDER}/{name.rpartition('.')[0]}"
                self._known[name] = entry.stamp, Writer(**{**given, "series": series})
        return sorted((each for _, each in self._known.values()), key=lambda each: -each.began)

    def of_version_1(self) -> Writer:
        owner = parse((self._root / FOLDER_OF_VERSION_1).read("owner.json"))
        generation, digest = (str(owner.get(key, "")) for key in ("generation", "digest"))
        return Writer(FOLDER_OF_VERSION_1, generation=generation, digest=digest)

    def write(self, writer: Writer) -> None:
        self._store.write(
            _name(writer), json.dumps({"version": _VERSION, **asdict(writer)}).encode()
        )

    def delete(self, writer: Writer) -> None:
        self._store.delete([_name(writer)])


def _name(writer: Writer) -> str:
    return f"{writer.series.rpartition('/')[2]}.json"
