"""The launcher's checkpoints on real folders, with a test's clock, ranks and processes."""

import errno
import json
import os
from types import SimpleNamespace

from airflow_mltrain.launcher.checkpoints import folder, lineage, pace, ranks, timing
from airflow_mltrain.launcher.checkpoints.keeper import Checkpoints
from airflow_mltrain.launcher.folder import WorkFolder
from airflow_mltrain.launcher.node import Node
from airflow_mltrain.launcher.process.processes import Ending
from airflow_mltrain.launcher.protocol.plan import Location, Plan
from airflow_mltrain.launcher.stores.path import PathStore

QUIET = 5.0


class World:
    """One place in storage, and a clock that moves only when it is told to."""

    def __init__(self, root, monkeypatch):
        self.root, self.place = root, root / "place"
        self.now = 1_800_000_000.0
        self.cpu_seconds = 0.0
        self.before_each_change = lambda: None
        """Called before each file is written to storage, or deleted there."""
        self._disks = {}
        clock = SimpleNamespace(
            time=lambda: self.now, monotonic=lambda: self.now, thread_time=lambda: self.cpu_seconds
        )
        for module in (lineage, pace, ranks, timing):
            monkeypatch.setattr(module, "time", clock)
        monkeypatch.setattr(folder, "is_disk_full", lambda path: self._disks[path].room == 0)
        monkeypatch.setattr(folder, "free_bytes", lambda path: self._disks[path].room)

    def new_disk(self, skew):
        disk = Disk(self, self.root / f"node-{len(self._disks)}", skew)
        self._disks[str(disk.folder)] = disk
        return disk

    def start(self, **fields):
        return Start(self, **fields)


class Storage(PathStore):
    def __init__(self, world):
        super().__init__(Location("path", str(world.place), str(world.place)))
        self._world = world

    def write(self, name, content):
        self._world.before_each_change()
        super().write(name, content)

    def delete(self, names):
        for name in list(names):
            self._world.before_each_change()
            super().delete([name])

    def upload(self, folder, names):
        for name in list(names):
            self._world.before_each_change()
            super().upload(folder, [name])

    def move(self, folder, names):
        self.upload(folder, names)


class Disk:
    """One node's checkpoint folder, and the processes that write in it."""

    def __init__(self, world, scratch, skew):
        self.scratch, self.folder = scratch, scratch / "checkpoints"
        self.room = 2**40
        self.open = set()
        self.is_alive = True
        self._world, self._skew = world, skew

    def writing_in(self, folder, counts_appends=False):
        return set(self.open)

    def is_running(self):
        return self.is_alive

    def write(self, name, content, mode="wb"):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        fits = content[: self.room]
        with path.open(mode) as file:
            file.write(fits)
        self.room -= len(fits)
        self._world.now += 1e-4
        os.utime(path, (self._world.now + self._skew,) * 2)
        if fits != content:
            raise OSError(errno.ENOSPC, "No space left on device")


class Team:
    """Calls the other ranks' handlers in place of a socket. Rank 0 goes first in `agree`."""

    def __init__(self, rank, shared):
        self.rank, self._shared = rank, shared

    def agree(self, topic, value):
        return self._shared.setdefault(topic, value)

    def serve(self, what, handler):
        self._shared[what, self.rank] = handler

    def ask(self, what, arguments, patience=None):
        return {
            rank: _through_json(self._shared[what, rank](*_through_json(given)))
            for rank, given in sorted(arguments.items(), reverse=True)
        }


def _through_json(value):
    return json.loads(json.dumps(value))


class Start:
    """One start of a job, on new nodes, which have restored their checkpoint."""

    def __init__(self, world, instance="", duplicates=(), succeeded=(), skew=0.0, **fields):
        defaults = {"job": "task-1", "generation": "g1", "digest": "d1", "command": []}
        plan = Plan(**{**defaults, **fields})
        self.world, self.said = world, []
        self.disks = [world.new_disk(skew * rank) for rank in range(plan.nodes)]
        log = SimpleNamespace(say=self.said.append, warn=self.said.append)
        halt = SimpleNamespace(run=lambda step: step())
        records = SimpleNamespace(
            duplicates=lambda: set(duplicates), success_of=succeeded.__contains__
        )
        shared, self._keepers = {}, []
        for rank, disk in enumerate(self.disks):
            scratch, team = SimpleNamespace(path=str(disk.scratch)), Team(rank, shared)
            node = Node(plan, instance, scratch, None, log, halt, disk, team, records)
            work = WorkFolder("checkpoint_dir", str(disk.folder), scratch.path)
            self._keepers.append(Checkpoints(node, work, Storage(world), QUIET, {}))
        self.resume_from = [keeper.restore() for keeper in self._keepers]
        self.folder = self.disks[0].folder

    @property
    def log(self):
        return "\n".join(self.said)

    def write(self, **files):
        for name, text in files.items():
            if text is None:
                (self.folder / name).unlink()
            else:
                self.disks[0].write(name, text if isinstance(text, bytes) else text.encode())
        return self

    def poll(self):
        self._keepers[0].poll()

    def wait(self, seconds):
        until = self.world.now + seconds
        while self.world.now < until:
            self.poll()
            self.world.now += 0.25
        return self

    def save(self, **files):
        return self.write(**files).wait(QUIET + 1)

    def tell_to_stop(self):
        for keeper in self._keepers:
            keeper.folder.note_stop()
        return self

    def end(self, code, reason=None, ran_out_of_room=False):
        for disk, keeper in zip(self.disks, self._keepers, strict=True):
            disk.open.clear()
            disk.is_alive = False
            keeper.folder.note_end(Ending(code, code, False), ran_out_of_room)
        self._keepers[0].save_last()
        self._keepers[0].close(reason or ("exit_code" if code else None))
        return self
