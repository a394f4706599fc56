"""Keeps the nodes after a failure, once all is stored. Whatever ends it, the failure stands."""

from __future__ import annotations

import os
import shutil
import time
from contextlib import suppress

from ..failure import Failure
from ..files import is_within, walk
from ..node import Node
from ..protocol.shell import SCRIPT
from ..training import Training

_OF_THE_COMMAND = ("exit_code", "out_of_memory", "stalled")
_FOLDERS = ("MLTRAIN_OUTPUT_DIR", "MLTRAIN_CHECKPOINT_DIR")
_LEADERS_TURN = 60.0
"""Seconds for rank 0 to store its last word, since a service ends all nodes with the first."""


class Hold:
    def __init__(self, node: Node, training: Training) -> None:
        self._node = node
        self._training = training

    def is_due(self, failure: Failure) -> bool:
        """Only where a process of the user's has left something to look at."""
        has_failed_itself = failure.reason in _OF_THE_COMMAND or failure.exit_code is not None
        has_unstored_work = failure.reason == "storage" and self._training.ending is not None
        may_stay = self._node.plan.keep_on_failure > 0 and not self._node.halt.is_pressed
        return may_stay and (has_failed_itself or has_unstored_work)

    def announce(self) -> None:
        node, plan = self._node, self._node.plan
        seconds = min(plan.keep_on_failure, node.halt.seconds_left)
        until = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(time.time() + seconds))
        cut = "" if seconds == plan.keep_on_failure else ", which is the job's limit"
        node.log.warn(
            f"The job has failed, and is held until {until}{cut}. It bills until then. To get in: "
            f"`mltrain jobs shell {plan.job}`, or on the node `sh {node.scratch.path}/{SCRIPT}`. "
            f"To end it sooner: `mltrain jobs cancel {plan.job}`."
        )

    def wait(self) -> None:
        node, halt = self._node, self._node.halt
        until = time.monotonic() + node.plan.keep_on_failure + _LEADERS_TURN * (node.team.rank != 0)
        self._part_from_storage()
        while time.monotonic() < until and node.team.has_leader and not halt.is_pressed:
            time.sleep(0.1)
        node.log.say("The hold has ended.")

    def _part_from_storage(self) -> None:
        """Storage on the same disk holds hard links, which a second run would write through."""
        _, env, start = self._training.invocation
        folders = {start, *(env[name] for name in _FOLDERS if name in env)}
        for folder in (at for at in folders if is_within(at, self._node.scratch.path)):
            with suppress(OSError):
                files = walk(folder, lambda _: True, lambda at: at.endswith("/site-packages"))
                for name in (name for name, status in files.items() if status.st_nlink > 1):
                    self._copy_in_place(os.path.join(folder, name))

    def _copy_in_place(self, path: str) -> None:
        copy = os.path.join(self._node.scratch.path, "copy")
        try:
            shutil.copy2(path, copy)
            os.replace(copy, path)
        except OSError as error:
            self._node.log.warn(f"Do not write to {path}, which is also the stored file: {error}")
            with suppress(OSError):
                os.unlink(copy)
