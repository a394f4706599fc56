"""The record of what stages wrote to one destination."""

import copy
import logging
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from airflow_mltrain.launcher.protocol.staging import Change, History, fingerprint
from airflow_mltrain.model.errors import Refused
from airflow_mltrain.model.formats import Format, Json, OtherVersion, Unreadable

from .ends import Destination, save

log = logging.getLogger(__name__)

_RUNS_REMEMBERED = 50


class Origin(NamedTuple):
    """The stage that wrote a file. Several may share a destination."""

    source: str
    task: str
    selection: str


class Entry(NamedTuple):
    """A file that was copied whole."""

    origin: Origin
    size: int
    digest: str
    source_version: str
    written_version: str


class Intent(NamedTuple):
    """A file that a stage set out to write, and perhaps wrote just before it was killed."""

    origin: Origin
    size: int | None
    replaces: str
    """The version that the destination had then, if any."""


class Item(NamedTuple):
    """One of a mapped task's stages."""

    map_index: int
    selection: str


class _Stored(Format, frozen=True):
    """Each row is an `Entry` or an `Intent`, with the number of its origin."""

    origins: list[Origin]
    files: dict[str, tuple[int, int, str, str, str]]
    claims: dict[str, tuple[int, int | None, str]]
    history: tuple[str, int, list[Change]] = ("", 0, [])
    items: dict[str, list[tuple[str, Item]]] = {}
    shared: list[str] = []


@dataclass
class Manifest:
    entries: dict[str, Entry] = field(default_factory=dict)
    claims: dict[str, Intent] = field(default_factory=dict)
    history: History = field(default_factory=lambda: History(changes=[]))
    items: dict[str, list[tuple[str, Item]]] = field(default_factory=dict)
    """For each mapped task, its latest runs, each with the item that came here first."""
    shared: list[str] = field(default_factory=list)
    """The mapped tasks whose items have brought different parts of one source here."""

    @classmethod
    def load(cls, home: Destination, name: str) -> "Manifest":
        if (content := home.load(name)) is None:
            return cls()
        try:
            stored = _Stored.read(content)
            origins = stored.origins
            return cls(
                {key: Entry(origins[row[0]], *row[1:]) for key, row in stored.files.items()},
                {key: Intent(origins[row[0]], *row[1:]) for key, row in stored.claims.items()},
                History(*stored.history),
                stored.items,
                stored.shared,
            )
        except OtherVersion as error:
            problem = (
                f"{home.url / name} has version {error.found!r}, which this release cannot read."
            )
            raise Refused(problem, "Upgrade airflow-mltrain, or delete that file.") from None
        except (Unreadable, IndexError):
            log.warning("%s is damaged, so every file is copied again.", home.url / name)
            return cls()

    def save(self, home: Destination, name: str) -> None:
        """Threads may go on adding entries meanwhile."""
        numbers: dict[Origin, int] = {}

        def rows(records: dict[str, Entry] | dict[str, Intent]) -> Json:
            return {
                key: (numbers.setdefault(record.origin, len(numbers)), *record[1:])
                for key, record in records.copy().items()
            }

        # A file gains its entry before it loses its claim, so in this order none is missed.
        claims, files = rows(self.claims), rows(self.entries)
        history = (self.history.id, self.history.forgotten, list(self.history.changes))
        stored = _Stored(list(numbers), files, claims, history, self.items, self.shared)
        save(home, name, stored.to_text().encode())

    def holding(self, entries: dict[str, Entry]) -> "Manifest":
        """A copy to work on."""
        items, shared = copy.deepcopy(self.items), list(self.shared)
        return replace(self, entries=entries, claims={}, items=items, shared=shared)

    def admit(self, origin: Origin, run: str, item: Item) -> Origin:
        """Give the origin of a mapped task's stage.

        An index stands for another item in every run. So it is the task that owns the files, and
        may delete those that it no longer selects, unless its items share this destination.
        """
        runs = dict(self.items.get(origin.task, ()))
        first = runs.setdefault(run, item)
        is_sibling = first.map_index != item.map_index and first.selection != item.selection
        if is_sibling and origin.task not in self.shared:
            self.shared.append(origin.task)
        if origin.task in self.shared:
            return origin._replace(task="")
        self.items[origin.task] = list(runs.items())[-_RUNS_REMEMBERED:]
        return origin

    def contents(self) -> dict[str, tuple[int, str]]:
        return {name: (entry.size, entry.digest) for name, entry in self.entries.items()}

    def fingerprint(self) -> str:
        return fingerprint((name, *content) for name, content in self.contents().items())

    def narrow(self, before: dict[str, tuple[int, str]]) -> None:
        """A file that was copied again with the same content is no change to anyone."""
        differing = before.items() ^ self.contents().items()
        self.history = self.history.narrowed(name for name, _ in differing)

    def record(self, name: str, entry: Entry) -> None:
        self.entries[name] = entry
        self.claims.pop(name, None)
