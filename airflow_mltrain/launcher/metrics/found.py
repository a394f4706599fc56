"""Follows the files in which frameworks keep their metrics, wherever the command puts them."""

from __future__ import annotations

import os
import stat
import time
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Iterable, Iterator, Tuple

from .board import Row
from .search import Search
from .trainer_state import TrainerState

if TYPE_CHECKING:  # A launcher compiles what it imports, at each start.
    from .events import EventFile
    from .tables import Table
    from .tags import Tags

Batch = Tuple[str, Iterable[Row]]
"""Some rows, and their source."""

_EVENTS, _STATE = "tfevents", "trainer_state.json"
_TABLES = (".csv", ".tsv", ".log")
"""Keras's manual calls its table `training.log`."""
_MOST_FOLLOWED = 500
_MOST_IGNORED = 20_000
_SEARCH_SECONDS = 1.0
_SEARCH_SECONDS_BEFORE_THE_COMMAND = 0.1
_SHORTEST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0
_PAUSE_FOR_EACH_SECOND_OF_SEARCH = 100
_CLOCK_SKEW = 2.0


class FoundFiles:
    """Make it just before the command starts. What the files hold by then does not count."""

    def __init__(self, folders: Iterable[str], skipped: Iterable[str]) -> None:
        self._search = Search(folders, skipped, _may_hold_metrics)
        self._began = time.time() - _CLOCK_SKEW
        self._next_search = 0.0
        self._events: dict[str, EventFile] = {}
        self._tables: dict[str, Table] = {}
        self._ignored: set[str] = set()
        self._is_crowded = False
        self._state = TrainerState()
        self._find(_SEARCH_SECONDS_BEFORE_THE_COMMAND, is_earlier=True)
        # A restored history goes on in the next checkpoint, and only the rest of that is new.
        give_up = time.monotonic() + _SEARCH_SECONDS
        with suppress(OSError):
            all(time.monotonic() < give_up for _ in self._state.read())

    def search(self, even_if_early: bool) -> None:
        if even_if_early or time.monotonic() >= self._next_search:
            began = time.monotonic()
            self._find(_SEARCH_SECONDS, is_earlier=False)
            pause = (time.monotonic() - began) * _PAUSE_FOR_EACH_SECOND_OF_SEARCH
            self._next_search = time.monotonic() + min(max(pause, _SHORTEST_PAUSE), _LONGEST_PAUSE)

    def readers(self) -> list[Iterator[Batch]]:
        for path in [path for path, table in self._tables.items() if table.is_foreign]:
            del self._tables[path]
            self._ignore(path)
        return [
            *map(self._read_events, self._events.values()),
            *((("table", rows) for rows in table.read()) for table in self._tables.values()),
            (("state", rows) for rows in self._state.read()),
        ]

    def problems(self) -> list[str]:
        damaged = [path for path, file in self._events.items() if file.is_damaged]
        crowded = f"There are over {_MOST_FOLLOWED} files of metrics, and the rest are not read."
        return [
            *(f"{path} is damaged, and its metrics end there." for path in damaged[:3]),
            *[crowded] * self._is_crowded,
        ]

    @cached_property
    def _tags(self) -> Tags:
        from .tags import Tags

        return Tags()

    def _read_events(self, file: EventFile) -> Iterator[Batch]:
        for scalars in file.read():
            # The command may have copied the file from its inputs.
            own = [each for each in scalars if not 0 < each.time < self._began]
            yield "events", self._tags.rows(file, own)

    def _find(self, seconds: float, is_earlier: bool) -> None:
        """`is_earlier` says that all of it is from before the command."""
        found = self._search.files(self._began, seconds)
        for path, status in sorted(found.items(), key=lambda each: each[1].st_mtime_ns):
            is_known = path in self._ignored or path in self._events or path in self._tables
            counts = is_earlier or status.st_mtime >= self._began
            if counts and stat.S_ISREG(status.st_mode) and not is_known:
                with suppress(OSError):
                    self._follow(path, status, is_earlier)

    def _follow(self, path: str, status: os.stat_result, is_earlier: bool) -> None:
        name = os.path.basename(path)
        if name == _STATE:
            self._state.note(path, status.st_mtime_ns, status.st_size)
        elif _EVENTS in name:
            from .events import EventFile

            if is_earlier:  # Each writer opens a file of its own.
                self._ignore(path)
            elif self._has_room(self._events):
                self._events[path] = EventFile(path)
        elif status.st_size:
            from .tables import Table

            (table := Table(path)).skip()
            if table.is_foreign:
                self._ignore(path)
            elif self._has_room(self._tables):
                self._tables[path] = table if is_earlier else Table(path)

    def _has_room(self, followed: dict[str, EventFile] | dict[str, Table]) -> bool:
        self._is_crowded |= len(followed) >= _MOST_FOLLOWED
        return len(followed) < _MOST_FOLLOWED

    def _ignore(self, path: str) -> None:
        if len(self._ignored) < _MOST_IGNORED:
            self._ignored.add(path)


def _may_hold_metrics(name: str) -> bool:
    return name.endswith(_TABLES) or _EVENTS in name or name == _STATE
