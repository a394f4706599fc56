"""What the manifests of stages say about an input: what is in it, and who has changed it."""

from __future__ import annotations

import json
import posixpath
from typing import Iterator, Mapping, NamedTuple, Sequence

from ..failure import Failure
from ..files import is_within, show_names
from ..protocol import staging
from ..protocol.plan import Staged
from ..protocol.selection import base_name
from ..protocol.staging import Change, History
from ..stores import Entry
from ..threads import in_parallel
from .sources import Stored

_MOST_BENEATH = 200
_OWN_PLACE = (
    "Give each run a place of its own, like destination='…/{{ ds }}', or read the source where it "
    "lies with Input(). Then clear the StageData task together with this one."
)


class Manifest(NamedTuple):
    files: dict[str, tuple[int, str]]
    """The size and the digest of each."""
    history: History
    time: float = 0.0
    """A file that is newer is not as its stage left it."""

    @classmethod
    def read(cls, content: bytes, time: float) -> Manifest | None:
        try:
            found = json.loads(content)
            its_id, forgotten, changes = found.get("history", History())
            files = {name: (row[1], row[2]) for name, row in found["files"].items()}
            history = History(its_id, forgotten, [Change(*each) for each in changes])
            return cls(files, history, time) if found["version"] == 1 else None
        except (AttributeError, LookupError, TypeError, ValueError):
            return None

    @property
    def fingerprint(self) -> str:
        return staging.fingerprint((name, *file) for name, file in self.files.items())


class Manifests:
    """The nearest, and for a run that has staged, all around the input, as they are at one moment.

    Every path here starts at the top of the input's bucket or mount.
    """

    def __init__(self, source: Stored, staged: Sequence[Staged]) -> None:
        self._source, self._staged = source, staged
        self._named = {self._from_top(each.manifest): each for each in staged if each.manifest}
        around = staging.manifests_over(source.path)
        own_folders = {name: self._from_top(each.folder) for name, each in self._named.items()}
        self._folders = {**around, **own_folders}
        self._found: dict[str, Manifest] = {}
        there = source.top.visible([name for name in self._folders if not name.startswith("../")])
        self._nearest = next((name for name in around if name in there), "")
        self._read({name: there[name] for name in there if staged or name == self._nearest})
        self.add_listed()

    def add_listed(self) -> None:
        """Also take those beneath the input, which only a look at it finds."""
        names = [name for name in self._source.manifests if name not in self._folders]
        for name in (names := sorted(names)[: _MOST_BENEATH if self._staged else 0]):
            folder, file = posixpath.split(name)
            below = file[len(staging.MANIFEST) + 1 :]
            self._folders[name] = posixpath.join(folder, below).rstrip("/")
        self._read(self._source.top.visible(names))

    def _read(self, there: Mapping[str, Entry]) -> None:
        def read(name: str) -> None:
            if manifest := Manifest.read(self._source.top.read(name), there[name].time):
                self._found[name] = manifest

        in_parallel(read, there, width=8)

    @property
    def own(self) -> dict[str, Staged]:
        """What this run's stages said, by the manifests that the node has found of them."""
        by_id = {each.revision[0]: each for each in self._staged if each.revision[0]}
        own = {n: self._named.get(n) or by_id.get(at.history.id) for n, at in self._found.items()}
        return {name: staged for name, staged in own.items() if staged}

    def fingerprint(self, only_staged: bool = False) -> str:
        known, files = self.staged_files(), []
        for name, entry in self._source.data().items():
            size, digest = known.get(name, (None, ""))
            is_as_staged = size == entry.size and entry.time <= self._found[self._nearest].time
            if name in known or not only_staged:
                files.append((name, entry.size, (is_as_staged and digest) or entry.stamp))
        return staging.fingerprint(files)

    def staged_files(self) -> dict[str, tuple[int, str]]:
        return dict(self._files_of(self._nearest))

    def latest_changes(self) -> list[int]:
        """These numbers differ once the input was changed, even if it was changed back."""
        return [
            max((each.number for each in self._touching(name, found.history.changes)), default=0)
            for name, found in sorted(self._found.items())
        ]

    def changes_since(self, earlier: Manifests) -> list[Change]:
        changes: list[Change] = []
        for name, found in self._found.items():
            revision = earlier._found.get(name, Manifest({}, History())).history.revision
            changes += self._touching(name, found.history.since(revision))
        return changes

    def unchecked(self) -> list[str]:
        """The destinations of this run whose manifests the node cannot read."""
        return [each.uri for name, each in self._named.items() if name not in self._found]

    def require_own_data(self, run: str) -> None:
        for name, staged in self.own.items():
            found = self._found[name]
            if found.fingerprint != staged.fingerprint:
                since = found.history.since(staged.revision)
                others = [each for each in self._touching(name, since) if each.run != run]
                # The first release's stages keep no history.
                if others or (staged.fingerprint and not since):
                    raise changed_by_others(self._source, others, "since this run staged it")
        if others := [each for each in self._changes_through_others() if each.run != run]:
            raise changed_by_others(self._source, others, "since this run staged it")

    def _changes_through_others(self) -> Iterator[Change]:
        """A stage to a destination in one of ours, or around it, has a manifest of its own."""
        source, own = self._source, self.own
        for name in self._found.keys() - own.keys():
            written = [
                (posixpath.join(source.path, file) if not source.file_name else source.path, entry)
                for file, _ in self._files_of(name)
                if (entry := source.files.get(file))
            ]
            if any(
                entry.time > self._found[ours].time and is_within(path, self._folders[ours])
                for ours in own
                for path, entry in written
            ):
                yield from self._touching(name, self._found[name].history.changes)[-1:]

    def unlisted(self) -> list[str]:
        """The files that this run staged, and that the latest look did not find."""
        staged = {file for name in self.own for file, _ in self._files_of(name)}
        return sorted(staged - self._source.files.keys())

    def _files_of(self, manifest: str) -> Iterator[tuple[str, tuple[int, str]]]:
        """Those that the input takes, by their names in it."""
        files = self._found[manifest].files if manifest in self._found else {}
        for name, file in files.items():
            if taken := self._taken(self._locate(manifest, name)):
                yield taken, file

    def _touching(self, manifest: str, changes: Sequence[Change]) -> list[Change]:
        source = self._source
        roots = [posixpath.join(source.path, root) for root in source.selection.roots.folders]

        def touches(name: str) -> bool:
            path = self._locate(manifest, name)
            if base_name(name):
                return bool(self._taken(path))
            return any(is_within(path, root) or is_within(root, path) for root in roots)

        return [each for each in changes if any(map(touches, each.paths))]

    def _locate(self, manifest: str, name: str) -> str:
        folder, source = self._folders[manifest], self._source
        # The manifest of one file lists it under its own name.
        is_file = source.file_name if folder == source.path else self._taken(folder) in source.files
        return folder if is_file and name == base_name(folder) else posixpath.join(folder, name)

    def _taken(self, path: str) -> str | None:
        source = self._source
        name = path[len(source.path) :].lstrip("/") or base_name(path)
        return name if is_within(path, source.path) and source.selection.takes(name) else None

    def _from_top(self, path: str) -> str:
        found = posixpath.normpath(posixpath.join(self._source.path, path))
        return "" if found == "." else found


def changed_by_others(source: Stored, changes: Sequence[Change], when: str) -> Failure:
    runs = show_names({each.run for each in changes if each.run}, most=3)
    message = f"{source} is not this run's data: {runs or 'another run'} has changed it {when}."
    return Failure("storage", message, retryable=False, advice=_OWN_PLACE)
