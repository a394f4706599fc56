"""The launcher's own transfers beside a tuned rclone, on an Azurite that is 20 ms away.

The sides take turns, each time in a new process, and each figure is a median.
"""

import os
import resource
import shutil
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

from airflow_mltrain.launcher.checkpoints.folder import CheckpointFolder, Order
from airflow_mltrain.launcher.checkpoints.snapshots import Series, Stored
from airflow_mltrain.launcher.folder import WorkFolder
from airflow_mltrain.launcher.inputs.sources import open_source
from airflow_mltrain.launcher.process.halt import Halt
from airflow_mltrain.launcher.process.processes import Processes
from airflow_mltrain.launcher.protocol.plan import Location, Plan
from airflow_mltrain.launcher.protocol.selection import Selection
from airflow_mltrain.launcher.stores.blob import BlobStore
from benchmarks import rclone
from benchmarks.distance import ROUND_TRIP, delayed
from benchmarks.files import MIB, check_same, make_files
from benchmarks.processes import fresh_process
from benchmarks.table import Row
from tests.fixtures.storage import Azurite, run_azurite

ROUNDS = 5
SMALL_FILES = 1000, 16 * 1024
CHECKPOINTS = {"one file of 512 MiB": (1, 512 * MIB), "8 shards of 64 MiB": (8, 64 * MIB)}
PLAN = Plan("job", "g", "d", ["true"])


class Launcher:
    """The calls that a job makes, with its looks before and after, its copy and its manifest."""

    def __init__(self, server, container):
        self.signature = server.sign(container, "racwdl")
        self.place = Location("blob", f"{server.endpoint}/{container}/data", "data", "SIGNATURE")

    def prepare(self):
        os.environ["SIGNATURE"] = self.signature
        return 0, 0

    def fetch(self, folder):
        source = open_source("inputs", self.place, PLAN, Selection())
        source.look()
        source.download(str(folder), print)

    def store(self, folder):
        checkpoints, series = self._checkpoints(folder), Series(BlobStore(self.place))
        files, name = checkpoints.look().files, series.next_name("")
        sizes = checkpoints.send(Order(files, {}, sorted(files)), series.store / name)
        series.commit(name, {n: Stored(name, sizes[n], at.modified) for n, at in files.items()})

    def restore(self, folder):
        self._checkpoints(folder).restore(next(Series(BlobStore(self.place)).intact(print)))

    def _checkpoints(self, folder):
        work = WorkFolder("checkpoint_dir", str(folder), str(folder.parent))
        work.earlier.clear()  # As if the trainer had written them since.
        return CheckpointFolder(work, 0, Processes(1, Halt(PLAN)), str(folder.parent / "stage"))


class Rclone:
    """It takes no checksum of a whole file here, since the launcher does not."""

    def __init__(self, server, container):
        signed = f"{server.endpoint}/{container}?{server.sign(container, 'racwdl')}"
        self.remote, self.place = (
            {"type": "azureblob", "sas_url": signed},
            f"remote:{container}/data",
        )

    def prepare(self):
        """Give the seconds that it takes to start, which are not held against it."""
        return min(_timed(rclone.run, self.remote, "version") for _ in range(2))

    def fetch(self, folder):
        self._copy(self.place, folder)

    restore = fetch

    def store(self, folder):
        self._copy(folder, self.place)

    def _copy(self, *ends):
        options = "--no-check-dest", "--ignore-checksum", "--azureblob-disable-checksum"
        rclone.run(self.remote, "copy", *options, *ends)


def rows():
    found = _rows("1,000 files of 16 KiB", _race(_small_files, *SMALL_FILES))
    for what, shape in CHECKPOINTS.items():
        found += _rows(f"a checkpoint, {what}", _race(_checkpoint, *shape))
    return found


def _rows(what, timings):
    found = []
    for step, sides in timings.items():
        (ours, our_cpu), (other, other_cpu) = (
            map(statistics.median, zip(*sides[side], strict=True)) for side in (Launcher, Rclone)
        )
        measure = f"Launcher, Blob: {step} {what}"
        found.append(Row(measure, "s", ours, other, "tuned rclone", "as fast", other))
        found.append(Row(f"{measure}: processor time", "s", our_cpu, other_cpu, "tuned rclone"))
    return found


def _race(turns, count, size):
    timings = {}
    with (
        tempfile.TemporaryDirectory(prefix="transfers-bench-") as scratch,
        run_azurite() as near,
        delayed(urlsplit(near.endpoint).port, ROUND_TRIP) as port,
    ):
        source, copy = make_files(Path(scratch, "source"), count, size), Path(scratch, "copy")
        order = [(Launcher, Rclone), (Rclone, Launcher)]
        sides = [side for number in range(ROUNDS) for side in order[number % 2]]
        for side, step, folder in turns(Azurite(port), sides, source, copy):
            os.sync()  # Or this side would pay for what the last one wrote.
            with fresh_process() as process:
                timing = process.submit(_turn, side, step, folder).result()
            timings.setdefault(step, {}).setdefault(type(side), []).append(timing)
            print(f"{count} file(s), {step}: {type(side).__name__} {timing}", file=sys.stderr)
            if folder == copy:
                check_same(source, copy)
                shutil.rmtree(copy)
    return timings


def _small_files(server, sides, source, copy):
    client = server.client(container := server.new_bucket())
    with ThreadPoolExecutor(32) as pool:
        list(pool.map(lambda file: client.put(f"data/{file.name}", file), source.iterdir()))
    for side in sides:
        yield side(server, container), "fetch", copy


def _checkpoint(server, sides, source, copy):
    for side in sides:
        container = server.new_bucket()
        yield side(server, container), "store", source
        yield side(server, container), "restore", copy
        with server.service() as service:
            service.delete_container(container)


def _turn(side, step, folder):
    to_start = side.prepare()
    taken = _timed(getattr(side, step), folder)
    return tuple(round(whole - part, 3) for whole, part in zip(taken, to_start, strict=True))


def _timed(work, *arguments):
    """The seconds by the clock, and those of the client's processor time."""

    def now():
        usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return time.perf_counter(), sum(each.ru_utime + each.ru_stime for each in usages)

    before = now()
    work(*arguments)
    return [after - earlier for earlier, after in zip(before, now(), strict=True)]
