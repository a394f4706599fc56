"""One start of a job, from the count of starts to the report. Only here is success decided."""

from __future__ import annotations

import os
import threading
from dataclasses import replace

from .debug.door import open_door
from .debug.hold import Hold
from .failure import Failure, failure_of
from .log.archive import LogArchive
from .node import Node
from .protocol import paths
from .protocol.report import Report
from .records import Start
from .stall.watch import StallWatch
from .threads import Periodic
from .training import Training
from .work import Work

_BOOKKEEPING_INTERVAL = 20.0


class JobRun:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._training = Training(node)
        self._start = Start(1, node.plan.earlier_attempts + 1, 0.0)
        self._archive = LogArchive(os.path.join(node.scratch.path, "log"), node.log.say)
        self._bookkeeping: Periodic | None = None
        self._keeping_books = threading.Lock()
        self._work = Work(node, self._training)
        self._stalls = StallWatch(node, self._training)
        self._hold = Hold(node, self._training)
        self._is_held = False
        self._warnings: list[str] = []
        node.team.serve("warnings", lambda: self._training.warnings)
        if node.records:
            node.log.copy_to(self._archive.write)

    def run(self) -> tuple[Report, int]:
        """Return the report, and the code to exit with."""
        node, team = self._node, self._node.team
        obstacle = None
        try:
            if last_word := node.halt.run(self._find_last_word_or_count_start):
                return self._repeat(last_word)
        except Failure as error:
            obstacle = error

        self._training.activity.start()
        open_door(node, lambda: self._training.invocation)
        failure = failure_of(lambda: self._train(obstacle))
        if failure:
            team.announce(failure)
        self._training.wind_down()
        if failure:
            # A node that is being taken away has no time to wait for the other ranks first.
            self._work.save_checkpoint()
            node.log.say(failure.describe(team.rank))
        if team.rank != 0:
            self._archive.flush()
        own, failure = failure, self._stalls.finish(team.gather(failure))
        if team.rank == 0:
            failure = failure or failure_of(self._work.store)
            if failure and not own:
                node.log.say(failure.describe(team.rank))
            if failure:
                self._work.rescue(failure)
            self._is_held = failure is not None and self._hold.is_due(failure)
            failure = self._begin_hold(failure) if self._is_held else self._end(failure)
        report, status = team.conclude(self._report(failure), failure.status if failure else 0)
        self._work.conclude(report)
        if report.is_held:
            self._hold.wait()
        if self._is_held:
            report = self._report(self._end(failure))
        return report, status

    def _repeat(self, last_word: Report) -> tuple[Report, int]:
        node, records = self._node, self._node.records
        assert records
        if last_word.succeeded:
            node.log.say(f"{last_word.job} has done this work already, so it is not done again.")
            self._index(last_word)
            return replace(last_word, job=node.plan.job), 0
        node.log.say(f"The job had failed, and its hold has ended. {last_word.message}")
        seconds = max(last_word.run_seconds, records.seconds_so_far())
        report = replace(last_word, run_seconds=seconds)
        if node.team.rank == 0:
            failure_of(lambda: records.write_result(report))
        return report, 1

    def _find_last_word_or_count_start(self) -> Report | None:
        node = self._node
        if not node.records:
            return None
        last_word = node.records.last_word()
        if not last_word and node.team.rank == 0:
            self._start = node.records.count_start()
            self._bookkeeping = Periodic(
                self._keep_books,
                _BOOKKEEPING_INTERVAL,
                lambda error: node.log.say(f"The records could not be stored: {error}"),
            )
        return last_word

    def _train(self, obstacle: Failure | None) -> None:
        node, plan = self._node, self._node.plan
        # Even a rank that cannot go on comes to the meeting, or the others would wait for it.
        self._start = start = node.team.meet(self._start)
        if obstacle:
            raise obstacle
        node.halt.start_clock(start.earlier_seconds)
        self._begin_storing_the_log()
        if start.number - 1 > plan.max_preemptions:
            raise Failure(
                "preempted",
                f"The job was interrupted {start.number - 1} time(s), which is more than "
                "max_preemptions allows.",
            )
        if start.attempt > 1:
            node.log.say(f"This is attempt {start.attempt}.")
        self._stalls.start()
        self._training.prepare(start.attempt)
        if output := self._training.output:
            output.begin(f"{plan.job}.{start.number:04d}.{node.instance}".rstrip("."))
        node.team.wait_for_all("ready")
        if node.team.rank == 0:
            self._collect_warnings()
        self._stalls.begin_training()
        self._training.run()

    def _collect_warnings(self) -> None:
        node = self._node
        ranks_of: dict[str, list[str]] = {}
        answers = node.team.ask("warnings", dict.fromkeys(range(node.plan.nodes), ()))
        for rank, warnings in answers.items():
            for warning in warnings:
                ranks_of.setdefault(warning, []).append(str(rank))
        for warning, ranks in ranks_of.items():
            where = f"On rank {', '.join(ranks)}: " if node.plan.nodes > 1 else ""
            self._warnings.append(where + warning)

    def _begin_storing_the_log(self) -> None:
        node = self._node
        if node.records:
            prefix = paths.log_prefix(node.instance, self._start.number, node.team.rank)
            self._archive.store_in(node.records.store / paths.logs(node.plan.job), prefix)

    def _keep_books(self) -> None:
        """Store what a later start needs if this one is killed."""
        node = self._node
        assert node.records
        with self._keeping_books:
            node.records.note_seconds(self._start, node.halt.seconds)
            self._training.metrics.store()

    def _begin_hold(self, failure: Failure | None) -> Failure | None:
        """All is written down first, since the node may be taken away during the hold."""
        self._training.activity.enter("held")
        self._training.activity.note_hold(self._report(failure))
        self._hold.announce()
        return self._record(failure)

    def _end(self, failure: Failure | None) -> Failure | None:
        self._training.activity.enter("stopped")
        if self._bookkeeping:
            self._bookkeeping.stop()
        return self._record(failure)

    def _record(self, failure: Failure | None) -> Failure | None:
        """Write the result, last of all. A success that cannot be written down is none."""
        records = self._node.records
        if not records:
            return failure
        self._training.activity.flush()
        if self._bookkeeping and (problem := failure_of(self._keep_books)):
            self._node.log.say(f"The records could not be stored: {problem}")
        self._archive.flush()
        unwritten = failure_of(lambda: records.write_result(self._report(failure)))
        if unwritten:
            self._node.log.say(f"The result could not be stored. {unwritten}")
        elif not failure:
            self._index(self._report(None))
        return failure or unwritten

    def _index(self, success: Report) -> None:
        node, records = self._node, self._node.records
        is_ours = node.team.rank == 0
        if records and is_ours and (problem := failure_of(lambda: records.index(success))):
            node.log.warn(f"PreviousOutput() will not find this success. {problem}")

    def _report(self, failure: Failure | None) -> Report:
        node, ending, delivered = self._node, self._training.ending, self._work.delivered
        metrics, inputs = self._training.metrics, self._training.inputs
        measured, idle = self._training.activity.meters.gpu_seconds
        report = Report(
            job=node.plan.job,
            generation=node.plan.generation,
            succeeded=True,
            exit_code=0,
            output_uri=delivered.uri if delivered else None,
            output_is_checkpoint=bool(delivered and delivered.is_checkpoint),
            output_files=delivered.files if delivered else 0,
            output_stored_at=delivered.stored_at if delivered else None,
            inputs=inputs.described if inputs else {},
            settings=node.plan.settings,
            input_shapes=inputs.shapes if inputs and node.plan.settings else {},
            metrics=metrics.last,
            metric_ranges=metrics.ranges,
            gpu_measured_seconds=measured,
            gpu_idle_seconds=idle,
            warnings=[*self._warnings, *metrics.warnings],
            attempts=self._start.attempt,
            run_seconds=round(self._start.earlier_seconds + node.halt.seconds, 3),
        )
        if not failure:
            return self._training.call.added_to(report) if self._training.call else report
        rank = node.team.rank if failure.rank is None else failure.rank
        own_code = ending.shell_code if ending and rank == node.team.rank else None
        where = f"Rank {rank} of {node.plan.nodes} was first: " if node.plan.nodes > 1 else ""
        return replace(
            report,
            succeeded=False,
            reason=failure.reason,
            message=node.redactor.hide_in_names(where + failure.message),
            advice=failure.advice,
            kept=node.redactor.hide_in_names(self._work.kept),
            retryable=failure.retryable,
            exit_code=own_code if failure.exit_code is None else failure.exit_code,
            rank=rank,
            is_held=self._is_held,
            submission=node.plan.submission,
            is_output_kept=self._work.is_output_kept,
            output_uri=None,
            output_is_checkpoint=False,
            log_tail=node.log.tail if failure.log_tail is None else failure.log_tail,
        )
