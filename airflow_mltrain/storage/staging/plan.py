"""Decides what to copy and what to delete."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from .digests import digest_of
from .ends import File, Source
from .manifest import Entry, Manifest, Origin
from .progress import show_files

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Changes:
    copy: dict[str, File]
    """The source's files, by the names that they get."""
    delete: list[str]
    strangers: list[str]
    """In the destination, not in the source, and not this stage's to delete."""
    unchanged: int
    overwritten: dict[str, list[str]]
    """By their source, the files to copy that another task has staged."""


def still_ours(manifest: Manifest, present: dict[str, File], folder: Source) -> dict[str, Entry]:
    """The entries of the files that are in the destination just as a stage left them."""
    ours, doubtful = {}, {}
    for name, file in present.items():
        entry, intent = manifest.entries.get(name), manifest.claims.get(name)
        if entry and file.version and file.version == entry.written_version:
            ours[name] = entry
        elif intent and intent.size in (file.size, None) and file.version != intent.replaces:
            ours[name] = Entry(intent.origin, file.size or 0, "", "", file.version)
        elif entry and entry.digest and file.size == entry.size:
            doubtful[name] = file
    for name in _with_same_content(folder, doubtful, manifest.entries):
        ours[name] = manifest.entries[name]._replace(written_version=present[name].version)
    return ours


def up_to_date(
    ours: dict[str, Entry], wanted: dict[str, File], source: Source, origin: Origin
) -> dict[str, Entry]:
    """Those of our entries that hold what the source holds now."""
    current, doubtful = {}, {}
    for name, file in wanted.items():
        if not (entry := ours.get(name)) or not entry.digest:
            continue
        same_version = file.version and file.version == entry.source_version
        if same_version and entry.origin.source == origin.source:
            current[name] = entry if entry.origin.task else entry._replace(origin=origin)
        elif source.compares_content and file.size in (entry.size, None):
            doubtful[name] = file
    for name in _with_same_content(source, doubtful, ours):
        version = lasting_version(wanted[name])
        current[name] = ours[name]._replace(origin=origin, source_version=version)
    return current


def plan_changes(
    wanted: dict[str, File],
    present: dict[str, File],
    ours: dict[str, Entry],
    current: dict[str, Entry],
    origin: Origin,
    takes: Callable[[str], bool],
) -> Changes:
    def is_withdrawn(name: str) -> bool:
        """Gone from its source, or no longer selected by the task that took it."""
        if name not in ours or (writer := ours[name].origin).source != origin.source:
            return False
        return takes(name) or (bool(origin.task) and writer.task == origin.task)

    unwanted = sorted(present.keys() - wanted.keys())
    copy = {name: file for name, file in wanted.items() if name not in current}
    overwritten: dict[str, list[str]] = {}
    for name in sorted(copy.keys() & ours.keys()):
        if (writer := ours[name].origin).source != origin.source and writer.task != origin.task:
            overwritten.setdefault(writer.source, []).append(name)
    return Changes(
        copy=copy,
        unchanged=len(current),
        overwritten=overwritten,
        delete=[name for name in unwanted if is_withdrawn(name)],
        strangers=[name for name in unwanted if not is_withdrawn(name)],
    )


def lasting_version(file: File) -> str:
    """The version to remember. With none, the next stage compares the content."""
    return "" if file.is_fresh else file.version


def _with_same_content(end: Source, files: dict[str, File], entries: dict[str, Entry]) -> list[str]:
    if files:
        log.info("Reading %s of %s to see what changed.", show_files(len(files)), end.url)
    with ThreadPoolExecutor(8) as pool:
        digests = pool.map(lambda file: digest_of(end, file), files.values())
        return [name for name, d in zip(files, digests, strict=True) if d == entries[name].digest]
