"""Keeps the task's `Activity` up to date, in its record and in the log. It never fails a job."""

from __future__ import annotations

import json
import threading
import time
from typing import TYPE_CHECKING, Mapping

from ..node import Node
from ..protocol import paths
from ..protocol.activity import Activity, Phase, job_key
from ..protocol.report import ACTIVITY_PREFIX, Report
from ..threads import Periodic, in_background
from .hardware import Meters

if TYPE_CHECKING:
    from ..metrics.keeper import Metrics

_HEARTBEAT = 30.0
"""Seconds. The last write is all that tells how long a start ran before it was killed."""
_HARDWARE_IN_LOG_EVERY = 60.0
_TIME_FOR_LAST_WRITE = 10.0


class Recorder:
    """Every rank has one, and only that of rank 0 writes."""

    def __init__(self, node: Node, metrics: Metrics) -> None:
        self.meters = Meters(node, self._note_hardware)
        self._node = node
        self._metrics = metrics
        self._key = job_key(node.plan.generation, node.plan.job)
        self._news: list[Activity] = []
        self._whole: Activity | None = None
        self._stored_revision: int | None = None
        self._is_stale = False
        self._hardware_logged = float("-inf")
        self._writing = threading.Lock()
        self._writer: Periodic | None = None
        metrics.tell = self._note

    def start(self) -> None:
        node = self._node
        self.enter("starting")
        if node.records and node.team.rank == 0:
            interval = node.plan.activity_interval
            self._writer = Periodic(self._write, interval, self._complain, delay=1.0)

    def enter(self, phase: Phase) -> None:
        self._note(Activity(phases={self._key: [(phase, round(time.time(), 2))]}))

    def note_inputs(self, inputs: Mapping[str, dict[str, str | None]]) -> None:
        self._note(Activity(inputs=dict(inputs)))

    def note_saved(self, seconds: float) -> None:
        self._note(Activity(saved={self._key: seconds}))

    def note_hold(self, report: Report) -> None:
        self._note(Activity(held=report.to_short_json()))

    def flush(self) -> None:
        """Store what is new now. Storage that is away must leave the time for the result."""
        if self._writer:
            in_background(self._write, self._complain).join(_TIME_FOR_LAST_WRITE)

    def _note_hardware(self, new: Activity) -> None:
        is_due = time.monotonic() - self._hardware_logged >= _HARDWARE_IN_LOG_EVERY
        if is_due:
            self._hardware_logged = time.monotonic()
        self._note(new, is_logged=is_due)

    def _note(self, new: Activity, is_logged: bool = True) -> None:
        node = self._node
        if node.team.rank != 0:
            return
        if node.records:
            self._news.append(new)
        if is_logged:  # Airflow may be unable to read the record.
            node.log.add_line(ACTIVITY_PREFIX + node.redactor.hide_in_names(new.to_json()))

    def _write(self) -> None:
        node, metrics = self._node, self._metrics
        assert node.records
        with self._writing:
            whole = self._whole = self._whole or _earlier(node.records.store.read(paths.ACTIVITY))
            while self._news:
                whole.add(self._news.pop(0))
                self._is_stale = True
            if metrics.has_begun and (revision := metrics.revision) != self._stored_revision:
                whole.metrics, whole.curves = metrics.summary()
                self._stored_revision, self._is_stale = revision, True
            if self._is_stale or time.time() - whole.written >= _HEARTBEAT - 1:
                whole.written, whole.interval = round(time.time(), 2), node.plan.activity_interval
                node.records.store.write(paths.ACTIVITY, whole.to_json().encode())
                self._is_stale = False

    def _complain(self, error: Exception) -> None:
        self._node.log.say(f"The job's activity could not be stored: {error}")


def _earlier(stored: bytes) -> Activity:
    """What cannot be read is only history, and is begun anew."""
    try:
        found = json.loads(stored)
        known = Activity(**{name: found[name] for name in vars(Activity()) if name in found})
        killed = [job for job, marks in known.phases.items() if marks[-1][0] != "stopped"]
        earlier = Activity(metrics=dict(known.metrics), curves=dict(known.curves))
        earlier.add(Activity(phases=known.phases, hardware=known.hardware))
        earlier.add(Activity(phases={job: [("stopped", known.written)] for job in killed}))
        earlier.to_json()
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        return Activity()
    return earlier if known.version == earlier.version else Activity()
