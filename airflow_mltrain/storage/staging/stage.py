"""One stage, from listing the source to taking the marker away."""

import contextlib
import logging
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from airflow_mltrain.launcher.protocol.selection import Selection
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import BadArgument, Unavailable
from airflow_mltrain.model.units import show_size
from airflow_mltrain.model.urls import Url

from .copier import Copier
from .ends import Destination, File, Source, size_of
from .lock import LockLost
from .manifest import Entry, Intent, Item, Manifest, Origin
from .marker import Marker
from .patience import reporting, tidy_up
from .plan import Changes, lasting_version, plan_changes, still_ours, up_to_date
from .progress import CopyProgress, show_files, show_names
from .receipt import Receipt
from .survey import survey
from .target import FileTarget, FolderTarget, Target, Turn

log = logging.getLogger(__name__)

SAVE_SECONDS = 2.0
# However large the manifest grows, saving it takes a twentieth of the time.
PAUSE_PER_SAVE = 20
_ROUNDS = 3
_SAMPLE = 100


@dataclass(frozen=True)
class Outcome:
    copied: int
    unchanged: int
    deleted: int
    is_changed: bool = field(default=False, compare=False)
    """Whether a training would now find other content than before."""
    receipt: Receipt | None = field(default=None, compare=False)


@dataclass
class Stage:
    """Makes the destination hold the source's files.

    :param origin: Whose files these are. A stage deletes only files of its own source.
    :param into_folder: The destination is a folder, even if the source is one file.
    :param dag_run: Names the run in the destination's history.
    """

    source: Source
    destination: Destination
    selection: Selection
    origin: Origin
    into_folder: bool = False
    dag_run: str = ""
    map_index: int = -1

    def __post_init__(self) -> None:
        self._state: object = ""

    def run(self) -> Outcome:
        with reporting(lambda: str(self._state)):
            while True:
                files = self._find()
                target = self._target(files)
                try:
                    self._state = f"Waiting for a turn at {self.destination.url}."
                    with contextlib.closing(target.wait_for_turn()) as turn:
                        files = self._find() if turn.lock.had_to_wait else files
                        return self._update(target, turn, files)
                except LockLost as lost:
                    log.info("%s This one waits for it.", lost)

    def _find(self) -> list[File]:
        self._state = f"Listing {self.source.url}."
        files = survey("source", self.source, self.selection)
        if not files[0].name and files[0].size == 0:
            fault = "is an empty file. There is nothing to train on."
            raise BadArgument("source", self.source.url, fault)
        return files

    def _target(self, files: list[File]) -> Target:
        source, destination = self.source.url, self.destination.url
        is_one_file = not files[0].name
        if is_one_file and not (self.into_folder or self.destination.is_folder()):
            self._refuse_overlap(source, destination)
            return FileTarget(self.destination)
        if is_one_file and (source.name in ("", ".", "..") or "/" in source.name):
            fault = f"is a folder, and {source} has no file name."
            raise BadArgument("destination", destination, fault, "Add one.")
        self._refuse_overlap(source, destination / source.name if is_one_file else destination)
        return FolderTarget(self.destination)

    def _refuse_overlap(self, source: Url, destination: Url) -> None:
        if self.source.volume != self.destination.volume:
            return
        one, other = (
            PurePosixPath(os.path.realpath(url.path) if url.kind == "file" else f"/{url.path}")
            for url in (source, destination)
        )
        if one.is_relative_to(other) or other.is_relative_to(one):
            fix = "Name a place apart."
            raise BadArgument("destination", destination, f"overlaps the source {source}.", fix)

    def _update(self, target: Target, turn: Turn, files: list[File]) -> Outcome:
        folder = target.folder
        self._state = f"Listing {self.destination.url}."
        stored, present = Manifest.load(turn.home, turn.manifest_name), target.files()
        self._require_whole(folder, sorted(stored.entries.keys() - present.keys())[-_SAMPLE:])
        folder.sweep({*stored.entries, *stored.claims} - present.keys())
        turn.home.sweep()
        manifest = stored.holding(still_ours(stored, present, folder))
        if self.map_index >= 0 and self.origin.task:
            item = Item(self.map_index, self.origin.selection)
            self.origin = manifest.admit(self.origin, self.dag_run, item)
        marker, before = Marker(folder, target.marker_name, self.origin), manifest.contents()
        plan = self._plan(target, manifest, present, files)
        first, copied, deleted = plan, set[str](), set[str]()
        self._announce(plan, files)
        for rounds_left in reversed(range(_ROUNDS if plan.copy or plan.delete else 0)):
            self._apply(plan, target, turn, marker, manifest, present)
            copied, deleted = copied | plan.copy.keys(), deleted | {*plan.delete}
            present = self._verify(manifest, target, files)
            manifest.narrow(before)
            # One file is checked as it is read.
            if not files[0].name or _versions(latest := self._find()) == _versions(files):
                break
            if not rounds_left:
                self._settle_for(files, latest)
                break
            log.info("The source changed meanwhile, so the stage goes on.")
            files, plan = latest, self._plan(target, manifest, present, latest)
        turn.lock.confirm()
        if manifest != stored or copied:
            manifest.save(turn.home, turn.manifest_name)
        is_changed = marker.was_left or manifest.contents() != before
        marker.clear()
        receipt = Receipt(
            destination=str(self.destination.url),
            folder=folder.url.path,
            manifest=(turn.home.url / turn.manifest_name).path,
            revision=manifest.history.revision,
            fingerprint=manifest.fingerprint(),
        )
        return Outcome(len(copied), first.unchanged, len(deleted), is_changed, receipt)

    def _plan(
        self, target: Target, manifest: Manifest, present: dict[str, File], files: list[File]
    ) -> Changes:
        wanted = {target.name_for(file, self.source.url.name): file for file in files}
        current = up_to_date(manifest.entries, wanted, self.source, self.origin)
        manifest.entries.update(current)
        takes = self.selection.takes
        plan = plan_changes(wanted, present, manifest.entries, current, self.origin, takes)
        if files[0].name:
            self._refuse_links_into(target.folder, [*plan.copy, *plan.delete])
            self._require_whole(self.source, [name for name in plan.delete if takes(name)])
        return plan

    @staticmethod
    def _require_whole(end: Source, unlisted: list[str]) -> None:
        """A listing can be short without an error, so it is no reason to delete or to forget."""
        if kept := end.existing(unlisted):
            raise Unavailable(
                f"The listing of {end.url} left out {show_names(kept)}. Nothing was deleted. "
                "Run the task again."
            )

    def _refuse_links_into(self, folder: Destination, names: list[str]) -> None:
        if self.source.url.kind == folder.url.kind == "file":
            inside = f"{os.path.realpath(folder.url.path)}/"
            for url in (self.source.url / name for name in names):
                if os.path.realpath(url.path).startswith(inside):
                    fault = f"overlaps the source, whose {url} is linked to a file in it."
                    raise BadArgument("destination", folder.url, fault, "Name a place apart.")

    def _apply(
        self,
        plan: Changes,
        target: Target,
        turn: Turn,
        marker: Marker,
        manifest: Manifest,
        present: dict[str, File],
    ) -> None:
        folder, touched = target.folder, [*plan.copy, *plan.delete]
        replaced = [present[name] for name in touched if name in present]
        folder.check_fits(plan.copy, size_of(plan.copy.values()) - size_of(replaced))
        turn.lock.confirm()
        marker.set(touched)
        manifest.history = manifest.history.adding(self.dag_run, touched)
        for name, file in plan.copy.items():
            before = present[name].version if name in present else ""
            manifest.claims[name] = Intent(self.origin, file.size, before)
        manifest.save(turn.home, turn.manifest_name)
        folder.delete(plan.delete)
        for name in plan.delete:
            del manifest.entries[name]
        if plan.copy:
            self._copy(plan.copy, folder, turn, manifest)

    def _copy(
        self, files: dict[str, File], folder: Destination, turn: Turn, manifest: Manifest
    ) -> None:
        self._state = progress = CopyProgress(len(files), size_of(files.values()))
        next_save = clock.now() + SAVE_SECONDS

        def save() -> None:
            turn.lock.confirm()
            manifest.save(turn.home, turn.manifest_name)

        def tick() -> None:
            nonlocal next_save
            turn.lock.check()
            if (now := clock.now()) >= next_save:
                manifest.save(turn.home, turn.manifest_name)
                next_save = clock.now() + max(SAVE_SECONDS, PAUSE_PER_SAVE * (clock.now() - now))

        def record(original: File, copy: File, digest: str) -> None:
            versions = lasting_version(original), copy.version
            manifest.record(copy.name, Entry(self.origin, copy.size or 0, digest, *versions))

        try:
            Copier(self.source, folder, progress, record).copy(files, tick)
        except BaseException:
            tidy_up(save)
            raise
        log.info("%s", progress)

    def _verify(self, manifest: Manifest, target: Target, files: list[File]) -> dict[str, File]:
        self._state = f"Checking {self.destination.url}."
        present = target.files()
        manifest.entries, manifest.claims = still_ours(manifest, present, target.folder), {}
        wanted = {target.name_for(file, self.source.url.name) for file in files}
        if wrong := sorted(wanted - manifest.entries.keys()):
            raise Unavailable(
                f"After the copy, {target.folder.url} lacks {show_names(wrong)}, or has other "
                "content there. Does something else write to it, or does it ignore case in names?"
            )
        return present

    def _settle_for(self, staged: list[File], latest: list[File]) -> None:
        if not _versions(staged).items() <= _versions(latest).items():
            raise Unavailable(
                f"{self.source.url} changed while it was being staged, {_ROUNDS} times. "
                "Run the task again once nothing writes to it."
            )
        log.warning("%s keeps growing. Its newest files are not staged.", self.source.url)

    def _announce(self, plan: Changes, files: list[File]) -> None:
        log.info(
            "Staging %s to %s: %s to copy (%s), %s unchanged.",
            self.source.url,
            self.destination.url,
            show_files(len(plan.copy)),
            show_size(size_of(plan.copy.values())),
            f"{plan.unchanged:,}",
        )
        if idle := self.selection.unmatched([file.name or self.source.url.name for file in files]):
            log.warning("The source has no file for include=%s.", show_names(idle))
        if plan.delete:
            log.info("Deleting what the source no longer gives: %s.", show_names(plan.delete))
        for source, names in plan.overwritten.items():
            log.warning(
                "This stage overwrites %s, which came from %s. Give each source its own folder.",
                show_names(names),
                source,
            )
        if plan.strangers:
            log.warning(
                "The destination also has %s that this stage does not own, and a training will "
                "see them: %s.",
                show_files(len(plan.strangers)),
                show_names(plan.strangers),
            )


def _versions(files: Iterable[File]) -> dict[str, str]:
    return {file.name: file.version for file in files}
