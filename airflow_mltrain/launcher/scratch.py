"""The launcher's own folder on the node, which is never removed with the only copy of an output.

A launcher holds a lock on the folder while it lives. A note in it says where output lies that is
not stored yet, so that whoever finds the folder abandoned can store that first.
"""

from __future__ import annotations

import glob
import json
import os
import shutil
import time
from contextlib import suppress
from dataclasses import asdict
from typing import Callable

from .files import is_within, try_flock, walk
from .names import numbered_checkpoints
from .protocol.plan import Location, Plan
from .protocol.shell import scratch_name
from .stores import Store, StoreError, open_store

_NOTE = "unstored.json"
_RESERVE = "reserve"
_RESERVE_SIZE = 2**20
_KEPT_FOR = 7 * 86400
_PATIENCE = 10.0
"""Seconds to wait for the launcher of the task's last job to let go."""


class Scratch:
    def __init__(
        self, plan: Plan, rank: int | None, records: Store | None, say: Callable[[str], None]
    ) -> None:
        if not plan.work_dir:
            import tempfile

            self.path = os.path.realpath(tempfile.mkdtemp(prefix="mltrain-"))
        else:
            _clear_others(plan, say)
            # The same path at each start, because checkpoints often hold absolute paths.
            folder = os.path.join(os.path.realpath(plan.work_dir), scratch_name(rank))
            self.path = _claim(folder, records, say)
        with suppress(OSError), open(os.path.join(self.path, _RESERVE), "wb") as reserve:
            reserve.write(os.urandom(_RESERVE_SIZE))

    def free_reserve(self) -> None:
        """Make room for the report on a disk that the command has filled."""
        with suppress(OSError):
            os.unlink(os.path.join(self.path, _RESERVE))

    def guard(self, output: str, holds_checkpoints: bool, records: Location, name: str) -> None:
        """From now on, what is written in `output` goes to `name` in `records` if we are killed."""
        if is_within(output, self.path):
            note = {
                "version": 1,
                "output": output[len(self.path) :],
                "holds_checkpoints": holds_checkpoints,
                "records": asdict(records),
                "name": name,
            }
            with open(os.path.join(self.path, _NOTE), "w") as file:
                json.dump(note, file)

    def release(self) -> None:
        """The output is stored, or there is none."""
        with suppress(FileNotFoundError):
            os.unlink(os.path.join(self.path, _NOTE))

    def remove(self) -> None:
        if not os.path.exists(os.path.join(self.path, _NOTE)):
            _remove(self.path)


def clear_abandoned(work_dir: str, say: Callable[[str], None] = lambda text: None) -> None:
    """Remove the folders that no launcher holds. One stays if its output cannot be stored."""
    for folder in glob.glob(os.path.join(glob.escape(work_dir), "mltrain-*", "")):
        with suppress(OSError):
            if (lock := _lock(folder)) is not None:
                _clear(folder.rstrip("/"), None, say)
                os.close(lock)


def _clear_others(plan: Plan, say: Callable[[str], None]) -> None:
    """Where the service does not remove a task's folder, the node's later tasks do."""
    for work_dir in glob.glob(plan.other_work_dirs) if plan.other_work_dirs else ():
        if work_dir != plan.work_dir:
            clear_abandoned(work_dir, say)
            with suppress(OSError):
                os.rmdir(work_dir)


def _claim(folder: str, records: Store | None, say: Callable[[str], None]) -> str:
    give_up = time.monotonic() + _PATIENCE
    while True:
        # Another task's launcher may remove an empty folder at any moment.
        with suppress(FileNotFoundError):
            os.makedirs(folder, exist_ok=True)
            lock = _lock(folder)
            if lock is not None and os.path.samestat(os.fstat(lock), os.stat(folder)):
                if not os.listdir(folder):
                    return folder
                if not _clear(folder, records, say):
                    os.rename(folder, aside := f"{folder}-{os.urandom(4).hex()}")
                    say(f"What an earlier start left stays on this node, in {aside}.")
            elif time.monotonic() > give_up:
                say(f"Another launcher is using {folder}, so this start has other paths.")
                folder += f"-{os.urandom(4).hex()}"
            else:
                time.sleep(0.05)
            if lock is not None:
                os.close(lock)


def _lock(folder: str) -> int | None:
    descriptor = os.open(folder, os.O_RDONLY)
    with suppress(OSError):  # A network share may have no such locks.
        if not try_flock(descriptor):
            os.close(descriptor)
            return None
    return descriptor


def _clear(folder: str, records: Store | None, say: Callable[[str], None]) -> bool:
    try:
        _store_output(folder, records, say)
    except (OSError, StoreError):
        if time.time() - os.path.getmtime(folder) < _KEPT_FOR:
            return False
        say(f"Deleting {folder}, which holds output that could not be stored for a week.")
    _remove(folder)
    return not os.path.exists(folder)


def _remove(folder: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    # What is left is in folders that the command made read-only.
    for parent, names, _ in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            if not os.path.islink(path):
                with suppress(OSError):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)


def _store_output(folder: str, records: Store | None, say: Callable[[str], None]) -> None:
    path = os.path.join(folder, _NOTE)
    try:
        with open(path) as file:
            note, since = json.load(file), os.stat(path).st_mtime_ns
    except (FileNotFoundError, ValueError):
        return
    output = folder + note["output"]
    written = walk(output)
    names = {name for name, status in written.items() if status.st_ctime_ns >= since}
    if note["holds_checkpoints"]:
        # The last file may be the model, which no snapshot has yet.
        last = max(names, key=lambda name: written[name].st_mtime_ns, default="")
        numbered = numbered_checkpoints(names, "", ())
        names.difference_update(*(inside for path, inside in numbered.items() if path != last))
    if not names:
        return
    if not records:
        if (location := Location(**note["records"])).kind != "path":
            raise StoreError("Only a job of its own task may write in its storage.")
        records = open_store(location, "")
    with suppress(OSError):
        os.unlink(os.path.join(folder, _RESERVE))
    (kept := records / note["name"]).move(output, names)
    uri = kept.location.uri
    say(f"An earlier start was killed. The {len(names)} file(s) of its output are kept in {uri}.")
