"""Picks from `faulthandler`'s stacks the lines that tell a person where the training hung."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from itertools import islice
from typing import Mapping, NamedTuple, Sequence

from ..files import show_names

_MOST_PLACES = 6
_LONGEST_CODE = 120
_THREAD = re.compile(r"^(?:Current thread|Thread|Stack) .*:$", re.M)
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.M)
_INSTALLED = re.compile(r"/(site|dist)-packages/|/lib(64)?/python\d|/bin/[^/.]+$|^<frozen ")


class Place(NamedTuple):
    remoteness: int
    """0 in the user's own files, 1 in text given to `-c`, and 2 in an installed package."""
    is_side_thread: bool
    text: str


def places_in(stack: str, folder: str) -> list[Place]:
    """For each thread, the user's innermost line. `folder` is the process's working directory."""
    threads = filter(None, map(_FRAME.findall, _THREAD.split(stack)))
    places = []
    # The main thread is written last, and each thread's innermost frame first.
    for number, frames in enumerate(reversed(list(threads))):
        file, line, function = frame = min(frames, key=lambda frame: _remoteness(frame[0]))
        shown = file[len(folder) + 1 :] if folder and file.startswith(f"{folder}/") else file
        text = f"{shown}, line {line}, in {function}"
        if code := _code(os.path.join(folder, file), int(line)):
            text += f": {code}"
        if frame != frames[0]:
            text += f" (inside {frames[0][2]}, {os.path.basename(frames[0][0])})"
        places.append(Place(_remoteness(file), number > 0, text))
    return places


def describe(by_rank: Mapping[int, Sequence[Place]], nodes: int) -> str:
    """Only the nearest kind is shown, since launchers and loaders always wait in their packages."""
    found = [(place, rank) for rank, places in by_rank.items() for place in places]
    nearest = min((place.remoteness for place, _ in found), default=0)
    ranks_at: dict[str, set[str]] = {}
    for place, rank in sorted(found, key=lambda each: each[0].is_side_thread):
        if place.remoteness == nearest:
            ranks_at.setdefault(place.text, set()).add(str(rank))
    lines = [
        f"  {f'rank {show_names(ranks, 4)}: ' * (nodes > 1)}{text}"
        for text, ranks in islice(ranks_at.items(), _MOST_PLACES)
    ]
    if len(ranks_at) > len(lines):
        lines.append(f"  and {len(ranks_at) - len(lines)} more, in the log")
    return "\n".join(["It hung at:", *lines]) if lines else ""


def _remoteness(file: str) -> int:
    return 2 if _INSTALLED.search(file) else int(file.startswith("<"))


def _code(path: str, line: int) -> str:
    if os.path.isfile(path) and line:
        with suppress(OSError), open(path, errors="replace") as file:
            return next(islice(file, line - 1, None), "").strip()[:_LONGEST_CODE]
    return ""
