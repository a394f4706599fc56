"""A training's metrics: followed on rank 0, and kept in the task's record."""

from __future__ import annotations

import os
from typing import Any

from ..node import Node
from ..protocol import paths
from ..threads import Periodic
from .file import MetricsFile

_INTERVAL = 0.5


class Metrics:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._source = MetricsFile(node.scratch.path, node.redactor, node.log)
        self.file = self._source.file
        self.last = self._source.last
        self.ranges: dict[str, list[float]] = {}
        """The lowest and the highest finite value of each."""
        self.warnings: list[str] = []
        """Those that the result repeats."""
        self.has_begun = False
        """Until then, the record goes on showing the earlier job's metrics."""
        self._stored = 0
        self._follower: Periodic | None = None

    @property
    def revision(self) -> int:
        """Changes with each new point."""
        return self._source.rows

    def summary(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The last values and the thinned curves, as JSON. Any thread may ask."""
        return dict(self.last), {}

    def load_earlier(self) -> None:
        node = self._node
        if node.records and node.team.rank == 0:
            self._source.continue_from(node.records.store.read(paths.metrics(node.plan.generation)))
            self._stored = os.path.getsize(self._source.series)

    def watch(self) -> None:
        say = self._node.log.say
        self._follower = Periodic(
            self._source.follow,
            _INTERVAL,
            lambda error: say(f"The metrics could not be read: {error}"),
        )

    def finish(self) -> None:
        if self._follower:
            self._follower.stop()
        if self._node.team.rank == 0:
            self._source.finish()

    def store(self) -> None:
        """Store what a later start needs if this one is killed."""
        node, series = self._node, self._source.series
        assert node.records
        if os.path.exists(series) and os.path.getsize(series) > self._stored:
            with open(series, "rb") as file:
                content = file.read().rpartition(b"\n")[0] + b"\n"
            own = node.instance if node.records.duplicates() else ""
            node.records.store.write(paths.metrics(node.plan.generation, own), content)
            self._stored = len(content)
