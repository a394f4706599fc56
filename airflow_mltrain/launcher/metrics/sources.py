"""Reads all sources of metrics in turns, so that none of them takes the node or starves another."""

from __future__ import annotations

import time
from collections import deque
from typing import TYPE_CHECKING, Container, Iterable, Iterator

from ..node import Node
from .board import FILE, PRINTED
from .file import MetricsFile
from .found import FoundFiles
from .rounds import Batch
from .tail import size_of

if TYPE_CHECKING:
    from .patterns import Patterns

_END_OF_THE_FILE = 2**20


class Sources:
    """Make it just before the command starts."""

    def __init__(
        self, node: Node, file: str, folders: Iterable[str], inputs: Iterable[str]
    ) -> None:
        plan = node.plan
        places = [*plan.inputs.values(), plan.records, plan.output, plan.checkpoints]
        mounted = [at.address for at in places if at and at.kind == "path"]
        ours = [node.scratch.path, *filter(None, [plan.shared_dir])]
        self.is_behind = False
        self._file = MetricsFile(file)
        self._found = FoundFiles(folders, inputs, skipped=[*mounted, *ours])
        self._patterns: Patterns | None = None
        self._errors: dict[type, str] = {}
        if plan.metric_patterns:
            from .patterns import Patterns

            self._patterns = Patterns(plan.metric_patterns)
            node.log.listen(self._patterns.hear)

    def read(self, seconds: float, cpu_seconds: float, searches: bool) -> Iterator[Batch]:
        """Give what is new, until either time is up. The caller's own work counts."""
        self._found.search(even_if_early=searches)
        give_up, cpu_limit = time.monotonic() + seconds, time.thread_time() + cpu_seconds
        readers: deque[Iterator[Batch]] = deque(
            [
                ((FILE, rows) for rows in self._file.read()),
                ((PRINTED, rows) for rows in (self._patterns.read() if self._patterns else ())),
                *self._found.readers(),
            ]
        )
        first_turns = len(readers)
        while readers:
            if first_turns <= 0 and (time.monotonic() > give_up or time.thread_time() > cpu_limit):
                break
            first_turns -= 1
            try:
                batch = next(reader := readers.popleft(), None)
            except OSError as error:
                self._errors[type(error)] = f"Some metrics could not be read: {error}"
                continue
            if batch:
                readers.append(reader)
                yield batch
        self.is_behind = bool(readers)
        if not self.is_behind:
            yield from self._found.results()

    def end_output(self) -> None:
        if self._patterns:
            self._patterns.hear(b"\n")

    def jump_to_the_end(self) -> Iterator[Batch]:
        """With no time for all rows, the last ones matter most."""
        tail = self._file.tail
        tail.skip_to(size_of(tail.path) - _END_OF_THE_FILE)
        yield from ((FILE, rows) for rows in self._file.read())
        yield from self._found.results()

    def close(self, known: Container[str] | None) -> list[str]:
        """Give what the user should know. `known` is as for `Patterns.problems`."""
        problems = [*self._file.problems(), *self._found.problems(), *self._errors.values()]
        if self._patterns:
            self._patterns.close()
            problems += self._patterns.problems(known)
        return problems
