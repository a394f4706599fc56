"""Times the launcher beside the bare command: `python -m benchmarks.launcher`.

The two take turns, the launcher stores to a folder, and each figure is a median. Processor time is
given too, because other work on the machine hardly changes it.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from airflow_mltrain.backends.zipapp import launcher_zipapp
from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.launcher.protocol.plan import Location, Plan

LINE = 100
PRINTS = f"line = 'x' * {LINE - 1}\nfor _ in range({{}}): print(line)"
BUFFERED, UNBUFFERED = {"PYTHONUNBUFFERED": ""}, {"PYTHONUNBUFFERED": "1"}


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mib: float = 0.0
    stored_bytes: int = 0


def timed(command, env, folder, watch=None):
    """Run with output into a file. `watch` is called now and then with the process."""
    with (folder / "stdout").open("wb") as stdout:
        before, started = os.times(), time.perf_counter()
        process = subprocess.Popen(command, stdout=stdout, env={"PATH": os.environ["PATH"], **env})
        while watch and process.poll() is None:
            watch(process)
            time.sleep(0.02)
        if process.wait():
            raise RuntimeError(f"{command} failed")
        seconds, after = time.perf_counter() - started, os.times()
    return Timing(seconds, sum(after[2:4]) - sum(before[2:4]))


def bare(command, env):
    with tempfile.TemporaryDirectory() as name:
        return timed(command, env, Path(name))


@contextmanager
def launcher_of(command, env):
    """Gives the launcher's own command, and the folder that it works and stores in."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        records = Location("path", f"{name}/records", f"{name}/records")
        places = {"output": records / "g" / "output", "checkpoints": records / "checkpoints"}
        plan = Plan("job", "g", "d", command, env=env, records=records, work_dir=name, **places)
        (folder / "plan.json").write_text(plan.to_json())
        (folder / "launcher.pyz").write_bytes(launcher_zipapp())
        yield [sys.executable, f"{name}/launcher.pyz", f"{name}/plan.json"], folder


def launched(command, env, watch_memory):
    peak = 0

    def watch(process):
        nonlocal peak
        with suppress(psutil.Error):
            peak = max(peak, psutil.Process(process.pid).memory_info().rss)

    with launcher_of(command, env) as (launcher, folder):
        timing = timed(launcher, {}, folder, watch if watch_memory else None)
        pieces = (folder / "records" / paths.logs("job")).iterdir()
        stored = sum(piece.stat().st_size for piece in pieces)
        return timing._replace(peak_mib=peak / 2**20, stored_bytes=stored)


def medians(*contenders, repeats):
    rounds = [[contender() for contender in contenders] for _ in range(repeats)]
    return [
        Timing(*map(statistics.median, zip(*runs, strict=True)))
        for runs in zip(*rounds, strict=True)
    ]


def overhead(repeats=15):
    """What the launcher adds to a command that does nothing. The target is under 0.3 s."""
    alone, ours = medians(
        lambda: bare(["true"], {}), lambda: launched(["true"], {}, False), repeats=repeats
    )
    return {
        "bare_seconds": alone.seconds,
        "launcher_seconds": ours.seconds,
        "overhead_seconds": ours.seconds - alone.seconds,
        "overhead_cpu_seconds": ours.cpu_seconds - alone.cpu_seconds,
    }


def still_folder(files=50_000, seconds=120):
    """The share of a core that goes on watching files that are stored. The target is under 5%."""
    script = f'cd "$MLTRAIN_CHECKPOINT_DIR"; seq -f part-%g {files} | xargs touch; sleep 3600'
    with (
        launcher_of(["sh", "-c", script], {}) as (launcher, _),
        psutil.Popen(launcher, stdout=subprocess.PIPE, text=True) as process,
    ):
        next(line for line in process.stdout if f"({files} file(s)" in line)
        time.sleep(10)  # It still prunes.
        before = sum(process.cpu_times()[:2])
        time.sleep(seconds)
        used = sum(process.cpu_times()[:2]) - before
        process.terminate()
        process.communicate()
    return {"files": files, "share_of_a_core": used / seconds}


def heavy_log(size=10**9, repeats=3):
    """A Python trainer that prints `size` bytes in short lines. The target is a ratio of 1.5.

    The launcher turns Python's buffering off unless told otherwise, which has a cost of its own. So
    there is a ratio for each setting on both sides, and one of default against default.
    """
    command = [sys.executable, "-c", PRINTS.format(size // LINE)]
    bare_buffered, buffered, bare_unbuffered, unbuffered = medians(
        lambda: bare(command, BUFFERED),
        lambda: launched(command, BUFFERED, True),
        lambda: bare(command, UNBUFFERED),
        lambda: launched(command, UNBUFFERED, True),
        repeats=repeats,
    )
    pairs = {
        "buffered": (bare_buffered, buffered),
        "unbuffered": (bare_unbuffered, unbuffered),
        "defaults": (bare_buffered, unbuffered),
    }
    return {
        name: {
            "bare_seconds": alone.seconds,
            "launcher_seconds": ours.seconds,
            "ratio": ours.seconds / alone.seconds,
            "cpu_ratio": ours.cpu_seconds / alone.cpu_seconds,
            "launcher_peak_mib": ours.peak_mib,
            "is_stored_whole": ours.stored_bytes >= size,
        }
        for name, (alone, ours) in pairs.items()
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=10**9, help="bytes that the trainer prints")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    figures = {
        "overhead": overhead(),
        "still_folder": still_folder(),
        "heavy_log": heavy_log(options.size, options.repeats),
    }
    print(json.dumps(figures, indent=2))
