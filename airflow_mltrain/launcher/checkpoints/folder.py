"""One rank's checkpoint folder: it looks at its files, restores them, and sends them to storage."""

from __future__ import annotations

import os
import shutil
import signal
import stat
from contextlib import suppress
from typing import Callable, Dict, Mapping, NamedTuple, Tuple

from ..files import free_bytes, is_disk_full, is_within
from ..folder import WorkFolder
from ..names import evidence, is_log, is_note
from ..process.processes import Ending, Processes
from ..stores import Store
from ..stores.base import local_path
from . import formats
from .look import RESTORED, File, Files, Part, Phase
from .restoring import put_back
from .snapshots import Snapshot

Sizes = Dict[str, int]
_Version = Tuple[int, int, int]


class Order(NamedTuple):
    """One rank's share of a snapshot."""

    exact: Files
    """If one of these is not as it was seen, the snapshot is not made."""
    extra: Files
    """If one of these is not, and is no log, it is left out."""
    uploads: list[str]


def phase_after(ending: Ending, saved_when_told: bool | None) -> Phase:
    """`saved_when_told` is None if the command was never told to stop."""
    code = ending.last_code
    # Above 128, a shell reports a signal. But 143 is also what handlers of SIGTERM exit with.
    is_own_exit = 0 <= code < 128 or (code == 128 + signal.SIGTERM and saved_when_told)
    if ending.ran_out_of_memory or not is_own_exit:
        return "killed"
    if saved_when_told is None:
        return "exited" if code else "finished"
    return "saved" if saved_when_told else "exited"


class CheckpointFolder:
    def __init__(self, folder: WorkFolder, rank: int, processes: Processes, stage: str) -> None:
        self.path = folder.path
        self.work = folder
        self._rank = rank
        self._processes = processes
        self._stage = stage
        self._files: Files = {}
        self._restored: set[_Version] = set()
        self._phase: Phase | None = None
        self._ran_out_of_room = False
        self._when_told: tuple[Files, set[str]] | None = None

    def restore(self, snapshot: Snapshot) -> list[str]:
        """Return the paths to which newer files of the same names were moved."""
        set_aside = put_back(snapshot, self.path, keeps_newer=not self.work.is_ours)
        self.work.earlier = {at for at in self.work.earlier if at[0] not in snapshot.files}
        self._files = {name: file._replace(rank=RESTORED) for name, file in self._scan().items()}
        self._restored = {file[:3] for file in self._files.values()}
        return set_aside

    def was_restored(self, status: os.stat_result) -> bool:
        """Whether this is a file that came from the snapshot, and has not changed."""
        return _version(status) in self._restored

    def look(self) -> Part:
        self._files = files = self._scan()
        being_written = self._processes.writing_in(self.path) if files else set()
        # Asked last, since the death of a process closes its files too.
        is_running = self._when_told is None and self._processes.is_running()
        phase = self._phase or ("running" if is_running else "killed")
        is_full = self._ran_out_of_room or is_disk_full(self.path)
        return Part(files, sorted(being_written), phase, is_full)

    def note_stop(self) -> None:
        """Call this just before SIGTERM, to tell a last save from one that was cut off."""
        self._when_told = self._scan(), self._processes.writing_in(self.path)

    def note_end(self, ending: Ending, ran_out_of_room: bool) -> None:
        saved_when_told = None
        if self._when_told:
            before, open_then = self._when_told
            files = self._scan()
            saved_when_told = any(
                before.get(name) != files[name] and not (name in open_then or is_note(name))
                for name in evidence(files)
            )
        self._phase, self._ran_out_of_room = phase_after(ending, saved_when_told), ran_out_of_room

    def send(self, order: Order, target: Store) -> Sizes | None:
        """Return the size of each file that was stored, or None if an exact one has changed."""
        wanted = {**order.extra, **order.exact}
        has_room = free_bytes(self.path) >= 3 * sum(wanted[name].size for name in order.uploads)
        if self._phase is not None and self.work.is_ours:
            # Nothing writes here any more, so a copy would only keep the last save waiting.
            return self._send_in_place(order, target.upload if has_room else target.move)
        if not has_room:
            return self._send_in_place(order, target.upload)
        try:
            return self._send_copies(order, target)
        finally:
            shutil.rmtree(self._stage, ignore_errors=True)

    def _send_copies(self, order: Order, target: Store) -> Sizes | None:
        """Links outlast a rotation, and quick copies outlast the next save during a slow upload."""
        pins, copies = os.path.join(self._stage, "pins"), os.path.join(self._stage, "copies")
        for name in order.uploads:
            _pin(os.path.realpath(os.path.join(self.path, name)), local_path(pins, name))
        if not _are_as_seen(order.exact, self.path):
            return None
        sizes = {}
        for name in order.uploads:
            with suppress(FileNotFoundError):
                shutil.copyfile(os.path.join(pins, name), local_path(copies, name))
                seen = order.exact.get(name) or order.extra[name]
                if (name in order.extra and is_log(name)) or _are_as_seen({name: seen}, pins):
                    sizes[name] = os.path.getsize(os.path.join(copies, name))
            if name in order.exact and name not in sizes:
                return None
        shutil.rmtree(pins, ignore_errors=True)
        target.move(copies, sizes)
        return sizes

    def _send_in_place(self, order: Order, send: Callable[[str, Files], None]) -> Sizes | None:
        has_ended = self._phase is not None
        # A log that grows would not match its size in the manifest.
        wanted = {n: at for n, at in order.extra.items() if has_ended or not is_log(n)}
        wanted.update(order.exact)
        files = {name: wanted[name] for name in order.uploads if name in wanted}
        try:
            send(self.path, files)
        except Exception:
            if _are_as_seen(files, self.path):
                raise
            return None
        if not _are_as_seen(order.exact, self.path):
            return None
        return {name: at.size for name, at in files.items() if _are_as_seen({name: at}, self.path)}

    def _scan(self) -> Files:
        known, files = self._files, {}
        for name, status in self.work.files(self._stays_a_link).items():
            file = known.get(name)
            files[name] = (
                file if file and file[:3] == _version(status) else self._read(name, status)
            )
        return files

    def _read(self, name: str, status: os.stat_result) -> File:
        path, file = os.path.join(self.path, name), File(*_version(status), self._rank)
        if not stat.S_ISLNK(status.st_mode):
            return file._replace(condition=formats.condition(path), pointer=formats.pointer(path))
        try:
            return file._replace(link=os.readlink(path))
        except OSError:
            return file._replace(link="", condition=formats.CUT)

    def _stays_a_link(self, path: str) -> bool:
        """What a link reaches outside the folder would not be there on the next node."""
        return is_within(os.path.realpath(path), self.path) or not os.path.exists(path)


def _version(status: os.stat_result) -> _Version:
    return status.st_size, status.st_mtime_ns, status.st_ino


def _are_as_seen(files: Mapping[str, File], folder: str) -> bool:
    try:
        return all(
            file[:3] == _version(os.stat(f"{folder}/{name}", follow_symlinks=file.link is None))
            for name, file in files.items()
        )
    except (FileNotFoundError, NotADirectoryError):
        return False


def _pin(path: str, pin: str) -> None:
    try:
        os.link(path, pin)
    except OSError:
        os.symlink(path, pin)
