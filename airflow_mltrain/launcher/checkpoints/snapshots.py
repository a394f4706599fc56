"""Snapshots of the checkpoint folder, as they lie in storage.

Each generation of each task writes a series of its own, and changes no other.

    mltrain-checkpoints/SERIES/000007/...    the files that changed in snapshot 7
    mltrain-checkpoints/SERIES/000007.json   every file of snapshot 7, and where it is; written last

Where a job can have a duplicate, a snapshot's name ends in `-INSTANCE`, and that of a copy from
another place in `-MARK`. Version 1 had one series, `mltrain-snapshots/`, whose launcher deletes
what it cannot read. So that one is only read.
"""

from __future__ import annotations

import json
import re
from typing import Any, Callable, Iterator, Mapping, NamedTuple

from ..inputs.views import View
from ..stores import Entry, Store, StoreError

FOLDER = "mltrain-checkpoints"
FOLDER_OF_VERSION_1 = "mltrain-snapshots"

_VERSION = 2
_PATH = re.compile(
    r"(?P<name>(?P<number>\d{6,})(-(?P<instance>[\w-]+))?)(?P<rest>\.json|/.+)", re.S
)


class Stored(NamedTuple):
    snapshot: str
    """The snapshot in whose folder the content is."""
    size: int
    modified: int
    """In nanoseconds. Trainers often take the newest file for the latest checkpoint."""
    link: str | None = None
    """Where it leads, if it is a link, which has no content."""


class Snapshot(NamedTuple):
    store: Store
    """Of its series."""
    name: str
    """Empty for plain files, which we did not put there."""
    files: dict[str, Stored]
    time: float = 0.0
    is_certain: bool = False
    """Whether more than quiet time vouched for it."""
    folder: str | None = None
    """Where the files lay on the node."""
    inputs: Mapping[str, str] = {}
    """What stands for the content of each input that it was trained on."""
    trained: float = 0.0
    """The seconds of training that it holds at least."""
    views: Mapping[str, View] = {}

    def other_data(self, inputs: Mapping[str, str], views: Mapping[str, View]) -> list[str]:
        """The inputs that are known to have been different."""

        def is_another_copy(name: str) -> bool:
            then, now = self.views.get(name), views.get(name)
            return bool(then and now and now.is_a_copy_of(then))

        changed = (name for name, now in inputs.items() if self.inputs.get(name, now) != now)
        return sorted(name for name in changed if not is_another_copy(name))

    @property
    def uri(self) -> str:
        return (self.store.location / self.name).uri.rstrip("/")

    @property
    def contents(self) -> dict[str, int]:
        """The size of each file that it needs, by its name in the series."""
        return {f"{at.snapshot}/{n}": at.size for n, at in self.files.items() if at.link is None}

    def download(self, folder: str) -> None:
        parts: dict[str, dict[str, Entry]] = {}
        for name, at in self.files.items():
            if at.link is None:
                parts.setdefault(at.snapshot, {})[name] = Entry(at.size, "")
        for snapshot, part in sorted(parts.items()):
            (self.store / snapshot).download(part, folder)


def plain_files(root: Store) -> Snapshot:
    ours = (f"{FOLDER}/", f"{FOLDER_OF_VERSION_1}/")
    listing = {name: each for name, each in root.list().items() if not name.startswith(ours)}
    files = {name: Stored("", each.size, 0) for name, each in listing.items()}
    return Snapshot(root, "", files, is_certain=True)


class Series:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._last_number = 0
        self._last_names: set[str] = set()

    def intact(self, say: Callable[[str], None]) -> Iterator[Snapshot]:
        """The snapshots of which no file is missing or cut short, newest first."""
        listing = self.store.list()
        found = [path for path in map(_PATH.fullmatch, listing) if path]
        self._last_number = max((int(path["number"]) for path in found), default=0)
        self._last_names = {at["name"] for at in found if int(at["number"]) == self._last_number}
        manifests = [
            (int(path["number"]), path["name"]) for path in found if path["rest"] == ".json"
        ]
        sizes = {name: entry.size for name, entry in listing.items()}
        for _, name in sorted(manifests, reverse=True):
            snapshot = self.read(name)
            if snapshot and snapshot.contents.items() <= sizes.items():
                yield snapshot
            else:
                say(f"Passed over checkpoint {name} in {self.store.location.uri}: it is damaged.")

    def read(self, name: str) -> Snapshot | None:
        manifest = parse(self.store.read(f"{name}.json"))
        if manifest.get("version", _VERSION) not in (1, _VERSION):
            raise StoreError(
                f"Checkpoint {name} in {self.store.location.uri} is of version "
                f"{manifest['version']}, and this launcher reads {_VERSION}. Upgrade the package.",
                retryable=False,
            )
        try:
            files = {
                file: Stored(at["snapshot"], at["size"], at["modified"], at.get("link"))
                for file, at in manifest["files"].items()
            }
            when = manifest.get("time") or max(at.modified for at in files.values()) / 1e9
            views = {key: View(*each) for key, each in manifest.get("views", {}).items()}
        except (AttributeError, LookupError, TypeError, ValueError):
            return None
        is_certain = manifest.get("is_certain", False)
        folder, inputs = manifest.get("folder"), manifest.get("inputs", {})
        trained = manifest.get("trained", 0.0)
        return Snapshot(self.store, name, files, when, is_certain, folder, inputs, trained, views)

    def next_name(self, instance: str) -> str:
        self._last_number += 1
        return f"{self._last_number:06d}" + (f"-{instance}" if instance else "")

    def name_of_a_copy(self, mark: str) -> str:
        """After `intact`. One that was cut goes on, unless something has come since."""
        begun = f"{self._last_number:06d}-{mark}"
        return begun if self._last_names == {begun} else self.next_name(mark)

    def commit_copy(self, name: str, original: Snapshot) -> None:
        """All its files are in the folder `name`."""
        files = {file: at._replace(snapshot=name) for file, at in original.files.items()}
        about = original._asdict()
        self.commit(name, files, **{key: about[key] for key in Snapshot._fields[3:]})

    def commit(self, name: str, files: dict[str, Stored], **about: Any) -> Snapshot:
        """`about` has the other fields of a `Snapshot`."""
        listed = {
            file: {key: value for key, value in at._asdict().items() if value is not None}
            for file, at in files.items()
        }
        manifest = {"version": _VERSION, **about, "files": listed}
        self.store.write(f"{name}.json", json.dumps(manifest).encode())
        return Snapshot(self.store, name, files, **about)

    def prune(self, kept: list[Snapshot], duplicates: set[str]) -> None:
        """Delete every other snapshot, and what interrupted ones left."""
        needed = {f"{each.name}.json" for each in kept}.union(*(each.contents for each in kept))
        unneeded = [
            path
            for path in map(_PATH.fullmatch, self.store.list())
            if path
            and path.string not in needed
            and path["instance"] not in duplicates
            and int(path["number"]) <= self._last_number
        ]
        # Manifests go first, so that none ever names a file that is gone.
        self.store.delete(path.string for path in unneeded if path["rest"] == ".json")
        self.store.delete(path.string for path in unneeded if path["rest"] != ".json")


def instance_of(name: str) -> str:
    return name.partition("-")[2]


def parse(content: bytes) -> Mapping[str, Any]:
    try:
        found = json.loads(content)
    except ValueError:
        return {}
    return found if isinstance(found, dict) else {}
