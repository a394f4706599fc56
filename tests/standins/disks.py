"""The disk of a node, pod or replica: empty, and at the path that the one before it had.

A real one is at the same path on every machine. Here all share one file system, so only those
that exist at the same time differ.
"""

import contextlib
import itertools
import os
import shutil
import uuid


def attach(parent):
    """Make the first disk under `parent` that nobody holds."""
    parent.mkdir(parents=True, exist_ok=True)
    held = set(os.listdir(parent))
    names = (f"disk-{number}" for number in itertools.count())
    free = (parent / name for name in names if name not in held)
    while True:
        with contextlib.suppress(FileExistsError):
            (disk := next(free)).mkdir()
            return disk


def discard(disk):
    """Call it once: the path may be another's at once."""
    # Moved first, so that a process which is still dying cannot keep the path taken.
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(disk.rename(disk.with_name(uuid.uuid4().hex)), ignore_errors=True)
