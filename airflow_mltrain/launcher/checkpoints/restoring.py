"""Puts a snapshot's files back in a folder as they were: links as links, and with their times."""

from __future__ import annotations

import os
import stat
import time

from ..files import is_within
from ..folder import SET_ASIDE
from ..names import ancestors, parent
from ..stores.base import local_path
from .snapshots import Snapshot, Stored


def put_back(snapshot: Snapshot, folder: str, keeps_newer: bool) -> list[str]:
    """On a mount, files outlast their node. Return where the newer ones among them went."""
    now, wanted, set_aside = time.time_ns(), {}, []
    for name, stored in snapshot.files.items():
        path = local_path(folder, name)
        if os.path.lexists(path):
            status = os.lstat(path)
            if keeps_newer and _is_same(stored, status):
                continue
            if keeps_newer and status.st_mtime_ns > stored.modified:
                set_aside.append(local_path(folder, f"{SET_ASIDE}{now // 10**9}/{name}"))
                os.replace(path, set_aside[-1])
            else:
                os.unlink(path)  # A link would be written through.
        wanted[name] = stored
    snapshot._replace(files=wanted).download(folder)

    times: dict[str, int] = {}
    for name, stored in wanted.items():
        if stored.link is not None:
            os.symlink(_moved(stored.link, snapshot.folder, folder), os.path.join(folder, name))
        # Plain files have no times, and with equal ones their numbers decide which is newest.
        times[name] = stored.modified or now
        # Hugging Face rotates its checkpoints by the times of their folders.
        for above in ancestors(parent(name))[1:]:
            times[above] = max(times.get(above, 0), times[name])
    for name, modified in times.items():
        os.utime(os.path.join(folder, name), ns=(modified, modified), follow_symlinks=False)
    return set_aside


def _is_same(stored: Stored, status: os.stat_result) -> bool:
    if stored.link is not None:
        return stat.S_ISLNK(status.st_mode) and status.st_mtime_ns == stored.modified
    return status.st_size == stored.size and stored.modified in (0, status.st_mtime_ns)


def _moved(link: str, earlier_folder: str | None, folder: str) -> str:
    """Another task's folder is elsewhere, and an absolute link into it must follow."""
    if earlier_folder and is_within(link, earlier_folder):
        return folder + link[len(earlier_folder) :]
    return link
