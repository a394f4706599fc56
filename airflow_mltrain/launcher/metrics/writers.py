"""Keeps two files that use one name for different things from making one curve."""

from __future__ import annotations

import os

from .board import MOST_NAMES

HELD_OUT = ("validation", "valid", "val", "eval", "test")


class Writers:
    def __init__(self) -> None:
        self._latest: dict[str, tuple[str, str, float]] = {}

    def name(self, name: str, file: str, run: str, opened: float, time: float) -> str:
        """A later file goes on with the curve. One beside it gets its run's name as a prefix.

        If it is of the same run, it is another rank's, and gets no name.
        """
        writer, its_run, latest = self._latest.get(name, (file, run, time))
        if writer == file or opened > latest:
            if name in self._latest or len(self._latest) < MOST_NAMES:
                self._latest[name] = file, run, time
            return name
        return "" if run == its_run else f"{os.path.basename(run)}/{name}"
