"""Sorts a task's files into the parts that may go. What fits no pattern is never touched."""

import re
from dataclasses import dataclass, field
from typing import Literal

from airflow_mltrain.launcher.checkpoints.snapshots import FOLDER, FOLDER_OF_VERSION_1
from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.launcher.protocol.staging import MARKER
from airflow_mltrain.model.naming import GENERATION, KEY

from .storages import Listing

Kind = Literal["code", "logs", "snapshots", "failed output", "output"]

GOING = b'{"version": 1, "unfinished": [], "paths": [""], "removed_by": "mltrain clean"}'
"""A stage's marker, so that no task takes what is left of an output for an input."""
ARE_MARKED = ("failed output", "output")

_TASK = f"(?P<task>{KEY})"
_JOB = rf"{_TASK}-\d+"
_PLACE = rf"(?:{paths.CHECKPOINTS}|{paths.checkpoints_for('[0-9a-f]{12}')})"
_ANY = "/.+"
# In the order of removal. A job that starts meanwhile may write the first two under the same names.
_PATTERNS: list[tuple[Kind, str]] = [
    ("code", r"(?P<path>code)/(?:[0-9a-f]{24}\.zip|[a-z2-7]{16}/[^/]+)"),
    ("code", r"(?P<path>files)/[0-9a-f]{16}/[^/]+"),
    ("logs", rf"(?P<path>{_JOB})/(?:std(?:out|err)\.txt|logs/(?:[\w-]+-)?\d+-\d+-\d{{8}}\.log)"),
    ("snapshots", rf"(?P<path>{_PLACE}/{FOLDER}/{GENERATION}-{_TASK}){_ANY}"),
    ("snapshots", rf"(?P<path>{_PLACE}/{FOLDER_OF_VERSION_1})/(?!owner\.json$).+"),
    ("failed output", rf"(?P<path>{paths.failed_output(GENERATION)}/{_JOB}\.\d+[\w.-]*){_ANY}"),
    ("output", rf"(?P<path>{paths.output(GENERATION)}(?:-\d+)?){_ANY}"),
    ("output", rf"(?P<path>{GENERATION}/vertex){_ANY}"),
]
_COMPILED = [(kind, re.compile(pattern, re.S)) for kind, pattern in _PATTERNS]
_MANIFEST = re.compile(r"\d{6,}(?:-[\w-]+)?\.json")


@dataclass
class Part:
    """What goes or stays as a whole."""

    kind: Kind
    path: str
    """From the task's folder."""
    files: Listing = field(default_factory=dict)
    """From `path`."""
    obstacle: str | None = None
    """Why it stays, whatever its age."""

    @property
    def generation(self) -> str:
        return self.path.partition("/")[0]

    @property
    def manifests(self) -> list[str]:
        return list(filter(_MANIFEST.fullmatch, self.files)) if self.kind == "snapshots" else []

    @property
    def content(self) -> Listing:
        is_marked = self.kind in ARE_MARKED
        return {name: at for name, at in self.files.items() if not (is_marked and name == MARKER)}


def parts_of(key: str, listing: Listing) -> list[Part]:
    """A series of another task's makes its place one that a user named."""
    parts: dict[str, Part] = {}
    shared = set()
    for name, stored in listing.items():
        for kind, pattern in _COMPILED:
            if not (found := pattern.fullmatch(name)):
                continue
            if found.groupdict().get("task", key) == key:
                part = parts.setdefault(found["path"], Part(kind, found["path"]))
                part.files[name[len(part.path) + 1 :]] = stored
            elif kind == "snapshots":
                shared.add(name.partition("/")[0])
    for part in parts.values():
        if part.kind == "snapshots" and part.path.partition("/")[0] in shared:
            part.obstacle = "Another task has this place as its checkpoint_uri."
    order = [kind for kind, _ in _PATTERNS]
    return sorted(parts.values(), key=lambda part: (order.index(part.kind), part.path))
