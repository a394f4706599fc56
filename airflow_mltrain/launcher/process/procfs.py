"""What Linux tells about processes. Elsewhere, each function finds nothing."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Iterable, NamedTuple


class Process(NamedTuple):
    pid: int
    parent: int
    group: int
    session: int
    is_zombie: bool


class Usage(NamedTuple):
    cpu_seconds: float
    memory: int


def is_available() -> bool:
    try:
        return os.readlink("/proc/self") == str(os.getpid())
    except OSError:
        return False


def descendants() -> list[Process]:
    if not is_available():
        return []
    children: dict[int, list[Process]] = {}
    for pid in _candidates():
        fields = _read(f"/proc/{pid}/stat").rpartition(")")[2].split()
        if fields:
            parent, group, session = map(int, fields[1:4])
            # A process whose first thread has ended shows as a zombie while the others run.
            is_zombie = fields[0] == "Z" and int(fields[17]) <= 1
            process = Process(int(pid), parent, group, session, is_zombie)
            children.setdefault(parent, []).append(process)
    found = children.pop(os.getpid(), [])
    for process in found:
        found.extend(children.pop(process.pid, []))
    return found


def _candidates() -> Iterable[str]:
    """A large node has thousands of processes, so name them all only as a last resort."""
    own = str(os.getpid())
    if not os.path.exists(f"/proc/{own}/task/{own}/children"):
        return filter(str.isdigit, os.listdir("/proc"))
    found: set[str] = set()
    # Our own list is read again, for a process whose parent ended during the walk.
    while waiting := _children(own) - found:
        while waiting:
            found.add(pid := waiting.pop())
            waiting |= _children(pid) - found
    return found


def _children(pid: str) -> set[str]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return set()
    return {child for at in threads for child in _read(f"/proc/{pid}/task/{at}/children").split()}


def usage() -> Usage:
    """Of all that we have started. The time includes that of processes which have ended."""
    own, ticks, private, shared = os.times(), 0, 0, 0
    for process in descendants():
        ticks += sum(map(int, _read(f"/proc/{process.pid}/stat").rpartition(")")[2].split()[11:15]))
        # `smaps_rollup` is more exact, and stalls a large process while it is read.
        if pages := _read(f"/proc/{process.pid}/statm").split():
            private += int(pages[1]) - int(pages[2])
            shared = max(shared, int(pages[2]))
    seconds = own.children_user + own.children_system + ticks / os.sysconf("SC_CLK_TCK")
    return Usage(seconds, (private + shared) * os.sysconf("SC_PAGE_SIZE"))


def files_being_written(pids: Iterable[int], folder: str, counts_appends: bool) -> set[str]:
    """Files in `folder` that are open for writing."""
    prefix, names = os.path.realpath(folder) + "/", set()
    for pid in pids:
        with suppress(OSError):
            for number in os.listdir(f"/proc/{pid}/fd"):
                with suppress(OSError, KeyError):
                    path = os.readlink(f"/proc/{pid}/fd/{number}")
                    if path.startswith(prefix):
                        flags = int(_table(f"/proc/{pid}/fdinfo/{number}")["flags:"], 8)
                        counts = counts_appends or not flags & os.O_APPEND
                        if flags & (os.O_WRONLY | os.O_RDWR) and counts:
                            names.add(path[len(prefix) :])
    return names


def is_python(pid: int) -> bool:
    """False for one that has ended."""
    return os.path.basename(_link(f"/proc/{pid}/exe")).startswith("python")


def working_directory(pid: int) -> str:
    return _link(f"/proc/{pid}/cwd")


def variable(pid: int, name: str) -> str:
    """As the process was started with it."""
    pairs = (each.partition("=") for each in _read(f"/proc/{pid}/environ").split("\0"))
    return next((value for found, _, value in pairs if found == name), "")


def handled_signals(pid: int) -> set[int]:
    """Those that it catches or ignores."""
    status = _table(f"/proc/{pid}/status")
    mask = int(status.get("SigCgt:", "0"), 16) | int(status.get("SigIgn:", "0"), 16)
    return {number for number in range(1, 65) if mask >> (number - 1) & 1}


def out_of_memory_kills(root: str = "") -> int:
    """How many processes of our cgroup the kernel has killed for want of memory."""
    for line in _read(f"{root}/proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            mount, name = f"{root}/sys/fs/cgroup", "memory.events"
        elif "memory" in controllers.split(","):
            mount, name = f"{root}/sys/fs/cgroup/memory", "memory.oom_control"
        else:
            continue
        # A container sees its own cgroup at the top of the mount, whatever its name on the host.
        for folder in (mount + group, mount):
            count = _table(f"{folder}/{name}").get("oom_kill")
            if count:
                return int(count)
    return 0


def _table(path: str) -> dict[str, str]:
    rows = (line.split() for line in _read(path).splitlines())
    return {row[0]: row[1] for row in rows if len(row) == 2}


def _link(path: str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""


def _read(path: str) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode(errors="replace")
    except OSError:
        return ""
