"""A file or a folder on this machine, as an end of a copy."""

import contextlib
import errno
import logging
import os
import random
import shutil
import stat
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from airflow_mltrain.launcher.protocol import unsized
from airflow_mltrain.launcher.protocol.descent import Descent, identity
from airflow_mltrain.launcher.protocol.selection import OURS, Selection
from airflow_mltrain.launcher.protocol.staging import is_marker, markers_over, short_hash, spoils
from airflow_mltrain.model.errors import Refused, Unavailable
from airflow_mltrain.model.units import show_size
from airflow_mltrain.model.urls import Url

from .ends import Chunks, File

log = logging.getLogger(__name__)

_CHUNK_SIZE = 2 * 2**20
_COARSEST_TIMESTAMP_NS = 2 * 10**9
_PASSING = (errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EMFILE, errno.ENFILE, errno.ENOENT)


class Disk:
    volume = "file"
    compares_content = True
    keeps_encoding = False

    def __init__(self, url: Url) -> None:
        self.url = url
        self._root = os.path.abspath(url.path)
        # Stages that share a folder must not sweep away each other's parts.
        self._part_prefix = f"{OURS}part-{short_hash(url.name)}-"
        self._leftovers: list[str] = []
        self._empty: set[str] = set()
        self._folders: set[str] = set()
        self._loops: set[tuple[int, int]] = set()

    @property
    def is_root(self) -> bool:
        return os.path.ismount(os.path.realpath(self._root))

    def parent(self) -> "Disk":
        parent = Disk(self.url.parent)
        parent._part_prefix = self._part_prefix
        return parent

    def __truediv__(self, name: str) -> "Disk":
        return Disk(self.url / name)

    def is_folder(self) -> bool:
        return os.path.isdir(self._root)

    def find(self, selection: Selection) -> list[File] | None:
        if not self.is_folder():
            return [file] if (file := self.stat("")) else None
        with self._errors("list", ""):
            real = Path(self._root).resolve()
            above = {identity(os.stat(folder)) for folder in real.parents}
            return list(self._walk("", selection, Descent.start(real), above))

    def markers_above(self, selection: Selection) -> list[Url]:
        paths, top = [self._root.lstrip("/")], Disk(Url("file", "/"))
        found = (name for name in markers_over(paths) if os.path.isfile(f"/{name}"))
        return [top.url / name for name in found if spoils(name, top.load(name) or b"", paths)]

    def existing(self, names: Iterable[str]) -> list[str]:
        """A disk lists a folder whole, or fails."""
        return []

    def is_wrapped(self, file: File) -> bool:
        return False

    def _walk(
        self, prefix: str, selection: Selection, descent: Descent, above: set[tuple[int, int]]
    ) -> Iterator[File]:
        with self._errors("list", prefix), os.scandir(self._path(prefix)) as scan:
            entries = list(scan)
        for entry in entries:
            name = prefix + entry.name
            try:
                status = entry.stat()
            except OSError as error:
                if error.errno == errno.ELOOP:
                    log.warning("Skipped %s: the link leads back to itself.", entry.path)
                elif selection.takes(name) and not selection.skips_folder(name):
                    if entry.is_symlink():
                        problem = f"Cannot follow the link {entry.path}: {error.strerror}."
                        raise Refused(problem, "Mend it, or leave it out with `exclude`.") from None
                    raise _explain(error, "read", entry.path) from None
                continue
            if stat.S_ISDIR(status.st_mode):
                if entry.is_symlink() and (identity(status) in above or descent.has_passed(status)):
                    self._warn_of_loop(entry)
                elif not selection.skips_folder(name):
                    yield from self._walk(
                        f"{name}/", selection, _into(descent, entry, status), above
                    )
            elif selection.takes(name) or is_marker(name):
                if stat.S_ISREG(status.st_mode):
                    yield _file(name, status)
                else:
                    log.warning("Skipped %s: it is not a regular file.", entry.path)

    def _warn_of_loop(self, link: os.DirEntry[str]) -> None:
        """Once, though other links may lead to it many times."""
        if (which := identity(link.stat(follow_symlinks=False))) not in self._loops:
            self._loops.add(which)
            log.warning("Skipped %s: it links to a folder that holds it.", link.path)

    def inventory(self) -> list[File]:
        files, prefixes = [], [""]
        while prefixes:
            prefix = prefixes.pop()
            # A folder that is closed to us, such as lost+found, holds nothing that we wrote.
            closed = contextlib.suppress(FileNotFoundError, PermissionError)
            with self._errors("list", prefix), closed, os.scandir(self._path(prefix)) as scan:
                if not (entries := list(scan)):
                    self._empty.add(prefix)
                for entry in entries:
                    name = prefix + entry.name
                    if entry.is_dir(follow_symlinks=False):
                        prefixes.append(f"{name}/")
                    elif entry.name.startswith(self._part_prefix):
                        self._leftovers.append(name)
                    elif not entry.name.startswith(OURS):
                        files.append(_file(name, entry.stat(follow_symlinks=False)))
        return files

    def stat(self, name: str) -> File | None:
        with self._errors("read", name), contextlib.suppress(FileNotFoundError):
            status = os.stat(self._path(name))
            if not stat.S_ISREG(status.st_mode):
                raise Refused(f"{self._path(name)} is not a regular file.", "Name another path.")
            return _file(name, status)
        return None

    def read(self, file: File, width: int = 1) -> Chunks:
        with self._errors("read", file.name), open(self._path(file.name), "rb", 0) as stream:
            left = file.size or 0
            while left and (chunk := stream.read(min(left, _CHUNK_SIZE))):
                left -= len(chunk)
                yield chunk
            now = os.fstat(stream.fileno())
        if left or not file.version.startswith(f"{now.st_size}:{now.st_mtime_ns}:"):
            raise Unavailable(
                f"{self._path(file.name)} changed while it was being staged. "
                "Run the task again once nothing writes to it."
            )

    def check_fits(self, names: Iterable[str], growth: int) -> None:
        root = Path(self._root)
        with self._errors("write", ""):
            usage = shutil.disk_usage(next(p for p in (root, *root.parents) if p.exists()))
        # Some mounts of object stores report no size at all.
        if usage.total and growth > usage.free:
            raise Refused(
                f"The disk of {self.url} is too full: the stage needs {show_size(growth)}, and "
                f"{show_size(usage.free)} is free.",
                "Free some space, or stage to another place.",
            )

    def write(
        self,
        name: str,
        chunks: Iterable[bytes],
        size: int | None,
        width: int = 1,
        gzip: bool = False,
    ) -> File:
        folder, path = name.rpartition("/")[0], self._path(name)
        part = f"{self._path(folder)}/{self._part_prefix}{random.getrandbits(64):x}"
        with self._errors("write", name):
            self._make_folder(folder)
            try:
                with open(part, "xb") as stream:
                    stream.writelines(unsized.within_room(chunks, self._path(folder), size or 0))
                os.replace(part, path)
            except BaseException:
                with contextlib.suppress(OSError):
                    os.unlink(part)
                raise
            return _file(name, os.stat(path))

    def load(self, name: str) -> bytes | None:
        with self._errors("read", name), contextlib.suppress(FileNotFoundError):
            return Path(self._path(name)).read_bytes()
        return None

    def create(self, name: str, content: bytes) -> bool:
        with self._errors("write", name):
            self._make_folder(name.rpartition("/")[0])
            try:
                with open(self._path(name), "xb") as stream:
                    stream.write(content)
            except FileExistsError:
                return False
            except OSError:
                with contextlib.suppress(OSError):
                    os.unlink(self._path(name))
                raise
        return True

    def delete(self, names: Iterable[str]) -> None:
        for name in names:
            absent = contextlib.suppress(FileNotFoundError, NotADirectoryError)
            with self._errors("delete", name), absent:
                os.unlink(self._path(name))
            self._remove_empty_folders_above(name)

    def sweep(self, absent: Iterable[str] = ()) -> None:
        with contextlib.suppress(OSError):
            self._leftovers += (
                n for n in os.listdir(self._root) if n.startswith(self._part_prefix)
            )
        self.delete(self._leftovers)
        # A loader takes an empty folder for a class with no samples.
        above = {name[: at + 1] for name in absent for at, char in enumerate(name) if char == "/"}
        for prefix in above & self._empty:
            self._remove_empty_folders_above(prefix)
        self._leftovers.clear()
        self._empty.clear()

    def _remove_empty_folders_above(self, name: str) -> None:
        with contextlib.suppress(OSError):
            while name := name.rpartition("/")[0]:
                self._folders.discard(name)
                with contextlib.suppress(FileNotFoundError):
                    os.rmdir(self._path(name))

    def _make_folder(self, name: str) -> None:
        if name in self._folders:
            return
        if name:
            self._make_folder(name.rpartition("/")[0])
            if os.path.islink(self._path(name)):
                raise Refused(
                    f"{self._path(name)} is a link, and writing through it would change files "
                    "outside the destination.",
                    "Remove the link.",
                )
        os.makedirs(self._path(name), exist_ok=True)
        self._folders.add(name)

    def _path(self, name: str) -> str:
        if ".." in name.split("/"):
            raise Refused(f"The name {name!r} would lead out of {self.url}.", "Rename that file.")
        return f"{self._root}/{name}" if name else self._root

    @contextlib.contextmanager
    def _errors(self, verb: str, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise _explain(error, verb, self._path(name)) from None
        except unsized.Endless as error:
            raise Refused(f"The source of {self._path(name)} {error}") from None


def _explain(error: OSError, verb: str, path: str) -> Exception:
    start = f"Cannot {verb} {path}: {error.strerror or error}."
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Refused(f"{start} The disk is full.", "Free some space, and run the task again.")
    if error.errno in (errno.EEXIST, errno.ENOTDIR, errno.EISDIR):
        fix = "Move one of them away."
        return Refused(f"{start} A file and a folder cannot share a name.", fix)
    return Unavailable(start) if error.errno in _PASSING else Refused(start)


def _into(descent: Descent, folder: os.DirEntry[str], status: os.stat_result) -> Descent:
    try:
        return descent.into(folder, status)
    except OSError as error:
        problem = f"Cannot list the source. {error.strerror}: {error.filename}."
        raise Refused(problem, "Leave that folder out with `exclude`.") from None


def _file(name: str, status: os.stat_result) -> File:
    # `cp -p` and `tar` set mtime back. Nothing sets ctime back.
    version = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
    is_fresh = time.time_ns() - status.st_ctime_ns < _COARSEST_TIMESTAMP_NS
    return File(name, status.st_size, version, is_fresh=is_fresh)
