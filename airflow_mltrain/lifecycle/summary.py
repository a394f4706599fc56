"""Puts together what is known of a task: from its record, its log, and each look at its job."""

from collections.abc import Sequence
from itertools import takewhile

import msgspec
from msgspec.structs import replace

from airflow_mltrain.config.connections import without_masked
from airflow_mltrain.config.xcoms import storable
from airflow_mltrain.launcher.protocol.activity import MOST_JOBS, Activity
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import Reason
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.results import Result
from airflow_mltrain.model.status import Failure, JobStatus, State

from . import entries
from .curves import Curves
from .handle import JobHandle
from .idle import idle_notices
from .progress import describe
from .record import TaskRecord, with_entries
from .task_note import TaskNote
from .timeline import JobEntry
from .verdict import Ending

_SHORTEST_PAUSE = 0.5
"""Of the launcher's interval, whatever its clock says."""
_PAUSE_BEFORE_ANY_ACTIVITY = 15.0


class Summary:
    """`logged` and `logged_curves` are what the log brings, and change as it is read.

    `earlier` takes the place of the record's list of jobs, for a task that has several records.
    """

    def __init__(
        self,
        handle: JobHandle,
        logged: Activity | None = None,
        logged_curves: Curves | None = None,
        earlier: list[JobEntry] | None = None,
    ) -> None:
        self._handle = handle
        self._record = TaskRecord(handle.open_backend, handle.job)
        self._logged, self._logged_curves = logged or Activity(), logged_curves or Curves()
        self._stored = Activity()
        self._next_read = self._seen_running = 0.0
        self._own = entries.new_entry(handle, handle.job.identity)
        self._told_earlier = earlier
        self._earlier = earlier or []
        self._written: JobEntry | None = None
        self._starts = handle.job.identity.history.attempts + 1
        self._fields: Json = {"state": "submitted"}

    @property
    def is_from_the_record(self) -> bool:
        """Whether the record has this job's activity, which a later job's would replace."""
        return self._own.key == next(reversed(self._stored.phases), None)

    @property
    def cost_since_the_last_clear(self) -> float | None:
        """That is what `max_cost` limits."""
        earlier = [each for each in self._earlier if each.generation == self._own.generation]
        return self._totals_with(earlier).cost

    @property
    def entry(self) -> JobEntry:
        return entries.with_phases(self._own, self._stored, self._logged)

    @property
    def furthest(self) -> Activity:
        """Of the record and the log, the one that tells of more of this job's rungs."""
        known = [self._logged, *[self._stored] * self.is_from_the_record]
        return max(known, key=lambda each: (sum(map(len, each.rungs.values())), each.reports))

    @property
    def seconds_seen(self) -> float:
        """How long the job ran, by our looks and its launcher's word, and not by its service's."""
        activity, _ = self._activity_and_curves()
        return max(entries.as_left(self.entry, activity).run_seconds, self._seen_running)

    @property
    def seconds_saved(self) -> float | None:
        """Of training, in the job's newest checkpoint."""
        known = (each.saved.get(self._own.key) for each in (self._stored, self._logged))
        return max((each for each in known if each is not None), default=None)

    def note_submit(self, found: Sequence[JobStatus], note: TaskNote) -> None:
        """`found` is what the service still knows of the task's jobs."""

        def change(listed: list[JobEntry]) -> list[JobEntry]:
            known = {each.key: each for each in listed}
            for status in sorted(found, key=lambda each: each.created):
                entry = entries.new_entry(self._handle, status.job.identity)
                if entry.key == self._own.key or not status.state.is_live:
                    known[entry.key] = entries.as_seen(known.get(entry.key, entry), status)
            own = known.pop(self._own.key, self._own)
            activity = (known and self._record.activity()) or Activity()
            return with_entries([entries.as_left(each, activity) for each in known.values()], own)

        self._record.leave(note)
        self._take(self._record.update(change))

    def read(self) -> None:
        """Read all that the record has, and write nothing."""
        if (listed := self._record.jobs()) is not None:
            self._take(listed)
            self._read_activity()

    def follow(self, status: JobStatus) -> None:
        """Take a look at the live job, and keep the record and this summary in step."""
        if self._written is None:
            self.read()
        self.see(status)
        if self._written and self._written.started != self._own.started:
            self.write()
        if self._written and self._own.started and clock.now() >= self._next_read:
            self._read_activity()

    def see(self, status: JobStatus) -> None:
        self._own = entries.as_seen(self._own, status)
        if status.state is State.RUNNING:
            self._seen_running = self._own.seconds_until(clock.now())
        self._fields = {"state": status.state.value, "detail": status.detail}

    def see_end(self, ending: Ending, failure: Failure | None, log_tail: str = "") -> None:
        own = self.entry
        if ending.status and not ending.status.state.is_live:
            own = entries.as_seen(own, ending.status)
        self._starts = max(ending.history.attempts, int(failure is None))
        starts = self._starts - self._handle.job.identity.history.attempts
        word = failure.reason.value if failure else "succeeded"
        self._own = entries.ended(replace(own, attempts=max(0, starts)), word, ending.run_seconds)
        if failure is None or failure.reason is Reason.STOPPED:
            result = self.result(ending, failure)
            shown = ("state", "output_uri", "metrics", "best_metrics", "inputs", "warnings")
            self._fields = {name: getattr(result, name) for name in shown}
            if failure:
                self._fields["detail"] = without_masked(f"{failure.message} {ending.kept}").strip()
            return
        self._fields = {
            "state": "failed",
            "reason": word,
            "detail": without_masked(f"{failure.message} {ending.kept}").strip(),
            "advice": failure.advice,
            "log_tail": log_tail.strip("\n"),
            "warnings": idle_notices(ending.own_report, self._handle.price),
        }

    def see_move(self, detail: str) -> None:
        """The job has ended, and its task goes on."""
        self._fields = {"state": State.QUEUED.value, "detail": detail}

    def result(self, ending: Ending, stop: Failure | None = None) -> Result:
        activity, curves = self._activity_and_curves()
        result = (
            ending.as_stopped(activity.metrics or curves.last_values) if stop else ending.result
        )
        warnings = result.warnings + idle_notices(ending.own_report, self._handle.price)
        since = entries.since_the_last_success(self._earlier, self._own.generation)
        return replace(result, warnings=warnings, **self._totals_with(since)._asdict())

    def note_cancel(self) -> None:
        """Nobody waits for its end. The next job's submit adds the time that it takes to stop."""
        if self._own.ended is None:
            self.read()
            ran = self._own.seconds_until(clock.now())
            self._own = entries.ended(self._own, Reason.CANCELLED.value, ran)
            detail = "Its task was stopped, and cancelled the job."
            self._fields = {"state": "failed", "reason": Reason.CANCELLED.value, "detail": detail}
            self.write()

    def write(self) -> None:
        """Store the job's entry."""
        told = self._told_earlier
        self._take(self._record.update(lambda listed: with_entries(told or listed, self._own)))

    def progress(self) -> Json:
        activity, curves = self._activity_and_curves()
        own = self.entry
        known: Json = {
            **self._totals_with(self._earlier)._asdict(),
            "running_since": None if own.ended else own.started,
            "jobs": [*self._earlier, own][-MOST_JOBS:],
            "hardware": activity.hardware,
            "curves": curves,
        }
        said = {"inputs": activity.inputs, "metrics": activity.metrics, **self._fields}
        return describe(self._handle, **known, **storable(said))

    @property
    def revision(self) -> object:
        """Differs whenever `progress` does, and is cheap."""
        logged = self._logged_curves.rows, self._logged.written
        newest = self._stored.written if self.is_from_the_record else logged
        phases = len(self._logged.phases.get(self._own.key, ()))
        return self._fields, self._own, len(self._earlier), newest, phases

    def _totals_with(self, earlier: list[JobEntry]) -> entries.Totals:
        return entries.totals(self._handle, earlier, self._own, self._starts)

    def _activity_and_curves(self) -> tuple[Activity, Curves]:
        """Until this job has any, the curves are those of the job before."""
        is_stored = self.is_from_the_record
        activity = self._logged if self._logged.phases and not is_stored else self._stored
        if self._logged_curves.points and not (is_stored and self._stored.curves):
            return activity, self._logged_curves
        try:
            return activity, msgspec.convert(self._stored.curves, Curves)
        except msgspec.ValidationError:
            return activity, self._logged_curves

    def _take(self, listed: list[JobEntry] | None) -> None:
        if listed is None:
            return
        if self._told_earlier is None:
            self._earlier = list(takewhile(lambda each: each.key != self._own.key, listed))
        if self._written is None:
            self._own = next((each for each in listed if each.key == self._own.key), self._own)
        self._written = self._own

    def _read_activity(self) -> None:
        """Each read comes just after the launcher's next write is due."""
        now, found = clock.now(), self._record.activity()
        self._stored = found or self._stored
        if self._own.key in self._stored.phases and not self.is_from_the_record:
            self._stored = Activity(phases=self._stored.phases)
        if found:
            due = found.written + found.interval * 1.05 - now
            pause = min(max(due, found.interval * _SHORTEST_PAUSE), found.interval)
        else:
            pause = _PAUSE_BEFORE_ANY_ACTIVITY
        self._next_read = now + pause
