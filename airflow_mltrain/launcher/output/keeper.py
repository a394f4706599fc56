"""Stores the output of all ranks: where it belongs after a success, and apart after a failure."""

from __future__ import annotations

import stat
import time
from dataclasses import replace
from typing import TYPE_CHECKING, Mapping, NamedTuple

from ..failure import Failure, as_failure, failure_of
from ..files import is_within, show_names, walk
from ..folder import WorkFolder
from ..names import is_log, is_plain_log, is_weights, join, numbered_checkpoints
from ..node import Node
from ..protocol import paths
from ..protocol.plan import Location
from ..ranks.team import RankGone
from ..stores import open_store
from . import destinations
from .listing import RankFiles
from .selection import Found, Selection, select

if TYPE_CHECKING:
    from ..checkpoints.keeper import Checkpoints

_OUTPUT, _CHECKPOINTS = "output", "checkpoints"
_UNSURE, _STRAYS = "unsure-checkpoint", "working-directory"
_HOW_TO_LEAVE_A_MODEL = "Have it write in $MLTRAIN_OUTPUT_DIR, or name its folder in output_dir=."


class Delivered(NamedTuple):
    uri: str
    is_checkpoint: bool
    files: int
    stored_at: float


class Output:
    def __init__(
        self, node: Node, folder: WorkFolder, checkpoints: Checkpoints | None, code: str | None
    ) -> None:
        self.apart = ""
        """Where in the task's folder a failure's files go."""
        self._code = code
        self._began = 0
        self._folder = folder
        self._node = node
        self._checkpoints = checkpoints
        self._within: str | None = None
        """The checkpoint folder's name in the output folder, if it lies there."""
        if not checkpoints:
            self._files = RankFiles(node, {_OUTPUT: folder}, lambda status: False)
            return
        saves = checkpoints.folder
        self._files = RankFiles(
            node, {_OUTPUT: folder, _CHECKPOINTS: saves.work}, saves.was_restored
        )
        if is_within(saves.path, folder.path):
            self._within = saves.path[len(folder.path) :].strip("/")

    def begin(self, start: str) -> None:
        """Just before the command. `start` is a name that no other start of the generation has."""
        node, holds_checkpoints = self._node, self._within is not None
        self.apart = f"{paths.failed_output(node.plan.generation)}/{start}"
        self._began = time.time_ns()
        if records := node.plan.records:
            node.scratch.guard(self._folder.path, holds_checkpoints, records, self.apart)

    def store(self, destination: Location) -> Delivered:
        node, plan = self._node, self._node.plan
        files, is_checkpoint = self._choose()
        is_ours = plan.records and destination == plan.records / paths.output(plan.generation)
        try:
            if node.records and not node.records.claim_finish():
                address, uri = (
                    f"{at.rstrip('/')}-{node.instance}"
                    for at in (destination.address, destination.uri)
                )
                destination = replace(destination, address=address, uri=uri)
            store = open_store(destination, plan.rclone)
            if is_ours:
                store.delete(store.list())  # It holds at most what a failed upload left.
                self._files.send(files, destination)
            else:
                with destinations.adding(store, files, plan.task, node.log):
                    self._files.send(files, destination)
        except RankGone:
            raise
        except (Failure, OSError) as error:
            message = f"The command succeeded, but its output could not be stored. {error}"
            raise Failure("storage", message, retryable=as_failure(error).retryable) from None
        node.log.say(f"Stored {len(files)} file(s) of output in {destination.uri}.")
        self._warn_of_earlier_files(files)
        return Delivered(destination.uri, is_checkpoint, len(files), time.time())

    def keep_apart(self, destination: Location) -> int:
        """Store what a failed start left, but for numbered checkpoints. Count the files."""
        files, within = self._files.gather(_OUTPUT, needs_all=False), self._within
        if self._checkpoints and within is not None:
            unsure = {join(within, name) for name in self._checkpoints.unsure}
            for inside in numbered_checkpoints(files, within, self._known(within)).values():
                for name in set(inside) - unsure:
                    del files[name]
        self._files.send(files, destination)
        return len(files) + (self._keep_unsure(destination / _UNSURE) if within is None else 0)

    def _keep_unsure(self, destination: Location) -> int:
        """What may be half a save may as well be the model, written just before an abort."""
        if not (self._checkpoints and (unsure := self._checkpoints.unsure)):
            return 0
        saved = self._files.gather(_CHECKPOINTS, needs_all=False)
        files = {name: file for name, file in saved.items() if name in unsure}
        self._files.send(files, destination)
        return len(files)

    def _choose(self) -> tuple[dict[str, Found], bool]:
        """The output's files, and whether they are a checkpoint."""
        plan, log = self._node.plan, self._node.log
        files = self._files.gather(_OUTPUT)
        if not all(map(is_plain_log, files)):
            if self._within is None:
                return files, False
            selection = self._select(files, self._within)
            return selection.files, selection.stand_in is not None
        strays = self._keep_strays()
        if plan.output_dir is not None:
            raise Failure(
                "storage",
                f"The command succeeded, but wrote no model in output_dir={plan.output_dir!r}, "
                f"which is {self._folder.path} on the node. {strays}".rstrip(),
                retryable=False,
                advice="Set output_dir= to the folder that the script writes its model in. With "
                'resume_mode="always", the next try goes on from the checkpoint, if there is one.',
            )
        if strays:
            log.warn(strays)
        saved = self._files.gather(_CHECKPOINTS) if self._checkpoints else {}
        if all(map(is_log, saved)):
            log.warn(f"The command left no model in its output. {_HOW_TO_LEAVE_A_MODEL}")
            return files, False
        log.warn(f"The checkpoint folder stands in for an empty output. {_HOW_TO_LEAVE_A_MODEL}")
        selection = self._select(saved, "")
        # Only weights that lie beside numbered checkpoints are surely more than a checkpoint.
        return {**files, **selection.files}, bool(selection.stand_in or not selection.left_out)

    def _keep_strays(self) -> str:
        """Keep weights that the script wrote beside its code. Return sentences that say so."""
        node, checkpoints = self._node, self._checkpoints
        if not (self._code and node.records):
            return ""
        written = walk(self._code, lambda link: True, lambda at: at.endswith("/site-packages"))
        names = [
            name
            for name, status in written.items()
            if stat.S_ISREG(status.st_mode)
            and status.st_mtime_ns > self._began
            and is_weights(name)
            and not (checkpoints and is_within(f"{self._code}/{name}", checkpoints.folder.path))
        ]
        if not names:
            return ""
        destination = node.records.store / self.apart / _STRAYS
        said = f"It wrote {show_names(names)} in its working directory."
        problem = failure_of(lambda: destination.move(self._code or "", names))
        return f"{said} {problem or f'That is kept in {destination.location.uri}.'}"

    def _select(self, files: Mapping[str, Found], within: str) -> Selection:
        selection, log = select(files, within, self._known(within)), self._node.log
        if selection.stand_in:
            log.warn(f"There are only checkpoints, so {selection.stand_in} is the output.")
        if selection.left_out and self._checkpoints:
            kept = self._checkpoints.describe_kept()
            log.say(f"The output leaves out {show_names(selection.left_out)}. {kept}")
        return selection

    def _known(self, within: str) -> list[str]:
        assert self._checkpoints
        known = self._checkpoints.judge.known
        return [join(within, group.path) for group in (*known.unfinished, *known.whole)]

    def _warn_of_earlier_files(self, files: Mapping[str, Found]) -> None:
        """A script that resumes may not write again what it wrote before, as its best model."""
        if not (records := self._node.records):
            return
        failed = records.store / paths.failed_output(self._node.plan.generation)
        earlier = {name.partition("/")[2] for name in failed.list()}
        gone = earlier.difference(files, *numbered_checkpoints(earlier, "", ()).values())
        apart = (f"{_UNSURE}/", f"{_STRAYS}/")
        if missing := [name for name in gone if not (is_log(name) or name.startswith(apart))]:
            self._node.log.warn(
                "Earlier starts wrote output that this one did not write again: "
                f"{show_names(missing)}. It is kept in {failed.location.uri}."
            )
