"""Which snapshot a start goes on from, and what it leaves for the next start to know."""

from __future__ import annotations

import itertools
import re
import threading
import time
from typing import Iterator, Mapping, NamedTuple

from ..inputs.views import View
from ..log.stream import Log
from ..protocol.plan import Plan
from ..protocol.staging import ABSENT, UNSURE
from ..records import Records
from ..stores import Store
from .snapshots import FOLDER, FOLDER_OF_VERSION_1, Series, Snapshot, plain_files
from .timing import later_than
from .writers import Writer, Writers

HEARTBEAT = 20.0
_FAILURES_BEFORE_GOING_BACK = 2
_IS_A_SERIES = re.compile(rf"/({FOLDER}/[^/]+|{FOLDER_OF_VERSION_1})/?$")
_CHANGED_MEANWHILE = (
    "The task's code, command or arguments have changed since its last start, and it goes on from "
    "that start's checkpoint, so the model comes of both. To train with only the new ones, clear "
    'the task with resume_mode="never".'
)


class Choice(NamedTuple):
    series: str
    """Its folder, from the place."""
    snapshot: Snapshot

    @property
    def id(self) -> str:
        return f"{self.series}/{self.snapshot.name}"


def own_series(plan: Plan) -> str:
    return f"{FOLDER}/{plan.generation}-{plan.task}"


def is_of_task(series: str, task: str) -> bool:
    return series.endswith(f"-{task}")


