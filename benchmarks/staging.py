"""Times StageData beside a tuned rclone and the provider's hook: `python -m benchmarks.staging`.

The contenders take turns on the same server, in alternating order, and each figure is a median.
"""

import argparse
import contextlib
import json
import logging
import os
import shutil
import statistics
import sys
import tempfile
import time
import uuid
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from benchmarks.distance import ROUND_TRIP, delayed
from benchmarks.files import MIB, check_same, make_files
from benchmarks.rclone import run as run_rclone
from benchmarks.table import Row
from tests.fixtures.storage import Azurite, SeaweedS3, run_azurite, run_seaweedfs
from tests.support.network import install_guard

SERVERS = {"azurite": run_azurite, "seaweedfs": run_seaweedfs}
WORKLOADS = {"small": (2000, 16 * 1024), "large": (4, 256 * MIB), "distant": (1000, 16 * 1024)}
PARTS = (*WORKLOADS, "memory", "scaling")
TIMES_FASTER = {("small", "rclone"): 2, ("small", "hook_loop"): 3, ("large", "rclone"): 1}
PEERS = {"rclone": "tuned rclone", "hook_loop": "hook loop"}
MOST_MIB = 300


def stage_data(server, source, destination):
    from airflow_mltrain.operators.staging import StageData

    connections = {"source_conn_id": server.conn_id, "destination_conn_id": server.conn_id}
    StageData(task_id="data", source=source, destination=destination, **connections).execute({})


def rclone(server, source, destination):
    if isinstance(server, Azurite):
        remote = {"type": "azureblob", "account": server.account, "key": server.key}
    else:
        remote = {"type": "s3", "provider": "SeaweedFS", "access_key_id": server.access_key}
        remote["secret_access_key"] = server.secret_key
    remote["endpoint"] = server.endpoint
    ends = [str(end).replace(f"{server.scheme}://", "remote:") for end in (source, destination)]
    run_rclone(remote, "copy", *ends)


def hook_loop(server, source, destination):
    from airflow.providers.microsoft.azure.hooks.wasb import WasbHook

    hook = WasbHook(server.conn_id)
    if isinstance(source, Path):
        container, prefix = _bucket_and_key(destination)
        for file in source.iterdir():
            hook.load_file(str(file), container, f"{prefix}/{file.name}")
    else:
        container, prefix = _bucket_and_key(source)
        destination.mkdir(parents=True)
        for key in hook.get_blobs_list(container, prefix=f"{prefix}/"):
            hook.get_file(str(destination / key.rpartition("/")[2]), container, key)


def measure(servers=tuple(SERVERS), parts=PARTS, rounds=3):
    """Give the figures as JSON: lists of rows under "speed", "memory" and "scaling"."""
    figures = {"rounds": rounds, "speed": [], "memory": [], "scaling": []}
    with tempfile.TemporaryDirectory(prefix="staging-bench-") as scratch:
        folder = Path(scratch)
        os.environ.setdefault("AIRFLOW_HOME", scratch)
        os.environ.setdefault("AIRFLOW__LOGGING__LOGGING_LEVEL", "ERROR")
        for name in servers:
            for part in parts:
                with _server(name, part) as server, _quiet():
                    os.environ.update(server.env)
                    if part in WORKLOADS:
                        kind, rows = "speed", _race(server, part, folder / part, rounds)
                    elif part == "memory":
                        kind, rows = part, _memory(server, folder / part)
                    else:
                        kind, rows = part, _scaling(server, folder / part, rounds)
                figures[kind] += [{"server": name, **row} for row in rows]
                shutil.rmtree(folder / part)
    return figures | {"cores": os.cpu_count(), "load": round(os.getloadavg()[1], 1)}


@contextlib.contextmanager
def _server(name, part):
    with SERVERS[name]() as server:
        if part != "distant":
            yield server
            return
        with delayed(urlsplit(server.endpoint).port, ROUND_TRIP) as port:
            yield Azurite(port) if name == "azurite" else SeaweedS3(port, server.cluster)


def _race(server, workload, folder, rounds):
    count, size = WORKLOADS[workload]
    source = make_files(folder / "source", count, size)
    contenders = [stage_data, rclone]
    if workload != "large" and isinstance(server, Azurite):
        contenders.append(hook_loop)
    tiny, bucket = make_files(folder / "tiny", 1, 1), server.new_url()
    for contender in contenders:
        contender(server, tiny, f"{bucket}/{contender.__name__}")  # Loads its libraries.
    seconds = {}
    for _ in range(rounds):
        for contender in contenders:
            remote, copy = f"{server.new_url()}/data", folder / "copy"
            for step in ("up", "up again", "down", "down again"):
                if contender is hook_loop and step.endswith("again"):
                    continue
                ends = (source, remote) if step.startswith("up") else (remote, copy)
                times = seconds.setdefault(step, {}).setdefault(contender.__name__, [])
                times.append(_timed(contender, server, *ends))
                print(f"{workload}, {step}: {contender.__name__} {times[-1]} s", file=sys.stderr)
            check_same(source, copy)
            _unburden(server, remote)
            shutil.rmtree(copy)
        # The hook loop takes longer than all the rest, so it runs in one round.
        contenders = [each for each in reversed(contenders) if each is not hook_loop]
    return [
        {"files": workload, "step": step, "seconds": _medians(times), "all_seconds": times}
        for step, times in seconds.items()
    ]


