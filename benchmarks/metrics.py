"""What a trainer's metrics cost the launcher: `python -m benchmarks.metrics`."""

import argparse
import json
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil

from airflow_mltrain.launcher.protocol import paths
from benchmarks.launcher import launcher_of

TRAINER = """
import json, os, random, sys, time
count, pause, padding = int(sys.argv[1]), float(sys.argv[2]), "x" * int(sys.argv[3])
with open(os.environ["MLTRAIN_METRICS_FILE"], "a", buffering=1 if pause else -1) as file:
    began = time.monotonic()
    for step in range(count):
        print(json.dumps({"step": step, "loss": random.random(), "note": padding}), file=file)
        if pause:
            time.sleep(max(0, began + step * pause - time.monotonic()))
"""


@contextmanager
def _reporting(count, pause=0.0, padding=0):
    command = [sys.executable, "-c", TRAINER, *map(str, (count, pause, padding))]
    with (
        launcher_of(command, {}) as (launcher, folder),
        psutil.Popen(launcher, stdout=subprocess.DEVNULL, cwd=folder) as process,
    ):
        yield process
        if process.wait():
            raise RuntimeError("The launcher failed.")
        with (folder / "records" / paths.metrics("g")).open() as file:
            if (stored := sum(1 for _ in file)) != count:
                raise RuntimeError(f"Of {count} points, {stored} were stored.")


def share_of_a_core(rate=100, seconds=60):
    """All of the launcher's work, not only that on metrics. The target is under 5%."""
    with _reporting(rate * (seconds + 5), 1 / rate) as process:
        time.sleep(3)
        before = sum(process.cpu_times()[:2])
        time.sleep(seconds)
        return (sum(process.cpu_times()[:2]) - before) / seconds


def peak_mib(count, padding=0):
    peak = 0
    with _reporting(count, padding=padding) as process:
        while process.status() != psutil.STATUS_ZOMBIE:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
    return peak / 2**20


def memory():
    """A million rows of 200 bytes, beside ten thousand."""
    return {"few_mib": peak_mib(10**4, padding=140), "million_mib": peak_mib(10**6, padding=140)}


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(json.dumps({"share_of_a_core": share_of_a_core(), **memory()}, indent=2))
