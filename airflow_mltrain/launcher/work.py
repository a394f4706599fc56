"""What becomes of the command's work when a start ends: its last checkpoint, and its output."""

from __future__ import annotations

import threading
import time
from typing import TYPE_CHECKING

from .failure import Failure, failure_of
from .node import Node
from .protocol.report import Report
from .training import Training

if TYPE_CHECKING:
    from .output.keeper import Delivered

_TIME_WHEN_STOPPED = 40.0
"""Of the minute that a service leaves after the grace period. The rest is for the result."""


class Work:
    def __init__(self, node: Node, training: Training) -> None:
        self.delivered: Delivered | None = None
        self.kept = ""
        """After a failure, what is stored and where."""
        self.is_output_kept = False
        self._node = node
        self._training = training
        self._first_saved: float | None = None

    def store(self) -> None:
        """On rank 0, after every rank's command has succeeded."""
        plan, checkpoints, output = (
            self._node.plan,
            self._training.checkpoints,
            self._training.output,
        )
        if self._training.call:
            self._training.call.take_return()
        if checkpoints and plan.checkpoints_are_users:
            checkpoints.save_last()
        else:
            self.save_checkpoint()
        if output and plan.output:
            self.delivered = output.store(plan.output)
        self._close(None)

    def save_checkpoint(self) -> None:
        checkpoints = self._training.checkpoints
        self._first_saved = self._first_saved or time.monotonic()
        is_ours = self._training.ending and self._node.team.rank == 0
        if checkpoints and is_ours and (problem := failure_of(checkpoints.save_last)):
            self._node.log.warn(f"The checkpoint could not be stored: {problem}")

    def rescue(self, failure: Failure) -> None:
        """On rank 0, after a failure, when all ranks have ended."""
        checkpoints = self._training.checkpoints
        self.save_checkpoint()
        self._close(failure.reason)
        sentences = [checkpoints.describe_kept() if checkpoints else "", self._keep_output()]
        self.kept = " ".join(filter(None, sentences))
        if self.kept:
            self._node.log.say(self.kept)

    def conclude(self, report: Report) -> None:
        """On every rank, with rank 0's word on what is stored."""
        if report.succeeded or report.is_output_kept or not self._training.ending:
            self._node.scratch.release()

    def _close(self, reason: str | None) -> None:
        checkpoints = self._training.checkpoints
        if checkpoints and (problem := failure_of(lambda: checkpoints.close(reason))):
            self._node.log.say(f"The checkpoints could not be tidied: {problem}")

    def _keep_output(self) -> str:
        node, output = self._node, self._training.output
        if not (output and self._training.ending):
            return ""
        if not node.plan.records:
            return (
                "What it left in its output folder is not kept, because the task has no storage=."
            )
        destination, counts, problems = node.plan.records / output.apart, [], []
        upload = threading.Thread(
            target=lambda: problems.append(
                failure_of(lambda: counts.append(output.keep_apart(destination)))
            ),
            daemon=True,
        )
        upload.start()
        spent = time.monotonic() - (self._first_saved or 0)
        upload.join(max(1.0, _TIME_WHEN_STOPPED - spent) if node.halt.is_pressed else None)
        if not counts:
            why = problems[0] if problems else "There was no time left."
            return f"Its output could not all be kept in {destination.uri}. {why}"
        self.is_output_kept = True
        return (
            f"The {counts[0]} file(s) of its output are kept in {destination.uri}."
            if counts[0]
            else ""
        )
