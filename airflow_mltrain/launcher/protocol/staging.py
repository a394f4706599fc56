"""What a stage leaves beside its data, and a training reads: markers, fingerprints, a history."""

from __future__ import annotations

import hashlib
import json
import os
import posixpath
from typing import Iterable, NamedTuple, Sequence

from .selection import OURS, base_name, parents

MARKER = f"{OURS}staging"
"""Lies in a folder that is being staged, or with `-NAME` added, beside such a file."""
MANIFEST = f"{OURS}manifest"
UNFINISHED_OUTPUT = f"{OURS}uploading"
"""With `-TASK` added, it lists the new files of that task's upload while this is under way."""
ABSENT = "absent"
"""In the place of the fingerprint of an input that is not there."""
UNSURE = "~"
"""Starts the fingerprint of a place that the command itself may change."""

_MOST_CHANGES = 100
_MOST_PATHS = 200


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:12]


def beside(prefix: str, name: str) -> str:
    """What the manifest or the lock of `name` is called in the folder that holds both."""
    return f"{prefix}-{name if len(os.fsencode(name)) <= 200 else short_hash(name)}"


def is_marker(name: str) -> bool:
    return base_name(name).startswith((MARKER, UNFINISHED_OUTPUT))


def markers_over(paths: Iterable[str]) -> list[str]:
    """Where a stage that is writing one of these, or a folder above it, has its marker."""
    found: set[str] = set()
    for path in paths:
        folder, name = posixpath.split(path)
        found.update(posixpath.join(each, MARKER) for each in (path, *parents(path)))
        if name:
            found.add(posixpath.join(folder, f"{MARKER}-{name}"))
    return sorted(found)


def manifests_over(path: str) -> dict[str, str]:
    """Where one may lie, the nearest first, with the destination that it would be of."""
    places = {}
    for level in (path, *parents(path)):
        folder, name = posixpath.split(level)
        places[posixpath.join(level, MANIFEST)] = level
        if name:
            places[posixpath.join(folder, beside(MANIFEST, name))] = level
    return places


def unfinished_paths(marker: bytes) -> list[str]:
    """What its stages are writing, as in a `Change`. The first release's markers do not say."""
    try:
        return [str(path) for path in json.loads(marker)["paths"]]
    except (LookupError, TypeError, ValueError):
        return [""]


def spoils(marker: str, content: bytes, wanted: Sequence[str]) -> bool:
    """Whether one of `markers_over(wanted)` is about those, and not only about their neighbours."""
    folder, name = posixpath.split(marker)
    paths = unfinished_paths(content) if name == MARKER else [""]
    written = [posixpath.join(folder, path).rstrip("/") for path in paths]
    return any(a == b or a in parents(b) or b in parents(a) for a in written for b in wanted)


def fingerprint(files: Iterable[tuple[str, int, str]]) -> str:
    """Of each file's name, size and version. A staged file's version is its content's digest."""
    return hashlib.sha256(json.dumps(sorted(files)).encode()).hexdigest()[:32]


def shape(sizes: Iterable[int]) -> str:
    """Unlike a fingerprint, it is the same by whatever way the files are reached."""
    return short_hash(repr(sorted(sizes)))


class Change(NamedTuple):
    number: int
    run: str
    paths: list[str]
    """Files. Many are given as folders, which end in a slash, or as the top, `""`."""


class History(NamedTuple):
    """The latest changes to one destination. Each is stored before it is made."""

    id: str = ""
    """Tells this history from that of a manifest that was deleted."""
    forgotten: int = 0
    """The number of the last change that is no longer listed."""
    changes: Sequence[Change] = ()

    @property
    def revision(self) -> tuple[str, int]:
        return self.id, self.changes[-1].number if self.changes else 0

    def since(self, revision: tuple[str, int]) -> list[Change]:
        """Where it cannot tell, some run has changed everything."""
        its_id, number = revision
        if its_id not in ("", self.id) or number < self.forgotten:
            return [Change(self.forgotten, "", [""])]
        return [each for each in self.changes if each.number > number]

    def adding(self, run: str, names: Iterable[str]) -> History:
        changes, forgotten = list(self.changes), self.forgotten
        # A run of many stages must not push its own first one out.
        if len(changes) > 1 and changes[-1].run == changes[-2].run:
            last = changes.pop()
            changes[-1] = last._replace(paths=few_paths([*changes[-1].paths, *last.paths]))
        if len(changes) >= _MOST_CHANGES:
            forgotten = changes.pop(0).number
        changes.append(Change(self.revision[1] + 1, run, few_paths(names)))
        return History(self.id or os.urandom(6).hex(), forgotten, changes)

    def narrowed(self, names: Iterable[str]) -> History:
        """Say which files the last change left with other content than they had."""
        *earlier, last = self.changes
        return self._replace(changes=[*earlier, last._replace(paths=few_paths(names))])


def few_paths(names: Iterable[str]) -> list[str]:
    paths = set(names)
    depth = max((path.count("/") for path in paths), default=0)
    while len(paths) > _MOST_PATHS:
        paths = {_cut(path, depth) for path in paths}
        depth -= 1
    return sorted(paths)


def _cut(path: str, depth: int) -> str:
    parts = path.split("/")
    return path if len(parts) <= depth else "".join(f"{part}/" for part in parts[:depth])
