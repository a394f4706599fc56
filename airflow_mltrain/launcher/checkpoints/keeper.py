"""Keeps the checkpoints of all ranks. Rank 0 judges and commits, and each rank moves its files."""

from __future__ import annotations

import os
import time
from typing import Any, Callable, Mapping

from ..failure import Failure
from ..files import show_names, show_size
from ..folder import WorkFolder
from ..inputs.views import View
from ..names import is_log
from ..node import Node
from ..ranks.team import RankGone
from ..stores import Store, StoreError
from ..threads import Periodic
from . import retention
from .folder import CheckpointFolder, Order, Sizes
from .judge import Decision, Judge
from .lineage import HEARTBEAT, Lineage, own_series
from .look import RESTORED, Files, Look
from .pace import Pace
from .ranks import Looks, files_from_json
from .snapshots import Series, Snapshot, Stored, instance_of, plain_files
from .timing import TrainingTime, later_than

QUIET_VARIABLE = "MLTRAIN_CHECKPOINT_QUIET"

_DEFAULT_QUIET = 5.0
_HOW_TO_BE_CERTAIN = (
    "Name the file that the script writes last in checkpoint_marker=, like 'step-*/done', or have "
    "it write NAME.tmp and rename that."
)


def quiet_period(text: str | None) -> float:
    try:
        seconds = _DEFAULT_QUIET if text is None else float(text)
    except ValueError:
        seconds = 0
    if not 0 < seconds < float("inf"):
        message = f"{QUIET_VARIABLE}={text!r} is not a number of seconds. Write it like '5'."
        raise Failure("setup_failed", message, retryable=False)
    return seconds


