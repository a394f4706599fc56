"""A training's metrics: followed on rank 0, and kept in the task's record. They fail no job."""

from __future__ import annotations

import json
import os
import threading
import time
from typing import Callable, Iterable, Iterator

from ..files import show_names, show_size
from ..node import Node
from ..protocol import paths
from ..protocol.activity import Activity, Rung
from ..protocol.curves import LONGEST_NAME, MOST_CURVES, Stretch
from ..protocol.report import PROGRESS_PREFIX
from ..threads import Periodic, in_background
from .board import CLOCK, LONGEST_VALUE, MOST_NAMES, PRINTED, START, Board, Row
from .cleaning import Cleaner
from .rounds import Batch
from .series import LARGEST, Series
from .sources import Sources

_INTERVAL = 0.5
_CPU_SECONDS_OF_A_TURN = 0.1
_CHUNK_INTERVAL = 55.0
_TIME_BEFORE_A_CHECKPOINT = 3.0
_TIME_AT_THE_END, _TIME_WHEN_STOPPED = 60.0, 3.0
_LEEWAY = 1.5
_LONGEST_PAUSE_IN_THE_LOG = 15.0
_LONGEST_LOG_LINE = 12_000
_TIME_FOR_A_FIRST_REPORT = 600.0


class Metrics:
    def __init__(self, node: Node) -> None:
        self.file = os.path.join(node.scratch.path, "metrics.jsonl")
        self.attempt = 1
        self.last: Row = {}
        self.ranges: dict[str, list[float]] = {}
        """The lowest and the highest finite value of each. `finish` fills it, and `last`."""
        self.warnings: list[str] = []
        """Those that the result repeats."""
        self.has_begun = False
        """Until then, the record goes on showing the earlier job's metrics."""
        self.tell: Callable[[Activity], None] = lambda _: None
        """Is given each rung as it is reached, since a late decision costs node time."""
        self._node = node
        self._board = Board(counted=node.plan.rung_metric)
        self._rungs: list[Rung] = []
        self._awaits_a_report = bool(node.plan.rungs)
        self._cleaner = Cleaner(node.redactor)
        self._series = Series(node.scratch.path, node.plan.generation, node.instance)
        self._sources: Sources | None = None
        self._follower: Periodic | None = None
        self._origin: str | None = None
        self._saved: float | None = None
        self._is_loaded = self._lacks_earlier = self._is_last_store_due = False
        self._born = self._chunk_stored = time.monotonic()
        self._next_log = 0.0
        self._reading, self._changing, self._storing = (threading.Lock() for _ in range(3))
        open(self.file, "wb").close()

    @property
    def revision(self) -> int:
        """Changes with each new point."""
        return self._board.rows

    def summary(self) -> tuple[Row, Row]:
        """The last values and the thinned curves, as JSON. Any thread may ask."""
        with self._changing:
            return self._board.summary()

    def watch(
        self, folders: Iterable[str], inputs: Iterable[str], origin: str | None, saved: float | None
    ) -> None:
        """Call it just before the command starts.

        Its checkpoint, if it has one, is of the generation `origin`, and from the time `saved`.
        """
        self._saved, self._origin, self._born = saved, origin, time.monotonic()
        self._sources = Sources(self._node, self.file, folders, inputs)
        self._follower = Periodic(self._follow, _INTERVAL, self._complain, delay=0.1)

    def secure(self) -> None:
        """Store all that there is by now. A start that resumes from here will not report it."""

        def read_and_store() -> None:
            self._read(_TIME_BEFORE_A_CHECKPOINT / 3, searches=True)
            self._store_chunk()

        self._within(_TIME_BEFORE_A_CHECKPOINT, read_and_store)

    def finish(self) -> None:
        """Call it when the command has ended, and its output is read."""
        node = self._node
        if node.team.rank != 0:
            return
        if self._follower:
            self._follower.stop(patience=0)
        seconds = _TIME_WHEN_STOPPED if node.halt.is_pressed else _TIME_AT_THE_END
        is_done = self._within(seconds * _LEEWAY, lambda: self._read_the_rest(seconds))
        with self._changing:
            self.last, self.ranges = dict(self._board.last), self._board.ranges
        if not node.halt.is_pressed:
            self._within(seconds, self._leave_replaced_values_out_of_ranges)
        self._report_problems(is_behind=not is_done)
        self._tell_of_rungs(is_last=True)
        self._is_last_store_due = True

    def store(self) -> None:
        """Call it now and then, and once after `finish`."""
        node = self._node
        assert node.records
        is_last = self._is_last_store_due
        if is_last or time.monotonic() - self._chunk_stored >= _CHUNK_INTERVAL:
            self._store_chunk()
        with self._storing:
            # Without the earlier rows, it would replace a file that has them.
            if is_last and self._board.rows and not self._lacks_earlier:
                own = node.instance if node.records.duplicates() else ""
                name = paths.metrics(node.plan.generation, own)
                self._series.store_whole(node.records.store, name)
        if is_last:
            self._is_last_store_due = False

    def _follow(self) -> None:
        self._read(2 * _INTERVAL, _CPU_SECONDS_OF_A_TURN)
        self._tell_of_rungs()
        if time.monotonic() >= self._next_log:
            self._log_news()

    def _read(self, seconds: float, cpu_seconds: float = 0, searches: bool = False) -> None:
        with self._reading:
            if not self._is_loaded:
                self._load()
            if self._sources:
                self._take(self._sources.read(seconds, cpu_seconds or seconds, searches))

    def _read_the_rest(self, seconds: float) -> None:
        if self._sources:
            self._sources.end_output()
        self._read(seconds, searches=True)
        if self._sources and self._sources.is_behind:
            with self._reading:
                self._take(self._sources.jump_to_the_end())
        self._log_news()

    def _load(self) -> None:
        """A resumed training may have nothing left to do, and still has its metrics."""
        node, self._is_loaded = self._node, True
        own = node.plan.generation if self.attempt > 1 else None
        try:
            for generation in dict.fromkeys(filter(None, [own, self._origin])):
                if node.records and self._series.fetch(node.records.store, generation):
                    break
        except Exception as error:
            self._lacks_earlier = True
            self._warn(f"The metrics of earlier starts could not be read: {error}")
        for source, row in self._stored_rows():
            with self._changing:
                self._board.recall(source, row)
        if self._sources:
            if self._board.rows or self._lacks_earlier:
                self._take([(START, [{"time": self._saved}])])
            self.has_begun = True

    def _stored_rows(self) -> Iterator[tuple[str, Row]]:
        for source, text in self._series.rows():
            try:
                yield source, json.loads(text, parse_constant=lambda _: None)
            except (ValueError, RecursionError):
                continue

    def _take(self, batches: Iterable[Batch]) -> None:
        for source, rows in batches:
            clean = list(map(self._cleaner.clean, rows))
            if clean and source == PRINTED:
                self._take([(CLOCK, [{"time": time.time()}])])
            with self._changing:
                news = [self._board.add(source, row) for row in clean]
            self._series.add((source, row) for row in news if row)

    def _log_news(self) -> None:
        """For storage that Airflow cannot read. Often at first, and then a few lines a minute."""
        with self._changing:
            news = self._board.take_news()
            for line in _as_lines(news):
                self._node.log.add_line(PROGRESS_PREFIX + line)
        if news:
            now = time.monotonic()
            self._next_log = now + min((now - self._born) / 30, _LONGEST_PAUSE_IN_THE_LOG)

    def _tell_of_rungs(self, is_last: bool = False) -> None:
        plan, board = self._node.plan, self._board
        with self._changing:
            rungs = board.reports.at(plan.rungs) if board.reports else []
            count = len(board.reports.values) if board.reports else 0
            if rungs != self._rungs or (rungs and is_last):
                self._rungs = rungs
                self.tell(Activity(rungs={plan.rung_metric: rungs}, reports=count * is_last))
            others = show_names(board.tracks, 30) or "none"
        if rungs or not (plan.rungs and self.has_begun) or self._node.halt.is_pressed:
            return
        about = f"early_stop needs {plan.rungs[0]} report(s) of {plan.rung_metric!r}"
        hint = "" if count else f" The metrics that are reported: {others}."
        if is_last:
            self._warn(f"{about}, and got {count}, so this trial was not compared.{hint}")
        elif self._awaits_a_report and time.monotonic() - self._born > _TIME_FOR_A_FIRST_REPORT:
            self._awaits_a_report = False
            self._node.log.warn(f"{about}, and has {count} so far.{hint}")

    def _store_chunk(self) -> None:
        with self._storing:
            if self._node.records:
                self._series.store_chunk(self._node.records.store, self.attempt)
            self._chunk_stored = time.monotonic()

    def _leave_replaced_values_out_of_ranges(self) -> None:
        """The curves are thinned, so only a second pass over all rows can tell."""
        stale = {name: at.cuts for name, at in self._board.tracks.items() if at.is_range_stale}
        if stale and not self._series.is_cut:
            board = Board(stale)
            for source, row in self._stored_rows():
                board.recall(source, row)
            self.ranges = board.ranges

    def _report_problems(self, is_behind: bool) -> None:
        board, sources, log = self._board, self._sources, self._node.log
        known = None if self._node.halt.is_pressed else self.last
        for problem in sources.close(known) if sources else ():
            self._warn(problem)
        if is_behind or (sources and sources.is_behind):
            self._warn(
                "There were more metrics than could be read in time, so some are missing, and a "
                "last value may be an earlier one. Report them less often."
            )
        if board.left_out:
            self._warn(
                f"The result lacks some metrics, such as {show_names(board.left_out)}. It has room "
                f"for {MOST_NAMES} names of {LONGEST_NAME} characters, with values of "
                f"{LONGEST_VALUE}. metrics.jsonl in the task's storage has all."
            )
        if self._series.is_cut:
            self._warn(
                f"metrics.jsonl lacks the later rows: it passed {show_size(LARGEST)}, or the "
                "node's disk was full. Report metrics less often."
            )
        if board.not_drawn:
            log.say(f"Of at most {MOST_CURVES} curves, none is of {show_names(board.not_drawn)}.")

    def _within(self, seconds: float, work: Callable[[], None]) -> bool:
        """Storage or a mount that hangs must hold up neither a checkpoint nor the result."""
        thread = in_background(work, self._complain)
        give_up = time.monotonic() + seconds
        while thread.is_alive() and time.monotonic() < give_up:
            if self._node.halt.is_pressed:
                give_up = min(give_up, time.monotonic() + _TIME_WHEN_STOPPED * _LEEWAY)
            thread.join(0.1)
        return not thread.is_alive()

    def _warn(self, text: str) -> None:
        self._node.log.warn(text)
        self.warnings.append(self._node.redactor.hide_in_names(text))

    def _complain(self, error: Exception) -> None:
        self._node.log.say(f"The metrics could not be kept: {error}")


def _as_lines(news: list[Stretch]) -> Iterator[str]:
    """Airflow cuts a long line."""
    line = ""
    for text in (json.dumps(each, separators=(",", ":")) for each in news):
        if line and len(line) + len(text) > _LONGEST_LOG_LINE:
            yield f"[{line}]"
            line = ""
        line += f",{text}" if line else text
    if line:
        yield f"[{line}]"
