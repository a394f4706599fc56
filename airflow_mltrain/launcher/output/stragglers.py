"""Waits for processes that still write the output after the command has exited with 0."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from typing import Sequence

from ..failure import Failure
from ..files import show_names
from ..names import is_log, is_plain_log, is_weights, says_model
from ..node import Node

_LONGEST_WAIT = 600.0
_SHORTEST_PATIENCE = 10.0
_TIME_TO_OPEN = 0.3
"""For a child that was started just before the end."""
_BETWEEN_FILES = 5.0


def wait_for_writers(node: Node, folders: Sequence[str]) -> None:
    """Wait while the files grow. A model that stands still and stays open fails the job."""
    began = last_open = progressed = time.monotonic()
    linger = _TIME_TO_OPEN
    sizes: dict[str, int] = {}
    products: set[str] = set()
    while node.processes.has_leftovers():
        now, earlier, sizes = time.monotonic(), sizes, _being_written(node, folders)
        if sizes and linger != _BETWEEN_FILES:
            linger = _BETWEEN_FILES
            node.log.say(f"The command has ended, but its child still writes {show_names(sizes)}.")
        # A monitor's text grows for ever, and a server keeps its database open.
        grown = {name for name, size in sizes.items() if earlier.get(name, size) != size}
        products.update(name for name in sizes if _is_product(name, name in grown))
        if grown & products:
            progressed = now
        if sizes:
            last_open = now
        elif now - last_open > linger:
            return
        unfinished = products & sizes.keys()
        if sizes and not unfinished and now - progressed > _SHORTEST_PATIENCE:
            node.log.warn(f"Still open for writing, and perhaps cut short: {show_names(sizes)}.")
            return
        is_stuck = now - progressed > max(node.plan.grace_period, _SHORTEST_PATIENCE)
        if unfinished and (is_stuck or now - began > _LONGEST_WAIT):
            raise Failure(
                "exit_code",
                f"The command exited with 0, but {now - began:.0f} s later a process that it left "
                f"running still had {show_names(unfinished)} open for writing.",
                advice="Have the command wait for that process, as `wait` does in a shell.",
            )
        node.halt.wait_until(lambda: False, 0.05)


def _is_product(name: str, has_grown: bool) -> bool:
    if is_log(name):
        return False
    return is_weights(name) or says_model(name) or (has_grown and not name.endswith(".txt"))


def _being_written(node: Node, folders: Sequence[str]) -> dict[str, int]:
    sizes = {}
    for folder in folders:
        for name in node.processes.writing_in(folder, counts_appends=True):
            if not (is_plain_log(name) or name.endswith((".out", ".err")) or "wandb/" in name):
                with suppress(OSError):
                    sizes[name] = os.path.getsize(os.path.join(folder, name))
    return sizes
