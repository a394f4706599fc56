"""Judges by what the ranks leave behind. A hung collective keeps a GPU and a core fully busy."""

from __future__ import annotations

import os
import threading
import time
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from ..failure import Failure
from ..files import walk
from ..node import Node
from ..process.halt import wait_until
from ..threads import Periodic
from ..training import Training

if TYPE_CHECKING:
    from .stacks import Stacks

LONG_SILENCE = 1800.0
"""Seconds until the warning. Also the least that pip and `setup` get, which build in silence."""
_LONGEST_TICK = 30.0
_TIME_FOR_STACKS, _TIME_FOR_LAST_STACKS = 30.0, 3.0
_FOLDERS = ("MLTRAIN_CHECKPOINT_DIR", "MLTRAIN_OUTPUT_DIR")


class StallWatch:
    """Every rank tells rank 0 what it has done so far, and progress on any is progress."""

    def __init__(self, node: Node, training: Training) -> None:
        self._node = node
        self._training = training
        self._timeout = node.plan.stall_timeout
        self._is_training = self._has_warned = False
        self._printed = self._printed_at_last_look = self._files = 0
        self._seen: object = None
        self._progressed = time.monotonic()
        self._stall: Failure | None = None
        self._stacks: Stacks | None = None
        self._chores: list[Periodic] = []
        node.log.listen(self._hear)

    def start(self) -> None:
        """When the ranks have met."""
        tick = min(_LONGEST_TICK, max(0.05, (self._timeout or LONG_SILENCE) / 20))
        # Apart, since a mount that hangs the command would hang the look at its files too.
        self._chores = [Periodic(step, tick, self._complain) for step in (self._look, self._judge)]

    def begin_training(self) -> None:
        """Just before the command."""
        self._progressed, self._is_training = time.monotonic(), True
        if self._timeout:
            from .stacks import Stacks

            self._stacks = Stacks(self._node, self._training.invocation[1])
            if self._node.team.rank != 0:
                threading.Thread(target=self._give_stacks_when_asked, daemon=True).start()

    def finish(self, failure: Failure | None) -> Failure | None:
        """When all ranks have ended. A stall stands, even if asking woke the command to exit."""
        for chore in self._chores:
            chore.stop(patience=0)
        if not (self._stall and self._stacks):
            return self._stall or failure
        wait_until(self._has_all_places, 0 if self._node.halt.is_pressed else _TIME_FOR_LAST_STACKS)
        return replace(self._stall, message=f"{self._stall} {self._stacks.describe()}")

    def _hear(self, data: bytes) -> None:
        self._printed += len(data)

    def _look(self) -> None:
        was_quiet = self._printed == self._printed_at_last_look
        self._printed_at_last_look = self._printed
        if not (was_quiet and self._is_training):
            return
        env, scratch = self._training.invocation[1], self._node.scratch.path
        found = []
        with suppress(OSError):
            found.append(_version(os.stat(env["MLTRAIN_METRICS_FILE"])))
        for folder in {env[name] for name in _FOLDERS if name in env}:
            # Weights & Biases goes on writing the machine's load, whatever the training does.
            files = walk(folder, skips=lambda at: at == scratch or at.endswith("/wandb"))
            found += map(_version, files.values())
        self._files = hash(frozenset(found))

    def _judge(self) -> None:
        node, now = self._node, time.monotonic()
        done = [self._printed, self._training.metrics.revision, self._files]
        node.team.share("progress", [node.processes.is_running(), done])
        if node.team.rank != 0 or node.halt.cause():
            return
        ranks = node.team.shared("progress")
        # The launcher's own work, such as a transfer, has its own limits.
        if ranks != self._seen or not any(is_running for is_running, _ in ranks.values()):
            self._seen, self._progressed, self._has_warned = ranks, now, False
        limit = self._timeout or LONG_SILENCE
        limit = limit if self._is_training else max(limit, LONG_SILENCE)
        if now - self._progressed < limit:
            return
        who = "The command" if self._is_training else "pip or a setup command"
        silence = f"{who} gave no new log line, metric or checkpoint for {limit:g} s."
        if self._timeout:
            self._stop(silence)
        elif not self._has_warned:
            self._has_warned = True
            node.log.warn(
                f"{silence} If it hangs, it bills until max_runtime. stall_timeout= stops such a "
                "job, and shows where it hung."
            )

    def _stop(self, silence: str) -> None:
        node = self._node
        self._stall = Failure("stalled", silence)
        try:
            if self._stacks:
                node.log.say(f"{silence} Asking its Python processes where they are.")
                node.team.agree("stalled", None)
                self._stacks.ask()
                # As soon as one rank is stopped, the others leave the place where they hung.
                wait_until(self._has_all_places, _TIME_FOR_STACKS)
        finally:
            node.halt.request(self._stall)

    def _has_all_places(self) -> bool:
        return len(self._node.team.shared("places")) == self._node.plan.nodes

    def _give_stacks_when_asked(self) -> None:
        assert self._stacks
        with suppress(Failure):
            self._node.team.agree("stalled", None)
            self._stacks.ask()

    def _complain(self, error: Exception) -> None:
        self._node.log.say(f"The job's progress could not be checked: {error}")


def _version(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns
