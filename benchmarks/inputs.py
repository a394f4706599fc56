"""What it costs to pick a window of partitions from S3, on the worker and on a node."""

import contextlib
import logging
import os
import resource
import statistics
import tempfile
from pathlib import Path

import pytest

from benchmarks.table import Row
from tests.fixtures.storage import run_seaweedfs
from tests.staging.readers import Reader
from tests.staging.trees import Prefix
from tests.support import gateway as gateways

PARTITIONS = [f"day={number:04}" for number in range(1000)]
WINDOW = PARTITIONS[500:528]
READERS = {"stage-s3": "StageData", "rclone-s3": "an Input on a pod"}
FEW, MANY, ROUNDS = 20, 200, 3


def rows():
    logging.disable(logging.WARNING)
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(run_seaweedfs())
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ.update(server.env)
        lakes = {count: _lake(server, count) for count in (FEW, MANY)}
        found = []
        for name, title in READERS.items():
            reader, what = Reader(name, folder, patch), f"28 of 1,000 partitions, {title}"
            listed = _partitions_listed(reader, lakes[FEW], patch)
            target = {"target": "only those", "limit": len(WINDOW)}
            found.append(Row(f"{what}: partitions listed", "", listed, **target))
            rounds = [[_seconds(reader, lakes[n], n) for n in (FEW, MANY)] for _ in range(ROUNDS)]
            few, many = map(statistics.median, zip(*rounds, strict=True))
            what += f": processor time for {MANY * len(WINDOW):,} files"
            beside = f"{FEW * len(WINDOW)} files"
            found.append(Row(what, "s", many, few, beside, "at most 12 times", 12 * few))
        return found


def _lake(server, count):
    """Each partition of the window has `count` files, and each other has one."""
    names = [f"{day}/{n}.csv" for day in PARTITIONS for n in range(count if day in WINDOW else 1)]
    return Prefix(server, server.new_bucket(), "lake").write(dict.fromkeys(names, b"1,2\n"))


def _read(reader, lake, count):
    if len(reader.read(lake, [f"/{day}/" for day in WINDOW])) != count * len(WINDOW):
        raise RuntimeError("The reader did not give the window.")


def _partitions_listed(reader, lake, patch):
    with gateways.before(lake.server, patch) as gateway:
        _read(reader, Prefix(gateway.server, lake.bucket, lake.path), FEW)
    prefixes = {each.query.get("prefix", "") for each in gateway.asked if each.is_listing}
    return sum(f"lake/{day}/".startswith(tuple(prefixes)) for day in PARTITIONS)


def _seconds(reader, lake, count):
    """Of this process and of rclone. The server has not ended, so it does not count."""

    def used():
        usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return sum(each.ru_utime + each.ru_stime for each in usages)

    before = used()
    _read(reader, lake, count)
    return used() - before