class Lineage:
    def __init__(
        self,
        root: Store,
        plan: Plan,
        records: Records | None,
        log: Log,
        inputs: Mapping[str, str],
        views: Mapping[str, View],
    ) -> None:
        self.series = Series(root / own_series(plan))
        self.own: list[Snapshot] = []
        """The snapshots that this generation's earlier starts left, newest first."""
        self.origin: str | None = None
        """The generation of this task whose snapshot this start goes on from."""
        self.trained = 0.0
        """The seconds of this very training in that snapshot."""
        self.warnings: list[str] = []
        """For the result."""
        self._root = root
        self._plan = plan
        self._records = records
        self._log = log
        self._inputs = inputs
        self._views = views
        self._writers = Writers(root)
        self._writer = Writer(own_series(plan), plan.task, plan.generation, began=time.time())
        self._earlier_failures = 0
        self._warned_of: set[str] = set()
        self._lock = threading.Lock()

    def choose(self) -> Choice | None:
        others, last, is_retry = self._look()
        writer = self._writer
        choice = self._first_that_works(self._candidates(others, is_retry), last)
        if choice:
            self._warn_of_other_work(choice, others)
            if choice.series == writer.series and writer.digest != self._plan.digest:
                self.warnings.append(_CHANGED_MEANWHILE)
                self._log.warn(_CHANGED_MEANWHILE)
            self.origin = self._generation_of(choice, [writer, *others])
            if self._is_same_training(choice, [writer, *others]):
                self.trained = choice.snapshot.trained
        stuck_at = choice.id if choice else None
        is_same = (last.stuck_at, last.digest) == (stuck_at, self._plan.digest)
        self._earlier_failures = last.failures if is_same else 0
        if not is_retry:
            writer.base = choice.series if choice else None
        writer.stuck_at, writer.failures = stuck_at, 0
        writer.digest, writer.state = self._plan.digest, "running"
        self.show_life()
        return choice

    def foresee(self) -> list[Choice]:
        """What `choose` would give, and what it may later go back to. It writes nothing."""
        others, _, is_retry = self._look()
        passed_over, digest = self._writer.passed_over, self._plan.digest
        left = (at for at in self._candidates(others, is_retry) if passed_over.get(at.id) != digest)
        if not (newest := next(left, None)):
            return []
        return [newest, *itertools.islice(left, not newest.snapshot.is_certain)]

    def _look(self) -> tuple[list[Writer], Writer, bool]:
        """Give the other writers, this task's latest, and whether that is of this generation."""
        writers = self._writers.all()
        earlier = next((each for each in writers if each.series == self._writer.series), None)
        self._writer = writer = earlier or self._writer
        others = [each for each in writers if each is not earlier]
        last = earlier or next((each for each in others if each.task == writer.task), writer)
        writer.passed_over = dict(last.passed_over)
        self.own = list(self.series.intact(self._log.say))
        return others, last, bool(earlier)

    def is_passed_over(self, snapshot: Snapshot) -> bool:
        return Choice(self._writer.series, snapshot).id in self._writer.passed_over

    def show_life(self) -> None:
        """Call it now and then, so that two jobs on one place learn of each other."""
        with self._lock:
            self._writer.seen = later_than(self._writer.seen)
            self._writers.write(self._writer)
        self.warn_of_others()

    def warn_of_others(self) -> None:
        if not self._plan.checkpoints_are_users:
            return
        with self._lock:
            for other in self._writers.all():
                is_alive = other.state == "running" and time.time() - other.seen < 3 * HEARTBEAT
                has_overlapped = is_alive or other.began > self._writer.began
                if has_overlapped and other.task not in (self._writer.task, *self._warned_of):
                    self._warned_of.add(other.task)
                    self._log.warn(
                        f"Another task, {other.task}, is using checkpoint_uri "
                        f"{self._root.location.uri} too. Each goes on from its own checkpoints, "
                        "and a later run from whichever is newest. Give each run its own place."
                    )

    def end(self, reason: str | None, has_saved: bool) -> None:
        """`reason` is None after a success."""
        writer = self._writer
        writer.state = "failed" if reason else "succeeded"
        writer.failures = (
            self._earlier_failures + 1 if reason == "exit_code" and not has_saved else 0
        )
        self.show_life()
        if not reason and has_saved:
            self._delete_base()

    def _generation_of(self, choice: Choice, writers: list[Writer]) -> str | None:
        if choice.series == FOLDER_OF_VERSION_1:
            return self._writers.of_version_1().generation or None
        ours = (each for each in writers if each.task == self._plan.task)
        return next((each.generation for each in ours if each.series == choice.series), None)

    def _is_same_training(self, choice: Choice, writers: list[Writer]) -> bool:
        """What a warm start goes on from leaves it all its own work to do."""
        unfinished = (each for each in writers if each.state != "succeeded")
        own = choice.series, self._plan.task, self._plan.digest
        is_ours = any((each.series, each.task, each.digest) == own for each in unfinished)
        return is_ours and not self._of_other_data(choice)

    def _warn_of_other_work(self, choice: Choice, others: list[Writer]) -> None:
        """A script that finds all its steps done publishes the old model as the new one."""
        writer = next((each for each in others if each.series == choice.series), None)
        causes = []
        if writer and writer.state == "succeeded":
            causes.append("is of a training that has finished")
        if other_data := self._of_other_data(choice, even_unsure=True):
            causes.append(other_data)
        if writer and writer.task != self._writer.task and writer.digest != self._plan.digest:
            causes.append("is from a task with another command, code or inputs")
        if causes:
            self._log.warn(
                f"The checkpoint that this start goes on from {' and '.join(causes)}. If the "
                "script finds its steps done, it will publish that model untrained. For a warm "
                "start, pass PreviousOutput() in inputs=, and give each run its own "
                "checkpoint_uri or none. A mapped task needs map_key= to keep its items apart."
            )

    def _delete_base(self) -> None:
        """Or a place that each night goes on from would grow by a checkpoint a night."""
        for base in self._writers.all():
            is_an_earlier_run = base.task != self._writer.task and base.state == "succeeded"
            if base.series == self._writer.base and is_an_earlier_run and not base.passed_over:
                series = Series(self._root / base.series)
                next(series.intact(self._log.say), None)
                series.prune([], set())
                self._writers.delete(base)
                self._log.say(f"Deleted the checkpoint that this one replaces: {base.series}.")

    def _first_that_works(self, candidates: Iterator[Choice], last: Writer) -> Choice | None:
        """Go back by one, where the command keeps failing on a snapshot that may be torn."""
        digest, passed_over = self._plan.digest, self._writer.passed_over
        if not (newest := next(candidates, None)):
            return None
        is_stuck = (last.stuck_at, last.digest) == (newest.id, digest)
        if (
            is_stuck
            and last.failures >= _FAILURES_BEFORE_GOING_BACK
            and not newest.snapshot.is_certain
        ):
            passed_over[newest.id] = digest
        if passed_over.get(newest.id) != digest:
            return newest
        before = next((each for each in candidates if passed_over.get(each.id) != digest), None)
        instead = (
            f"the one before, {before.snapshot.name or 'the plain files'}" if before else "nothing"
        )
        self._log.warn(
            f"Two starts in a row failed on checkpoint {newest.snapshot.name}, which only quiet "
            f"time vouched for. This one starts from {instead}. The other stays in "
            f"{newest.snapshot.uri}."
        )
        return before

    def _candidates(self, others: list[Writer], is_retry: bool) -> Iterator[Choice]:
        if self._plan.resume_mode == "never":
            return iter(())
        own = (Choice(self._writer.series, snapshot) for snapshot in self.own)
        if self._plan.checkpoints_are_users:
            return itertools.chain(own, self._of_any_task(others, is_retry))
        return itertools.chain(own, self._of_earlier_generations(others))

    def _of_earlier_generations(self, others: list[Writer]) -> Iterator[Choice]:
        plan, set_aside = self._plan, None
        for writer in [*others, self._writers.of_version_1()]:
            objection, choices = None, self._of(writer.series)
            if not (newest := next(choices, None)) and writer.digest != plan.digest:
                continue
            if plan.resume_mode == "auto" and writer.generation != plan.generation:
                if writer.digest != plan.digest:
                    objection = "is of another command, code or data"
                elif self._records and self._records.success_of(writer.generation):
                    objection = "is of a training that succeeded"
                elif newest:
                    objection = self._of_other_data(newest)
            if not objection:
                yield from itertools.chain([newest] if newest else [], choices)
                continue
            if not set_aside and newest:
                set_aside = objection, newest.snapshot.store.location.uri
            if writer.digest == plan.digest:
                break  # What came before a success is done with too.
        if set_aside and not self.own:
            self._say_set_aside("Starting from nothing", *set_aside)

    def _of_other_data(self, choice: Choice, even_unsure: bool = False) -> str | None:
        snapshot = choice.snapshot

        def counts(name: str) -> bool:
            """The command may change a place's files itself, but not which place it is."""
            then, now = snapshot.views.get(name), self._views.get(name)
            has_moved = then and now and then.place != now.place
            is_sure = self._inputs[name][:1] != UNSURE or snapshot.inputs.get(name) == ABSENT
            return bool(even_unsure or is_sure or has_moved)

        inputs = {name: stamp for name, stamp in self._inputs.items() if counts(name)}
        changed = snapshot.other_data(inputs, self._views)
        return f"was trained on other data in {', '.join(changed)}" if changed else None

    def _say_set_aside(self, outcome: str, objection: str, uri: str) -> None:
        self._log.say(
            f"{outcome}: the stored checkpoint {objection}. It is set aside in {uri}. To go on "
            'from it, set resume_mode="always" and clear the task, or, once this try has stored '
            "a checkpoint, give that place as checkpoint_uri."
        )

    def _of_any_task(self, others: list[Writer], is_retry: bool) -> Iterator[Choice]:
        is_a_series = _IS_A_SERIES.search(self._root.location.uri)
        names = [*(each.series for each in others), "" if is_a_series else FOLDER_OF_VERSION_1]
        # A retry keeps to what its first start chose, whatever other jobs have stored since.
        if is_retry and (self._writer.base is None or self._writer.base in names):
            names = [name for name in names if name == self._writer.base]
        lines = [(first, rest) for rest in map(self._of, names) if (first := next(rest, None))]
        is_shared = any(
            each.state == "running" and each.task != self._writer.task for each in others
        )
        ours = {each.series for each in others if is_shared and each.task == self._writer.task}
        lines.sort(key=lambda line: (line[0].series in ours, line[0].snapshot.time), reverse=True)
        cleared = {each.series for each in others if each.task == self._writer.task}
        for first, rest in lines:
            is_judged = self._plan.resume_mode == "auto" and first.series in cleared
            if is_judged and (objection := self._of_other_data(first)):
                uri = first.snapshot.store.location.uri
                self._say_set_aside("Not resuming what preceded the clear", objection, uri)
                continue
            yield first
            yield from rest
        if not is_a_series and (plain := plain_files(self._root)).files:
            yield Choice("", plain)

    def _of(self, series: str) -> Iterator[Choice]:
        found = Series(self._root / series).intact(self._log.say)
        return (Choice(series, snapshot) for snapshot in found)
