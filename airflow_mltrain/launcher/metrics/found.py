"""Follows the files in which frameworks keep their metrics, wherever the command puts them."""

from __future__ import annotations

import os
import stat
import time
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Iterable, Iterator, Sized

from .board import RESULTS
from .rounds import Batch, Rounds
from .search import Search
from .trainer_state import TrainerState
from .writers import Writers

if TYPE_CHECKING:  # A launcher compiles what it imports, at each start.
    from .events import EventFile
    from .originals import Originals
    from .tables import Table
    from .tags import Tags

_EVENTS, _STATE, _RESULTS = "tfevents", "trainer_state.json", "_results.json"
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

    def __init__(
        self, folders: Iterable[str], inputs: Iterable[str], skipped: Iterable[str]
    ) -> None:
        self._folders, self._inputs = list(folders), list(inputs)
        self._search = Search(self._folders, skipped, _may_hold_metrics)
        self._began = time.time() - _CLOCK_SKEW
        self._next_search = 0.0
        self._events: dict[str, EventFile] = {}
        self._tables: dict[str, Table] = {}
        self._results: dict[str, tuple[int, int]] = {}
        self._unread_results: list[str] = []
        self._ignored: set[str] = set()
        self._is_crowded = False
        self._state = TrainerState()
        self._table_writers = Writers()
        self._rounds = Rounds(self._event_readers), Rounds(self._table_readers)
        self._find(_SEARCH_SECONDS_BEFORE_THE_COMMAND, is_earlier=True)
        self._state.pass_over(_SEARCH_SECONDS)

    def search(self, even_if_early: bool) -> None:
        if even_if_early or time.monotonic() >= self._next_search:
            began = time.monotonic()
            self._find(_SEARCH_SECONDS, is_earlier=False)
            pause = (time.monotonic() - began) * _PAUSE_FOR_EACH_SECOND_OF_SEARCH
            self._next_search = time.monotonic() + min(max(pause, _SHORTEST_PAUSE), _LONGEST_PAUSE)

    def readers(self) -> list[Iterator[Batch]]:
        states = (("state", rows) for rows in self._state.read())
        return [*(each.read() for each in self._rounds), states]

    def results(self) -> Iterator[Batch]:
        """They sum up what the other files hold, so read those first."""
        while self._unread_results:
            from .results import read_results

            with suppress(OSError):
                yield RESULTS, [read_results(self._unread_results.pop(0))]

    def problems(self) -> list[str]:
        damaged = [path for path, file in self._events.items() if file.is_damaged]
        crowded = f"There are over {_MOST_FOLLOWED} files of metrics, and the rest are not read."
        return [
            *(f"{path} is damaged, and its metrics end there." for path in damaged[:3]),
            *(f"Some metrics could not be read: {at.error}" for at in self._rounds if at.error),
            *[crowded] * self._is_crowded,
        ]

    @cached_property
    def _tags(self) -> Tags:
        from .tags import Tags

        return Tags()

    @cached_property
    def _originals(self) -> Originals:
        from .originals import Originals

        found = Search(self._inputs, self._folders, _may_hold_metrics).files(0, _SEARCH_SECONDS)
        started = self._began + _CLOCK_SKEW
        return Originals({path: at for path, at in found.items() if at.st_mtime < started})

    def _event_readers(self) -> Iterator[Iterator[Batch]]:
        return map(self._read_events, self._events.values())

    def _table_readers(self) -> Iterator[Iterator[Batch]]:
        for path, table in list(self._tables.items()):
            if table.is_foreign:
                del self._tables[path]
                self._ignore(path)
            else:
                yield (("table", rows) for rows in table.read())

    def _read_events(self, file: EventFile) -> Iterator[Batch]:
        for scalars in file.read():
            # The command may have copied the file from its inputs.
            own = [each for each in scalars if not 0 < each.time < self._began]
            yield from self._tags.batches(file, own)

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
        name, size = os.path.basename(path), status.st_size
        if name == _STATE:
            if not is_earlier and self._state.is_blank and (old := self._originals.longest(name)):
                self._state.note(old, 0, 0)
                self._state.pass_over(_SEARCH_SECONDS)
            if is_earlier or not self._originals.copied_bytes(path, [size]):
                self._state.note(path, status.st_mtime_ns, size)
        elif name.endswith(_RESULTS):
            version = status.st_mtime_ns, size
            if self._results.get(path) != version and self._has_room(self._results):
                self._results[path] = version
                if not is_earlier and not self._originals.copied_bytes(path, [size]):
                    self._unread_results.append(path)
        elif _EVENTS in name:
            from .events import EventFile

            if is_earlier:  # Each writer opens a file of its own.
                self._ignore(path)
            elif self._has_room(self._events):
                self._events[path] = EventFile(path)
        elif size:
            from .tables import Table

            (table := Table(path, self._table_writers)).skip(size if is_earlier else 0)
            if table.is_foreign:
                self._ignore(path)
            elif self._has_room(self._tables):
                table.skip(0 if is_earlier else self._originals.copied_bytes(path, range(size + 1)))
                self._tables[path] = table

    def _has_room(self, followed: Sized) -> bool:
        self._is_crowded |= len(followed) >= _MOST_FOLLOWED
        return len(followed) < _MOST_FOLLOWED

    def _ignore(self, path: str) -> None:
        if len(self._ignored) < _MOST_IGNORED:
            self._ignored.add(path)


def _may_hold_metrics(name: str) -> bool:
    return name.endswith((*_TABLES, _RESULTS)) or _EVENTS in name or name == _STATE
