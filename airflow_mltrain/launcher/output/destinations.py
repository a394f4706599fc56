"""Makes a place ready for an output, and marks it as unfinished until all files are there."""

from __future__ import annotations

import json
import time
from contextlib import contextmanager, suppress
from typing import Collection, Iterator, Mapping

from ..files import show_names
from ..log.stream import Log
from ..protocol.selection import OURS, base_name
from ..protocol.staging import UNFINISHED_OUTPUT
from ..stores import Entry, Store, StoreError
from ..threads import Periodic

_HEARTBEAT = 20.0
_GIVEN_UP_AFTER = 6 * _HEARTBEAT


@contextmanager
def adding(store: Store, names: Collection[str], task: str, log: Log) -> Iterator[None]:
    """For the user's place, from which we remove only what this task's failed upload put there."""
    marker = f"{UNFINISHED_OUTPUT}-{task}"
    store.delete(_read(store, marker)[0])
    new: list[str] = []

    def mark(when: float) -> None:
        store.write(marker, json.dumps({"version": 1, "files": new, "time": when}).encode())

    # Before the listing, so that of two tasks that come together at least one sees the other.
    mark(time.time())
    listing = store.list()
    existing = {name for name in listing if not base_name(name).startswith(OURS)}
    under_way, given_up = _other_uploads(store, listing, marker)
    new.extend(name for name in names if name not in existing)
    mark(time.time())
    heartbeat = Periodic(lambda: mark(time.time()), _HEARTBEAT, lambda error: None)
    try:
        yield
    except Exception:
        heartbeat.stop()
        with suppress(StoreError):
            mark(0.0)
        raise
    heartbeat.stop()
    store.delete([marker, *given_up])
    uri = store.location.uri
    if replaced := existing.intersection(names):
        log.say(f"The output replaced {len(replaced)} file(s) in {uri}: {show_names(replaced)}.")
    if under_way:
        log.warn(f"Another task was writing in {uri} too. Give each its own output_uri.")
    if others := existing.difference(names, under_way):
        log.warn(
            f"{uri} also holds {len(others)} file(s) that this training did not write, which a "
            f"reader will take for part of its output: {show_names(others)}."
        )


def _other_uploads(
    store: Store, listing: Mapping[str, Entry], own: str
) -> tuple[set[str], list[str]]:
    """The files of other uploads that are under way, and the markers of those given up."""
    under_way, given_up = set(), []
    for name in listing:
        if name.startswith(UNFINISHED_OUTPUT) and name != own:
            files, when = _read(store, name)
            if time.time() - when < _GIVEN_UP_AFTER:
                under_way.update([name, *files])
            else:
                given_up.append(name)
    return under_way, given_up


def _read(store: Store, marker: str) -> tuple[list[str], float]:
    try:
        found = json.loads(store.read(marker))
        return [str(name) for name in found["files"]], float(found.get("time", 0))
    except (ValueError, KeyError, TypeError):
        return [], 0.0
