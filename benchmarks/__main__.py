"""Measures each cost beside the stock operators, and prints it with its target."""

import argparse
import contextlib
import importlib
import json
import os
import platform
import sys
import time
import traceback
from dataclasses import asdict
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from benchmarks.processes import fresh_process, isolated
from benchmarks.services import BACKENDS
from benchmarks.table import markdown

DEFAULT_PARTS = (
    "polling",
    "latency",
    "curves",
    "nodes",
    "imports",
    "crowd",
    "overhead",
    "inputs",
    "transfers",
    "start",
    "spot",
    "sweep",
)
PARTS = (*DEFAULT_PARTS, "staging", "page")
ON_EACH_BACKEND = ("polling", "latency", "curves", "crowd")
SIDE_BY_SIDE = ("polling", "latency", "nodes")
"""These mostly wait. The others time the processor, so each has the machine to itself."""
PACKAGES = (
    "apache-airflow",
    *(f"apache-airflow-providers-{n}" for n in ("microsoft-azure", "cncf-kubernetes", "google")),
)
RESULTS = Path(__file__).with_name("results")


def main():
    options = _options()
    started, load = time.time(), os.getloadavg()[0]
    runs = [
        (part, *arguments)
        for part in PARTS
        if part in options.parts
        for arguments in ([[b] for b in options.backends] if part in ON_EACH_BACKEND else [[]])
    ]
    together = [run for run in runs if run[0] in SIDE_BY_SIDE]
    found = {}
    with isolated():
        for group in (together, *([run] for run in runs if run not in together)):
            found |= _measure(group)
    rows = [row for each in found.values() for row in each or ()]
    broken = [" ".join(run) for run, each in found.items() if each is None]
    results = {
        "version": 1,
        "started": datetime.fromtimestamp(started, UTC).isoformat(timespec="seconds"),
        "seconds": round(time.time() - started),
        "cores": os.cpu_count(),
        "load_at_start": round(load, 1),
        "python": platform.python_version(),
        "packages": {name: version(name) for name in PACKAGES},
        "broken": broken,
        "rows": [asdict(row) | {"is_met": row.is_met} for row in rows],
    }
    RESULTS.mkdir(exist_ok=True)
    file = RESULTS / f"{datetime.fromtimestamp(started, UTC):%Y%m%d-%H%M%S}-{os.getpid()}.json"
    file.write_text(json.dumps(results, indent=2) + "\n")
    print(markdown(rows))
    print(f"\n{results['seconds']} s on {os.cpu_count()} cores, at a load of {load:.1f} before.")
    print(f"The figures are in {os.path.relpath(file)}.")
    if broken:
        sys.exit(f"These could not be measured: {', '.join(broken)}.")


def _measure(runs):
    """Give each run's rows, or None if it broke, so that one fault does not lose the rest."""
    found = dict.fromkeys(runs)
    with contextlib.ExitStack() as stack:
        futures = {}
        for part, *arguments in runs:
            print("Measuring", part, *arguments, file=sys.stderr)
            measure = importlib.import_module(f"benchmarks.{part}").rows
            futures[part, *arguments] = stack.enter_context(fresh_process()).submit(
                measure, *arguments
            )
        for run, future in futures.items():
            if error := future.exception():
                traceback.print_exception(error)
            else:
                found[run] = future.result()
    return found


def _options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--parts",
        nargs="+",
        choices=PARTS,
        default=DEFAULT_PARTS,
        help="default: all but staging and page",
    )
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=list(BACKENDS))
    return parser.parse_args()


if __name__ == "__main__":
    main()
