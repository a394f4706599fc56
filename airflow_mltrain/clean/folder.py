"""Reads one task's folder in one storage, as any release has written it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TypeVar

from airflow_mltrain.launcher.checkpoints.snapshots import parse
from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.launcher.protocol.report import Report
from airflow_mltrain.launcher.protocol.selection import OURS
from airflow_mltrain.launcher.protocol.staging import MANIFEST, MARKER, UNFINISHED_OUTPUT
from airflow_mltrain.lifecycle.cache.formats import Hit
from airflow_mltrain.lifecycle.failover.turns import Outcome, Turn
from airflow_mltrain.lifecycle.previous import Choice
from airflow_mltrain.lifecycle.record import JobList, read_activity
from airflow_mltrain.lifecycle.task_note import TaskNote
from airflow_mltrain.model.formats import Format, OtherVersion, Unreadable
from airflow_mltrain.model.naming import GENERATION, generations_in, token_order

from .parts import ARE_MARKED, GOING, Part, parts_of
from .storages import Storage, Stored

F = TypeVar("F", bound=Format)

_RESULT = re.compile(rf"{GENERATION}/result(-[\w-]+)?\.json")
_RECORD = re.compile(
    rf"({GENERATION})/(?:(?:result|metrics|task|previous|work|hit)(?:-[\w-]+)?\.jsonl?"
    rf"|(?:starts|gates|metric-chunks)/.+)|{paths.JOBS}|{paths.ACTIVITY}|{paths.TURNS}/.+"
)
_TURN = re.compile(rf"{paths.TURNS}/(\d+)\.json")
_IN_A_SNAPSHOT = re.compile(r"(\d{6,}(?:-[\w-]+)?)/.+", re.S)
_OF_A_STAGE = re.compile(rf"(?:{MANIFEST}|{MARKER}|{OURS}lock)(?:-(.+))?|{UNFINISHED_OUTPUT}-.+")
_DRAFT = re.compile(rf"(?:.*/)?{OURS}[0-9a-f]{{16}}", re.S)
_LAST_WRITES = 120.0
"""A launcher writes its records every 20 seconds, and last of all."""


class Folder:
    def __init__(self, storage: Storage, key: str) -> None:
        self.storage, self.key, self.url = storage, key, storage.url / key
        self.listing = storage.listing(key)
        self.doubt: str | None = None
        """Why its records cannot be trusted."""
        self.is_of_a_later_release = False
        self.generations = generations_in(self.listing)
        self.notes = self._of_each_generation(TaskNote, map(paths.task_note, self.generations))
        self.hits = self._of_each_generation(Hit, map(paths.hit, self.generations))
        self.choices = self._of_each_generation(Choice, map(paths.previous, self.generations))
        self.jobs = listed.jobs if (listed := self._read(JobList, paths.JOBS)) else []
        number = max((int(at[1]) for at in map(_TURN.fullmatch, self.listing) if at), default=0)
        self.turn = self._read(Turn, paths.turn(number))
        self.outcome = self._read(Outcome, paths.turn(number, "outcome"))
        self.reports = list(self._reports())
        self.reads = list(self._inputs())
        self.parts = parts_of(key, self.listing) if self._is_the_tasks_own() else []
        self._markers = set(self._own_markers())
        self.written = self._check_parts()

    def load(self, name: str) -> bytes | None:
        stored = self.listing.get(name)
        return self.storage.load(f"{self.key}/{name}") if stored and stored.is_plain else None

    @property
    def writes(self) -> Iterator[str]:
        """The places that the user named. Earlier releases tell only of outputs."""
        yield from (place for note in self.notes.values() for place in note.writes)
        for report in self.reports:
            own = rf".*/{self.key}/{paths.output(GENERATION)}(-\d+)?"
            if isinstance(uri := report.output_uri, str) and not re.fullmatch(own, uri, re.S):
                yield uri
        yield from destinations(
            f"{self.key}/{name}" for name in self.listing.keys() - self._markers
        )

    def _read(self, kind: type[F], name: str) -> F | None:
        if name not in self.listing:
            return None
        try:
            return kind.read(self.load(name))
        except Unreadable as error:
            self.doubt = f"{self.url / name} cannot be read: {error}."
            self.is_of_a_later_release |= isinstance(error, OtherVersion)
            return None

    def _of_each_generation(self, kind: type[F], names: Iterable[str]) -> dict[str, F]:
        return {name.partition("/")[0]: it for name in names if (it := self._read(kind, name))}

    def _reports(self) -> Iterator[Report]:
        for name in filter(_RESULT.fullmatch, self.listing):
            try:
                yield Report.from_json(self.load(name) or b"")
            except ValueError:
                self.doubt = f"{self.url / name} is damaged, or is a later release's."

    def _inputs(self) -> Iterator[str]:
        yield from (place for note in self.notes.values() for place in note.reads)
        activity = None if self.notes else read_activity(self.load(paths.ACTIVITY) or b"")
        for told in filter(None, [activity, *self.reports]):
            yield from filter(None, (each.get("url") for each in told.inputs.values()))

    def _is_the_tasks_own(self) -> bool:
        """Not so a copy that someone has made under a name of the same shape."""
        jobs = [each.name for each in self.jobs if each.backend] + [it.job for it in self.reports]
        keys = {*(note.key for note in self.notes.values()), *(j.rpartition("-")[0] for j in jobs)}
        has_started = any(f"/starts/{self.key}-" in name for name in self.listing)
        return keys <= {self.key} and bool(keys or has_started or self.turn or self._is_a_copy())

    def _is_a_copy(self) -> bool:
        """As `Train` leaves for a target that then has no job."""
        return any(name.endswith(f"-{self.key}.json") for name in self.listing)

    def _own_markers(self) -> Iterator[str]:
        names = (f"{part.path}/{MARKER}" for part in self.parts if part.kind in ARE_MARKED)
        return (name for name in names if self.load(name) == GOING)

    def _check_parts(self) -> float:
        """Keep each that holds something of another's. Give the time of our last write."""
        latest, records = max(self.generations, key=token_order, default=""), defaultdict(list)
        for found in filter(None, map(_RECORD.fullmatch, self.listing)):
            records[found[1] or latest].append(self.listing[found[0]])
        for part in self.parts:
            part.obstacle = part.obstacle or self._obstacle(part, records[part.generation])
        ours = chain(*records.values(), *(part.content.values() for part in self.parts))
        return max((each.time for each in ours), default=0.0)

    def _obstacle(self, part: Part, records: list[Stored]) -> str | None:
        files = {name: at for name, at in part.content.items() if not _DRAFT.fullmatch(name)}
        if link := next((name for name, at in part.files.items() if not at.is_plain), None):
            return f"It holds a link, {link}, which no job stores."
        if part.kind == "snapshots":
            return self._stranger_in_a_series(part, files)
        if part.kind not in ARE_MARKED:
            return None
        time = max((each.time for each in records), default=0.0) + _LAST_WRITES
        arrived = max((each.arrived for each in records), default=0.0) + _LAST_WRITES
        if late := [name for name, at in files.items() if at.time > time or at.arrived > arrived]:
            return f"{late[0]} was written there after the task had ended."
        for report in self.reports:
            is_its_report = str(report.output_uri).endswith(f"/{self.key}/{part.path}")
            if is_its_report and 0 < report.output_files < len(files):
                return f"It has {len(files)} files, and its job stored {report.output_files}."
        return None

    def _stranger_in_a_series(self, part: Part, files: Iterable[str]) -> str | None:
        """A snapshot with no manifest was cut short, or is half pruned."""
        manifests = set(part.manifests)
        known = set(manifests)
        for name in manifests:
            manifest = parse(self.load(f"{part.path}/{name}") or b"")
            if manifest.get("version") not in (1, 2) or not isinstance(manifest.get("files"), dict):
                return f"Its manifest {name} is damaged, or is a later release's."
            known.update(f"{name.removesuffix('.json')}/{file}" for file in manifest["files"])
        for name in files:
            inside = _IN_A_SNAPSHOT.fullmatch(name)
            if name not in known and (not inside or f"{inside[1]}.json" in manifests):
                return f"It holds {name}, which is in no snapshot."
        return None


def destinations(names: Iterable[str]) -> Iterator[str]:
    """Give the places that a stage, or an upload to an `output_uri`, has left its files for."""
    for name in names:
        folder, _, base = name.rpartition("/")
        if found := _OF_A_STAGE.fullmatch(base):
            yield f"{folder}/{found[1] or ''}".strip("/")