class Checkpoints:
    def __init__(
        self,
        node: Node,
        folder: WorkFolder,
        root: Store,
        quiet: float,
        inputs: Mapping[str, str],
        views: Mapping[str, View] | None = None,
    ) -> None:
        stage = os.path.join(node.scratch.path, "snapshot")
        self.folder = CheckpointFolder(folder, node.team.rank, node.processes, stage)
        self.judge = Judge(node.plan.checkpoint_marker, quiet)
        self.latest: Snapshot | None = None
        """What the next start would go on from."""
        self.unsure: set[str] = set()
        """After the last save, the files that no snapshot holds and that may be whole."""
        self.seconds_saved = 0.0
        """Of training, in `latest`."""
        self._node = node
        self._root = root
        self._quiet = quiet
        self._pace = Pace(quiet)
        self._time = TrainingTime()
        self._inputs, self._views = inputs, views or {}
        self._lineage = Lineage(root, node.plan, node.records, node.log, inputs, self._views)
        self.warnings = self._lineage.warnings
        self._looks = Looks(node.team, node.plan.nodes, self.folder)
        self._kept: list[Snapshot] = []
        self._stored: Files = {}
        self._reusable: dict[str, Stored] = {}
        self._settled: Look | None = None
        self._has_saved = self._has_advised = False
        self._chores: list[Periodic] = []
        self._before_commit: Callable[[], None] = lambda: None
        self._after_commit: Callable[[float], None] = lambda seconds: None
        node.team.serve("send checkpoint", self._send)

    @property
    def origin(self) -> tuple[str | None, float | None]:
        """After `restore`: the generation that saved what was restored, and the time."""
        files = self.latest.files if self.latest else {}
        times = [at.modified / 1e9 for name, at in files.items() if not is_log(name)]
        return self._lineage.origin, max(times, default=None)

    def restore(self) -> str | None:
        """Bring the same snapshot to every rank. Return the path to resume from."""
        team = self._node.team
        resume_from = self._lead_restore() if team.rank == 0 else self._follow_restore()
        resume_from = team.agree("resume from", resume_from)
        if snapshot := self.latest:
            what, uri = _describe(snapshot), snapshot.store.location.uri
            self._node.log.say(f"Restored checkpoint {what} from {uri}.{_newest(resume_from)}")
        if resume_from is None:
            return None
        return os.path.join(self.folder.path, resume_from).rstrip("/")

    def watch(
        self, before_commit: Callable[[], None], after_commit: Callable[[float], None]
    ) -> None:
        """Store checkpoints in the background, from the command's start until `stop_watching`."""
        self._before_commit, self._after_commit = before_commit, after_commit
        self._time.began = time.time()

        def complain(error: Exception) -> None:
            if not isinstance(error, RankGone):
                self._node.log.warn(f"The checkpoint could not be stored: {error}")

        self._chores.append(Periodic(self.poll, self._pace.interval, complain))
        if self._node.plan.checkpoints_are_users:
            self._chores.append(Periodic(self._lineage.show_life, HEARTBEAT, complain))

    def stop_watching(self) -> None:
        for chore in self._chores:
            chore.stop()

    def save_last(self) -> None:
        """Call it when the command has ended."""
        try:
            look = self._looks.take()
            try:
                if decision := self._decide(look):
                    self._save(decision, look)
            finally:
                self.unsure = self.judge.unsure(look)
        except RankGone as error:
            self.judge.objection = error.message.rstrip(".")

    def close(self, reason: str | None) -> None:
        """`reason` is None after a success."""
        if self.judge.objection:
            self._node.log.say(
                f"The last save may be torn, so it is not stored: {self.judge.objection}."
            )
        self._lineage.end(reason, self._has_saved)
        if reason is None and self.latest and any(self.latest is each for each in self._kept):
            self._prune([self.latest])

    def describe_kept(self) -> str:
        if not self.latest:
            return "No checkpoint is stored, so the next start trains from the beginning."
        what = f"Checkpoint {self.latest.name}" if self.latest.name else "The first checkpoint"
        but = "" if self.judge.resume_from is not None else ", but holds only logs and settings"
        return f"{what} is kept in {self.latest.store.location.uri}{but}."

    def _lead_restore(self) -> str | None:
        node = self._node
        choice = node.halt.run(self._lineage.choose)
        self._kept = self._lineage.own
        node.team.agree("checkpoint", choice and [choice.series, choice.snapshot.name])
        if choice:
            self._put_back(choice.snapshot)
        node.team.agree("restored", None)
        return self._go_on_from(choice.snapshot) if choice else None

    def _follow_restore(self) -> str | None:
        node = self._node
        if chosen := node.team.agree("checkpoint", None):
            if not self.folder.work.is_ours:
                node.team.agree("restored", None)  # The folder may be on a mount that all share.
            self._put_back(node.halt.run(lambda: self._read(*chosen)))
        return None

    def _put_back(self, snapshot: Snapshot) -> None:
        if set_aside := self._node.halt.run(lambda: self.folder.restore(snapshot)):
            self._node.log.warn(
                "checkpoint_dir held newer files than the last whole checkpoint. They are set "
                f"aside as {show_names(set_aside)}."
            )
        self.latest = snapshot

    def _read(self, series: str, name: str) -> Snapshot:
        found = Series(self._root / series).read(name) if name else plain_files(self._root)
        if not (found and found.files):
            raise StoreError(
                f"This node does not see checkpoint {name} in {self._root.location.uri}, as rank "
                "0 does. Use storage that all nodes share."
            )
        return found

    def _go_on_from(self, snapshot: Snapshot) -> str | None:
        restored = self._looks.of_restored()
        self._stored = restored.files
        # A duplicate, or another task, would delete the files that a snapshot of ours relied on.
        is_ours = any(snapshot is each for each in self._kept)
        if is_ours and instance_of(snapshot.name) == self._node.instance:
            self._reusable = snapshot.files
        if (resume_from := self.judge.begin(restored)) is not None:
            self.seconds_saved = self._time.earlier = self._lineage.trained
        return resume_from

    def poll(self) -> None:
        with self._pace.looking() as is_due:
            if not is_due:
                return
            look = self._looks.take()
            if self._settled and look[:3] == self._settled[:3]:
                return
            decision = self._decide(look)
        self._settled = (
            None if decision or self.judge.objection or self.judge.known.unfinished else look
        )
        if decision and self._pace.allows_snapshot():
            self._save(decision, look)
        elif self._pace.is_time_to_explain(self.judge.objection):
            self._node.log.warn(
                f"The newest save is not stored: {self.judge.objection}. {_HOW_TO_BE_CERTAIN}"
            )

    def _decide(self, look: Look) -> Decision | None:
        """A checkpoint that is being written again cannot be carried from another series."""
        decision = self.judge.decide(look)
        return decision if decision and decision.replaced <= self._reusable.keys() else None

    def _save(self, decision: Decision, look: Look) -> None:
        wanted = {**decision.extra, **decision.exact}
        same = {
            n for n, file in wanted.items() if n in self._reusable and self._stored.get(n) == file
        }
        uploads = {n for n, file in wanted.items() if n not in same and file.link is None}
        name = self._lineage.series.next_name(self._node.instance)
        if (sizes := self._gather(name, decision, uploads)) is None:
            return
        fresh = {
            file: Stored(name, sizes.get(file, 0), at.modified, at.link)
            for file, at in wanted.items()
            if file in sizes or at.link is not None
        }
        older = ((decision.carried | wanted.keys()) - fresh.keys()) & self._reusable.keys()
        files = {**{file: self._reusable[file] for file in older}, **fresh}
        self._before_commit()
        self.latest = self._lineage.series.commit(
            name,
            files,
            time=later_than(self.latest.time if self.latest else 0.0),
            is_certain=decision.is_certain,
            folder=self.folder.path,
            inputs=self._inputs,
            views=self._views,
            trained=self._time.of(decision, look, self._stored, self.seconds_saved),
        )
        self.seconds_saved = self.latest.trained
        self._after_commit(self.seconds_saved)
        self._stored = {
            file: wanted[file] if file in fresh else self._stored[file] for file in files
        }
        self._reusable, self._has_saved = files, True
        self.judge.note_stored(self._stored, decision.resume_from)
        self._looks.note_save(decision.exact)
        self._announce(self.latest, decision)
        self._kept.insert(0, self.latest)
        self._prune(retention.kept(self._kept))

    def _gather(self, name: str, decision: Decision, uploads: set[str]) -> Sizes | None:
        def share(files: Files, rank: int) -> Files:
            return {
                n: at for n, at in files.items() if (0 if at.rank == RESTORED else at.rank) == rank
            }

        orders = {}
        for rank in range(self._node.plan.nodes):
            exact, extra = share(decision.exact, rank), share(decision.extra, rank)
            if exact or extra:
                orders[rank] = [name, exact, extra, sorted(uploads & {*exact, *extra})]
        answers = self._node.team.ask("send checkpoint", orders).values()
        if any(answer is None for answer in answers):
            return None
        return {file: size for answer in answers for file, size in answer.items()}

    def _send(self, name: str, exact: Any, extra: Any, uploads: list[str]) -> Sizes | None:
        order = Order(files_from_json(exact), files_from_json(extra), uploads)
        return self.folder.send(order, self._root / own_series(self._node.plan) / name)

    def _announce(self, snapshot: Snapshot, decision: Decision) -> None:
        log = self._node.log
        if decision.resume_from is None:
            return
        if self._pace.is_news():
            log.say(f"Stored checkpoint {_describe(snapshot)}.{_newest(decision.resume_from)}")
            self._lineage.warn_of_others()
        if not (decision.is_certain or self.judge.known.whole or self._has_advised):
            self._has_advised = True
            log.say(
                "Its layout is not a known one, so only a pause in the writing says that it is "
                f"whole, and a save that rests for {self._quiet:g} s could be stored torn. "
                f"{_HOW_TO_BE_CERTAIN}"
            )

    def _prune(self, kept: list[Snapshot]) -> None:
        names = {each.name for each in kept}
        self._kept = [
            at for at in self._kept if at.name in names or self._lineage.is_passed_over(at)
        ]
        records = self._node.records
        self._lineage.series.prune(self._kept, records.duplicates() if records else set())


def _describe(snapshot: Snapshot) -> str:
    size = show_size(sum(each.size for each in snapshot.files.values()))
    return f"{snapshot.name or 'files'} ({len(snapshot.files)} file(s), {size})"


def _newest(resume_from: str | None) -> str:
    return f" The newest whole save in it is {resume_from}." if resume_from else ""
