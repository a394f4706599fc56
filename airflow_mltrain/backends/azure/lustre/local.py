"""On `conn_id="local"`, a folder plays the file system, under the same rules of ownership."""

import fcntl
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from airflow_mltrain.config import settings
from airflow_mltrain.config.connections import LOCAL
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import BadArgument, Reason, Refused, TrainingFailed
from airflow_mltrain.model.formats import Handle, Json, Unreadable
from airflow_mltrain.model.resources import FilesystemHandle
from airflow_mltrain.model.results import Deletion
from airflow_mltrain.model.urls import local_stand_in

from .arguments import parse_name
from .release import Release
from .spec import Claim, FilesystemSpec
from .tags import Tags

_log = logging.getLogger(__name__)


class _Record(Handle, frozen=True, tag="local filesystem"):
    tags: dict[str, str]
    container: str | None
    imported: dict[str, str]


@dataclass
class LocalFilesystem:
    name: str
    tags: Tags | None = None
    container: str | None = None
    """The folder that plays the container to import from and export to."""
    imported: dict[str, str] = field(default_factory=dict)
    """The stamp that each imported file had. As in Azure, it is exported only once it changes."""

    @classmethod
    def read(cls, name: str) -> Self:
        found = cls(parse_name("filesystem", name))
        try:
            stored = _Record.read(found.record.read_bytes())
        except FileNotFoundError:
            return found
        except Unreadable as error:
            raise Refused(
                f"The file {found.record} cannot be read: {error}.", "Delete it."
            ) from None
        return cls(name, Tags.read(stored.tags), stored.container, stored.imported)

    @property
    def folder(self) -> Path:
        return _home() / self.name

    @property
    def record(self) -> Path:
        return _home() / f"{self.name}.json"

    def save(self, tags: Tags) -> None:
        self.tags = tags
        draft = self.record.with_suffix(".tmp")
        draft.write_text(_Record(tags.write(), self.container, self.imported).to_text())
        draft.replace(self.record)

    def import_from(self, container: Path, prefix: str) -> None:
        for file in _files(container / prefix):
            path = file.relative_to(container)
            _copy(file, self.folder / path)
            self.imported[str(path)] = _stamp(self.folder / path)

    def export_to(self, container: Path, folder: str) -> None:
        for file in _files(self.folder / folder.lstrip("/")):
            path = file.relative_to(self.folder)
            if self.imported.get(str(path)) != _stamp(file):
                _copy(file, container / path)


def all_filesystems() -> Iterator[LocalFilesystem]:
    for record in sorted(_home().glob("*.json")):
        try:
            yield LocalFilesystem.read(record.stem)
        except Refused as error:
            _log.warning("%s", error)


def provision(spec: FilesystemSpec, claim: Claim) -> FilesystemHandle:
    container, prefix = _locate(spec)
    if container and prefix and next(_files(container / prefix), None) is None:
        fix = "Correct it, or stage the data first."
        raise BadArgument("import_from", str(container / prefix), "holds no files.", fix)
    with _locked(spec.name) as found:
        if found.folder.exists() and not found.tags:
            return handle(spec, lease="")
        found.container = str(container) if container else found.container
        tags = (found.tags or spec.first_tags(claim)).exporting(spec.export)
        found.save(tags := tags.leased(claim.lease, claim.expires, clock.now()))
        found.folder.mkdir(exist_ok=True)
        if container:
            found.import_from(container, prefix)
            found.save(tags)
    return handle(spec, claim.lease)


def handle(spec: FilesystemSpec, lease: str) -> FilesystemHandle:
    folder = LocalFilesystem(spec.name).folder
    return FilesystemHandle(
        name=spec.name,
        mount_path=str(folder),
        data_path=str(folder / _locate(spec)[1]),
        capacity_tib=spec.capacity,
        conn_id=LOCAL,
        lease=lease,
    )


def render(spec: FilesystemSpec) -> Json:
    container, prefix = _locate(spec)
    source = str(container / prefix) if container else None
    return {"folder": str(LocalFilesystem(spec.name).folder), "copy_from": source}


def remove(name: str, release: Release) -> Deletion:
    with _locked(name) as found:
        if not found.tags and not found.folder.exists():
            return Deletion(True, f"The file system {name!r} is gone.")
        tags = release.admit(name, found.tags)
        if isinstance(tags, Deletion):
            return tags
        if folder := release.folder_to_export(tags):
            if not found.container:
                raise Refused(
                    f"{name!r} has nowhere to export to, since it was created without "
                    "`import_from`. It was not deleted.",
                    "Copy the data, then pass export=False.",
                )
            found.save(tags := tags.exporting(folder))
            found.export_to(Path(found.container), folder)
        if outcome := release.still_needed(name, tags, folder):
            found.save(tags.released(release.lease or ""))
            return outcome
        if found.folder.exists():
            shutil.rmtree(found.folder)
        found.record.unlink()
    return Deletion(True, f"The file system {name!r} is gone.", folder)


def _home() -> Path:
    return settings.local_root() / "filesystems"


@contextmanager
def _locked(name: str) -> Iterator[LocalFilesystem]:
    _home().mkdir(parents=True, exist_ok=True)
    with open(_home() / ".lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield LocalFilesystem.read(name)


def _locate(spec: FilesystemSpec) -> tuple[Path | None, str]:
    """The folder that plays the container, and the data's path in it."""
    if (source := spec.source) is None:
        return None, ""
    if source.kind not in ("azure", "file"):
        raise BadArgument("import_from", source, "is neither in Azure Blob nor a local path.")
    path = local_stand_in(source, settings.local_root())
    if _home().is_relative_to(path):
        raise BadArgument("import_from", source, "holds `local_root`, and so the file system too.")
    buckets = settings.local_root() / "buckets" / "azure"
    if buckets not in path.parents:
        return path.parent, path.name
    container, *inside = path.relative_to(buckets).parts
    return buckets / container, "/".join(inside)


def _files(path: Path) -> Iterator[Path]:
    return filter(Path.is_file, path.rglob("*") if path.is_dir() else [path])


def _copy(file: Path, copy: Path) -> None:
    try:
        if not copy.exists() or _stamp(copy) != _stamp(file):
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
            shutil.copystat(file, copy)
    except OSError as error:
        message = f"Could not copy {file} to {copy}, so nothing was deleted: {error}"
        raise TrainingFailed(Reason.STORAGE, message) from None


def _stamp(file: Path) -> str:
    status = file.stat()
    return f"{status.st_size}@{status.st_mtime_ns}"
