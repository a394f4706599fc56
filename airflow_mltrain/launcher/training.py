"""One rank's work: get the node ready, and run the command."""

from __future__ import annotations

import math
import os
import re
import shlex
from contextlib import suppress
from typing import TYPE_CHECKING

from .activity.recorder import Recorder
from .environment.python import Python
from .environment.user import give_name_and_home
from .environment.variables import add_mounted_driver, inherited_env, read_secrets
from .failure import Failure
from .files import is_disk_full, show_names
from .folder import WorkFolder
from .metrics.keeper import Metrics
from .node import Node
from .process.branch import Branch
from .process.processes import Ending
from .protocol.command import RESUME_VARIABLE, expand
from .protocol.plan import Location
from .protocol.report import GPUS_FAIL, GPUS_WORK
from .ranks.topology import rank_variables
from .stores import open_store

if TYPE_CHECKING:
    from .checkpoints.keeper import Checkpoints
    from .function.keeper import Call
    from .inputs.keeper import Inputs
    from .output.keeper import Output

_NO_ROOM = re.compile(r"No space left on device|Disk quota exceeded|File too large")


class Training:
    def __init__(self, node: Node) -> None:
        self.metrics = Metrics(node)
        self.activity = Recorder(node, self.metrics)
        self.inputs: Inputs | None = None
        self.checkpoints: Checkpoints | None = None
        self.output: Output | None = None
        self.call: Call | None = None
        self.ending: Ending | None = None
        self.warnings: list[str] = []
        """Of this rank, those that the result repeats."""
        self._node = node
        self._command = node.plan.command
        self._env = inherited_env(node.plan)
        # Without code of its own, the command runs where the image would have run it.
        self._folder = os.path.join(node.scratch.path, "code") if node.plan.code else None
        self._written: list[str] = []
        """The folders in which the command's work lies."""

    @property
    def invocation(self) -> tuple[list[str], dict[str, str], str]:
        """The command as it is run, with its variables and its working directory."""
        return self._command, self._env, self._folder or os.getcwd()

    def prepare(self, attempt: int) -> None:
        node, plan = self._node, self._node.plan
        self.metrics.attempt = attempt
        self._env.update(rank_variables(plan, node.team.hosts, node.team.rank))
        # torchrun would kill its workers 30 s after SIGTERM.
        self._env.setdefault("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", str(math.ceil(plan.grace_period)))
        give_name_and_home(self._env, node.scratch.path)
        self._env.update(plan.env, MLTRAIN_ATTEMPT=str(attempt))
        add_mounted_driver(self._env)
        self._env.update(node.halt.run(lambda: read_secrets(plan, node.redactor)))
        self._env["MLTRAIN_METRICS_FILE"] = self.metrics.file
        if self._folder:
            self._env["PWD"] = self._folder
        if "TMPDIR" not in self._env and not os.access("/tmp", os.W_OK):
            self._env["TMPDIR"] = node.scratch.path
        if plan.function:
            from .function.keeper import Call

            self.call = Call(node)
            self._env["MLTRAIN_FUNCTION"] = self.call.lay_out()
        if plan.gpu_locks:
            self._take_gpus(plan.gpu_locks)
        self.activity.enter("fetching")
        self.activity.meters.start(self._env)
        self._command = self._expanded(self._fetch_and_install())
        for line in plan.setup:
            ending = node.processes.run(command := ["sh", "-c", line], self._env, self._folder)
            if ending.code:
                failure = ending.failure("setup_failed", f"The setup command {line!r}")
                raise self._explained(failure, command)
        if plan.nvidia_gpus:
            self._check_gpus()

    def run(self) -> None:
        """Return only if the command exited with 0, and of its own accord."""
        node = self._node
        self.activity.enter("resumed" if RESUME_VARIABLE in self._env else "training")
        if node.team.rank == 0:
            self._watch_metrics()
        try:
            node.processes.start(self._command, self._env, self._folder)
        except Failure as failure:
            raise self._with_diagnosis(failure, self._command) from None
        if node.team.rank == 0 and self.checkpoints:
            self.checkpoints.watch(self.metrics.secure, self.activity.note_saved)
        try:
            ending = node.processes.wait()
            if not ending.code and node.processes.has_leftovers():
                from .output.stragglers import wait_for_writers

                wait_for_writers(node, self._written)
        except Failure as cause:
            node.team.announce(cause)
            node.log.say(f"Stopping the command, which has {node.plan.grace_period:g} s to end.")
            try:
                if self.checkpoints:
                    self.checkpoints.folder.note_stop()
            finally:
                self.ending = node.processes.stop(node.plan.grace_period)
            raise
        self.ending = ending
        if ending.code:
            raise self._explained(ending.failure("exit_code", "The command"), self._command)
        if self.inputs:
            self.inputs.check_at_end()

    def wind_down(self) -> None:
        """Leave nothing running, and read the last of the log and the metrics."""
        node = self._node
        was_full = self._full_folder() is not None
        node.scratch.free_reserve()
        if node.processes.end_all(node.plan.grace_period) and self.ending:
            node.log.say("Stopped the processes that were left running.")
        node.log.drain()
        self.activity.meters.stop()
        self.activity.enter("storing")
        if self.checkpoints and self.ending:
            self.checkpoints.stop_watching()
            says_so = bool(self.ending.code and _NO_ROOM.search(node.log.tail))
            self.checkpoints.folder.note_end(self.ending, was_full or says_so)
        self.metrics.finish()

    def _take_gpus(self, folder: str) -> None:
        from . import gpus

        node, wanted = self._node, self._node.plan.gpus
        found = node.halt.run(lambda: gpus.present(self._env))
        if not found:
            node.log.warn(f"gpus={wanted}, and nvidia-smi shows none here, so none is set apart.")
            return
        if len(found) < wanted:
            message = f"gpus={wanted} is more than the {len(found)} that this node has."
            advice = "Ask for fewer, or use a larger machine."
            raise Failure("no_capacity", message, retryable=False, advice=advice)
        claim = gpus.Claim(folder, found, wanted)
        if not claim.take():
            node.log.say("Waiting for other jobs on this node to give up their GPUs.")
            node.halt.wait_until(claim.take)
        node.processes.inherited += claim.locks.values()
        self._env.update(gpus.showing(claim.held))
        node.log.say(f"Of this node's {len(found)} GPUs, it has {self._env[gpus.VARIABLE]}.")

    def _check_gpus(self) -> None:
        from .nvidia import driver

        node, wanted = self._node, self._node.plan.nvidia_gpus
        try:
            node.log.say(GPUS_WORK + node.halt.run(lambda: driver.check(wanted, self._env)))
        except driver.Unusable as why:
            if node.plan.needs_gpus:
                message = f"The job needs {wanted} GPU(s), and cannot use them. {why.cause}"
                raise Failure("setup_failed", message, advice=why.fix) from None
            warning = (
                f"{GPUS_FAIL}This node is billed for {wanted} GPU(s), and the training may "
                f"run on the CPU. {why}"
            )
            node.log.warn(warning)
            self.warnings.append(node.redactor.hide_in_names(warning))

    def _fetch_and_install(self) -> list[str]:
        """Give the command, which may now name another interpreter."""
        node = self._node
        if node.plan.requirement_files:
            node.halt.run(self._fetch_requirement_files)
        with Branch(node.halt, self._fetch_code, self._fetch_data) as fetching:
            folder = self._await_what_pip_reads(fetching)
            python = Python(node, env := dict(self._env), folder)
            try:
                python.prepare()
            except Failure:
                # Whoever looks into the held job needs its code and data.
                if node.plan.keep_on_failure:
                    fetching.wait_for(self._fetch_data)
                raise
            finally:
                changed = env.keys() & {"PATH", "PYTHONPATH", "VIRTUAL_ENV"}
                self._env.update({name: env[name] for name in changed})
        self.warnings += python.warnings
        return python.command

    def _await_what_pip_reads(self, fetching: Branch) -> str | None:
        """Give the folder to install from."""
        node, plan = self._node, self._node.plan
        if plan.requirements:
            from .environment.requirements import Requirements

            wanted = Requirements(node, dict(self._env), self._folder)
            if not (wanted.names_code or wanted.names_data):
                os.mkdir(empty := os.path.join(node.scratch.path, "installing"))
                return self._folder and empty
            fetching.wait_for(self._fetch_code)
            # These may lie in the code, where a restore and a build must not meet.
            has_own_folders = plan.output_dir or plan.checkpoint_dir
            # Anew, since the files that it includes from the code are there only now.
            wanted = Requirements(node, dict(self._env), self._folder)
            if not (wanted.names_data or has_own_folders):
                return self._folder
        fetching.wait_for(self._fetch_data)
        return self._folder

    def _fetch_requirement_files(self) -> None:
        from .environment.requirements import packed_folder
        from .inputs.code import fetch_requirement_files

        node, plan = self._node, self._node.plan
        assert plan.requirement_files
        fetch_requirement_files(plan.requirement_files, plan, packed_folder(node), node.log.warn)

    def _fetch_code(self) -> None:
        from .output.probe import try_uploads

        node, plan = self._node, self._node.plan
        if node.team.rank == 0:
            node.halt.run(lambda: try_uploads(node))
        if (code := plan.code) and (folder := self._folder):
            from .inputs.code import fetch_code

            node.halt.run(lambda: fetch_code(code, plan, folder, node.log.warn))

    def _fetch_data(self) -> None:
        """The checkpoint comes last, since which one to go on from depends on the inputs."""
        node, plan = self._node, self._node.plan
        if plan.inputs or plan.input_terms:
            from .inputs.keeper import Inputs

            inputs = Inputs(node)
            node.halt.run(inputs.fetch)
            self._env.update(inputs.variables)
            self.inputs = inputs
            self.activity.note_inputs(inputs.described)
        self._open_folders()
        self.activity.enter("installing" if plan.requirements or plan.setup else "starting")

    def _open_folders(self) -> None:
        node, plan = self._node, self._node.plan
        locations = {"MLTRAIN_OUTPUT_DIR": plan.output, "MLTRAIN_CHECKPOINT_DIR": plan.checkpoints}
        if unset := [name for name, location in locations.items() if not location]:
            node.log.say(f"Not set, because the task has no storage=: {', '.join(unset)}.")
        # Before the restore, which may fill this folder too.
        output = plan.output and self._work_folder("output_dir", plan.output_dir, "output")
        if plan.checkpoints:
            self._restore(plan.checkpoints)
        if output:
            from .output.keeper import Output

            self.output = Output(node, output, self.checkpoints, self._folder)

    def _work_folder(self, argument: str, given: str | None, usual: str) -> WorkFolder:
        node, start = self._node, self._folder or os.getcwd()
        path = os.path.join(node.scratch.path, usual)
        if given is not None:
            path = os.path.join(start, given)
        folder = WorkFolder(argument, path, node.scratch.path)
        if folder.earlier and folder.path not in (start, *self._written):
            node.log.warn(
                f"{argument} holds files from before the command, which are stored only if it "
                f"changes them: {show_names({name for name, *_ in folder.earlier})}."
            )
        self._env[f"MLTRAIN_{argument.upper()}"] = folder.path
        self._written.append(folder.path)
        return folder

    def _restore(self, location: Location) -> None:
        from .checkpoints.keeper import QUIET_VARIABLE, Checkpoints, quiet_period

        plan, quiet = self._node.plan, quiet_period(self._env.get(QUIET_VARIABLE))
        folder = self._work_folder("checkpoint_dir", plan.checkpoint_dir, "checkpoints")
        stamps, views = (self.inputs.stamps, self.inputs.views) if self.inputs else ({}, {})
        root = open_store(location, plan.rclone)
        checkpoints = Checkpoints(self._node, folder, root, quiet, stamps, views)
        # On a shared mount, a slow rank would take restored files for ones that lay there before.
        self._node.team.wait_for_all("folders listed")
        if resume_from := checkpoints.restore():
            self._env[RESUME_VARIABLE] = resume_from
        self.checkpoints = checkpoints
        self.warnings += checkpoints.warnings
        self.activity.note_saved(checkpoints.seconds_saved)

    def _expanded(self, command: list[str]) -> list[str]:
        absent = self.inputs.absent if self.inputs else ()
        expanded, log = expand(command, self._env, absent), self._node.log
        if expanded.left_out:
            left_out = shlex.join(expanded.left_out)
            is_checkpoint = RESUME_VARIABLE in left_out
            causes = ["there is no checkpoint to resume from"] * is_checkpoint
            causes += ["an optional input is absent"] * any(name in left_out for name in absent)
            log.say(f"{' and '.join(causes).capitalize()}, so this is left out: {left_out}")
        for name in sorted(set(expanded.unset)):
            log.warn(f"${name} is not set, so the command gets it as text.")
        return expanded.command

    def _with_diagnosis(self, failure: Failure, command: list[str]) -> Failure:
        from .inputs.code import diagnose

        if failure.reason in ("exit_code", "setup_failed"):
            with suppress(OSError):
                if cause := diagnose(command, self._folder or os.getcwd()):
                    failure.message += f" {cause}"
        return failure

    def _explained(self, failure: Failure, command: list[str]) -> Failure:
        if failure.reason == "out_of_memory" or not (folder := self._full_folder()):
            return self._with_diagnosis(failure, command)
        return Failure(
            "storage",
            f"Disk full: there is no room left in {folder} on the node. {failure.message}",
            exit_code=failure.exit_code,
            status=failure.status,
            advice="Give the job a larger disk, or have the script keep fewer checkpoints.",
        )

    def _full_folder(self) -> str | None:
        return next(filter(is_disk_full, [*self._written, self._node.scratch.path]), None)

    def _watch_metrics(self) -> None:
        folders = [*self._written, self._folder or os.getcwd()]
        inputs = self.inputs.variables.values() if self.inputs else ()
        origin = self.checkpoints.origin if self.checkpoints else (None, None)
        self.metrics.watch(folders, inputs, *origin)
