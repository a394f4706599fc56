"""The task's own folder: which starts there were, and how the latest ended."""

from __future__ import annotations

import json
import re
import time
from typing import Iterator, NamedTuple

from .protocol import paths
from .protocol.plan import Plan
from .protocol.report import Report
from .protocol.successes import Success
from .stores import Store, open_store
from .threads import in_parallel

_START_VERSION = 1
_START_NAME = re.compile(r"(?P<job>.+)\.(?P<number>\d+)\.(?P<instance>[\w-]*)\.json")


class Start(NamedTuple):
    number: int
    """Among the starts of this job, from 1."""
    attempt: int
    """Among the starts of this generation, from 1."""
    earlier_seconds: float


class Records:
    """`instance` tells this job from a duplicate, and is empty where none can exist."""

    def __init__(self, store: Store, plan: Plan, instance: str) -> None:
        self.store = store
        self._plan = plan
        self._instance = instance
        self._starts = store / paths.starts(plan.generation)
        self._is_first_to_finish: bool | None = None

    def success_of(self, generation: str) -> Report | None:
        return next((report for report in self._results(generation) if report.succeeded), None)

    def last_word(self) -> Report | None:
        """What leaves this start nothing to do: a success, or a failure that this job held for."""
        plan = self._plan
        final = [
            report
            for report in self._results(plan.generation)
            if report.succeeded or (report.is_held and report.submission == plan.submission)
        ]
        return max(final, key=lambda report: report.succeeded, default=None)

    def seconds_so_far(self) -> float:
        """Of this job's earlier starts."""
        return self._seconds_of_all(self._own(self._list_starts()))

    def count_start(self) -> Start:
        starts = self._list_starts()
        own = self._own(starts)
        of_earlier_jobs = sum(found["job"] != self._plan.job for found in starts)
        number = max((int(found["number"]) for found in own), default=0) + 1
        attempt = max(self._plan.earlier_attempts, of_earlier_jobs) + number
        start = Start(number, attempt, self._seconds_of_all(own))
        self.note_seconds(start, 0.0)
        return start

    def note_seconds(self, start: Start, seconds: float) -> None:
        """Called now and then, so that a start that is killed still counts against the limit."""
        content = json.dumps({"version": _START_VERSION, "seconds": round(seconds, 3)})
        name = f"{self._plan.job}.{start.number:04d}.{self._instance}.json"
        self._starts.write(name, content.encode())

    def duplicates(self) -> set[str]:
        if not self._instance:
            return set()
        seen = {
            found["instance"] for found in self._list_starts() if found["job"] == self._plan.job
        }
        return seen - {self._instance}

    def claim_finish(self) -> bool:
        """Whether the shared output and result are ours to write.

        Each duplicate signs and then looks, so at most one of them finds itself alone.
        """
        if self._instance and self._is_first_to_finish is None:
            finishers = self.store / paths.finishers(self._plan.job)
            finishers.write(self._instance, b"")
            signed = {name for name in finishers.list() if not name.startswith(".")}
            self._is_first_to_finish = signed == {self._instance}
        return not self._instance or bool(self._is_first_to_finish)

    def write_result(self, report: Report) -> None:
        generation, content = self._plan.generation, report.to_json().encode()
        if self._instance:
            if report.reason == "preempted" and self._has_failed_by_itself():
                return
            self.store.write(paths.result(generation, self._instance), content)
        may_share = self.claim_finish if report.succeeded else self._may_report_failure
        if may_share():
            self.store.write(paths.result(generation), content)

    def index(self, report: Report) -> None:
        """Tell later runs of a success whose result is stored. A second call adds nothing."""
        plan = self._plan
        if not (plan.successes and report.output_uri):
            return
        run_id, store = plan.env.get("MLTRAIN_RUN_ID", ""), open_store(plan.successes, plan.rclone)
        success = Success(
            run_id, plan.task, plan.generation, report.output_uri, report.output_files
        )
        listed = success.listed(plan.order, time.time())
        if not any(f".{listed.work}." in name for name in store.list()):
            store.write(listed.name, success.to_json())

    def _has_failed_by_itself(self) -> bool:
        """Vertex AI restarts a container that fails, and only then stops the job for it.

        That stop must not pass for the cause, or a broken command is submitted again and again.
        """
        content = self.store.read(paths.result(self._plan.generation, self._instance))
        try:
            return Report.from_json(content).reason not in (None, "preempted")
        except ValueError:
            return False

    def _may_report_failure(self) -> bool:
        return not self.duplicates() and not self.success_of(self._plan.generation)

    def _results(self, generation: str) -> Iterator[Report]:
        for instance in sorted({"", self._instance}):
            try:
                report = Report.from_json(self.store.read(paths.result(generation, instance)))
            except ValueError:
                continue
            if report.generation == generation:
                yield report

    def _own(self, starts: list[re.Match[str]]) -> list[re.Match[str]]:
        own = self._plan.job, self._instance
        return [found for found in starts if (found["job"], found["instance"]) == own]

    def _seconds_of_all(self, starts: list[re.Match[str]]) -> float:
        seconds: list[float] = []
        in_parallel(lambda found: seconds.append(self._seconds_of(found.string)), starts)
        return sum(seconds)

    def _list_starts(self) -> list[re.Match[str]]:
        return [found for found in map(_START_NAME.fullmatch, self._starts.list()) if found]

    def _seconds_of(self, name: str) -> float:
        try:
            return float(json.loads(self._starts.read(name))["seconds"])
        except (ValueError, KeyError, TypeError):
            return 0.0