def _scaling(server, folder, rounds):
    sources = {count: make_files(folder / str(count), count, 1024) for count in (1000, 10_000)}
    stage_data(server, make_files(folder / "tiny", 1, 1), server.new_url())
    seconds = {}
    for _ in range(rounds):
        for count, source in sources.items():
            remote, copy = f"{server.new_url()}/data", folder / uuid.uuid4().hex
            steps = {"up": (source, remote), "up again": (source, remote), "down": (remote, copy)}
            for step, ends in steps.items():
                times = seconds.setdefault(step, {}).setdefault(str(count), [])
                times.append(_timed(stage_data, server, *ends))
            check_same(source, copy)
            _unburden(server, remote)
    return [{"step": step, "seconds": _medians(times)} for step, times in seconds.items()]


def _memory(server, folder, size=4096 * MIB):
    source, bucket = make_files(folder / "source", 1, size), server.new_url()
    steps = {
        "up": (source, f"{bucket}/data"),
        "bucket to bucket": (f"{bucket}/data", f"{server.new_url()}/data"),
        "down": (f"{bucket}/data", folder / "copy"),
    }
    rows = []
    for step, ends in steps.items():
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            added = fresh.submit(_memory_added, server, *ends).result()
        rows.append({"step": step, "added_mib": round(added / MIB)})
        print(f"memory, {step}: {rows[-1]['added_mib']} MiB", file=sys.stderr)
    check_same(source, folder / "copy")
    return rows


def _memory_added(server, source, destination):
    """The peak of resident memory, less what a process holds that has imported the operator."""
    import airflow_mltrain.operators.staging  # noqa: F401

    process = psutil.Process()
    before = peak = process.memory_info().rss
    with _quiet(), ThreadPoolExecutor(1) as pool:
        stage = pool.submit(stage_data, server, source, destination)
        while not stage.done():
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.01)
        stage.result()
    return peak - before


def _unburden(server, url):
    """Azurite slows down as it fills, which would handicap whoever comes later."""
    if isinstance(server, Azurite):
        with server.service() as service:
            service.delete_container(_bucket_and_key(url)[0])


def _bucket_and_key(url):
    bucket, _, key = url.partition("://")[2].partition("/")
    return bucket, key


def _timed(contender, *arguments):
    started = time.perf_counter()
    contender(*arguments)
    return round(time.perf_counter() - started, 3)


def _medians(times):
    return {name: statistics.median(each) for name, each in times.items()}


@contextlib.contextmanager
def _quiet():
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def table(figures):
    lines = []
    for row in figures["speed"]:
        others = dict(row["seconds"])
        ours = others.pop("stage_data")
        beside = (
            f"{name} {s:6.2f} s ({s / ours:.2f}x)" for name, s in sorted(others.items())[::-1]
        )
        what = f"{row['server']}, {row['files']} files, {row['step']}"
        lines.append(f"{what:38} StageData {ours:6.2f} s   {'   '.join(beside)}")
    for row in figures["memory"]:
        what = f"{row['server']}, 4 GiB, {row['step']}"
        lines.append(f"{what:38} adds {row['added_mib']} MiB")
    for row in figures["scaling"]:
        few, many = row["seconds"].values()
        what = f"{row['server']}, 10 times the files, {row['step']}"
        lines.append(f"{what:38} {few:.2f} s to {many:.2f} s ({many / few:.1f}x)")
    rounds, cores, load = (figures[name] for name in ("rounds", "cores", "load"))
    return "\n".join([*lines, f"Medians of {rounds}, on {cores} cores with a load of {load}."])


def rows():
    """The same figures, for the table of `python -m benchmarks`."""
    figures, found = measure(), []
    for row in figures["speed"]:
        others = dict(row["seconds"])
        ours = others.pop("stage_data")
        what = f"Staging: {row['server']}, {row['files']} files, {row['step']}"
        for name, seconds in others.items():
            times = 1 if "again" in row["step"] else TIMES_FASTER.get((row["files"], name), 1)
            target = f"{times} times as fast" if times > 1 else "as fast", seconds / times
            found.append(Row(what, "s", ours, seconds, PEERS[name], *target))
    for row in figures["memory"]:
        what = f"Staging: {row['server']}, 4 GiB, {row['step']}, memory added"
        target = {"target": f"under {MOST_MIB} MiB", "limit": MOST_MIB}
        found.append(Row(what, "MiB", row["added_mib"], **target))
    for row in figures["scaling"]:
        few, many = row["seconds"].values()
        what = f"Staging: {row['server']}, 10,000 files, {row['step']}"
        found.append(Row(what, "s", many, few, "1,000 files", "at most 12 times", 12 * few))
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--servers", nargs="+", choices=SERVERS, default=list(SERVERS))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    options = parser.parse_args()
    install_guard()
    figures = measure(options.servers, options.parts, options.rounds)
    if options.json:
        options.json.write_text(json.dumps(figures, indent=2))
    sys.stdout.write(table(figures) + "\n")


if __name__ == "__main__":
    main()
