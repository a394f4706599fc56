"""Starts the job's commands, and sees to it that nothing they start outlives the launcher."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import Callable, Mapping, NamedTuple, Sequence

from ..failure import PREEMPTED_STATUS, Failure
from . import procfs
from .halt import Halt, signal_name, wait_until

_PR_SET_CHILD_SUBREAPER = 36
_LEFTOVER_GRACE = 5.0
# As our own exit code, these would make a service run the job again: Vertex, for the last four.
_MISLEADING_CODES = {PREEMPTED_STATUS, 6, 11, 134, 139}
# Its input ends when the launcher does, even by SIGKILL. The last line lists the live groups.
_WATCHDOG = 'while read -r line; do all=$line; done; for one in $all; do kill -9 "-$one"; done'


class Ending(NamedTuple):
    """Codes are as in `subprocess`: minus the signal, for a process that one killed."""

    code: int
    last_code: int
    """Of the last process of the command to end. A shell dies at once, and its child saves."""
    ran_out_of_memory: bool

    @property
    def shell_code(self) -> int:
        return self.code if self.code >= 0 else 128 - self.code

    def describe(self) -> str:
        if self.code < 0:
            return f"was killed by {signal_name(-self.code)}"
        if 128 < self.code < 128 + 32:
            return (
                f"exited with code {self.code}, a shell's word for {signal_name(self.code - 128)}"
            )
        return f"exited with code {self.code}"

    def failure(self, reason: str, subject: str) -> Failure:
        code = self.shell_code
        message = f"{subject} {self.describe()}."
        if self.ran_out_of_memory:
            reason = "out_of_memory"
            message += " The kernel killed a process of this job for want of memory."
        status = 1 if code in _MISLEADING_CODES else code
        return Failure(reason, message, exit_code=code, status=status)


class Processes:
    """Each command leads a session of its own. One thread starts and stops them."""

    def __init__(self, output: int, halt: Halt) -> None:
        self.inherited: list[int] = []
        """Descriptors of locks that must hold for as long as a command lives, even without us."""
        self.before_stop: Callable[[], None] = lambda: None
        self._output = output
        self._halt = halt
        self._leader: subprocess.Popen[bytes] | None = None
        self._groups: set[int] = set()
        self._last_code: int | None = None
        self._earlier_kills = 0
        self._surveyed = 0.0
        self._watchdog: subprocess.Popen[bytes] | None = None

    def start(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        folder: str | None,
        output: int | None = None,
    ) -> None:
        """`output` is by default the log."""
        self._halt.check()
        if not self._leader:
            _adopt_orphans()
            self._watchdog = _start_watchdog()
        self._earlier_kills, self._last_code = procfs.out_of_memory_kills(), None
        try:
            self._leader = subprocess.Popen(
                command,
                env=env,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=output or self._output,
                stderr=output or self._output,
                pass_fds=self.inherited,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            code = 127 if isinstance(error, FileNotFoundError) else 126
            message = f"Could not start {command[0]!r}: {getattr(error, 'strerror', error)}."
            # A script in the working directory has other causes, which the caller looks for.
            if not re.fullmatch(r"[^/\s]+/\S+", command[0]):
                message += (
                    " A list runs as it is, with no shell, so its first item must be a program on "
                    "the node."
                )
            raise Failure(
                "exit_code", message, retryable=False, exit_code=code, status=code
            ) from None
        self._groups.add(self._leader.pid)
        self._surveyed = time.monotonic()
        self._tell_watchdog()

    def wait(self) -> Ending:
        """Wait for the latest command, or raise the reason to stop first."""
        self._halt.wait_until(self._has_ended)
        return self._ending()

    def run(self, command: Sequence[str], env: Mapping[str, str], folder: str | None) -> Ending:
        self.start(command, env, folder)
        return self.wait()

    def stop(self, grace: float) -> Ending:
        """Send the latest command SIGTERM, and SIGKILL after `grace`."""
        assert self._leader
        self.before_stop()
        group = self._leader.pid
        if group in self._survey():
            _signal(group, signal.SIGTERM)
            _signal(group, signal.SIGCONT)
        if not wait_until(lambda: group not in self._survey(), grace):
            _signal(group, signal.SIGKILL)
            wait_until(lambda: group not in self._survey(), _LEFTOVER_GRACE)
            self._last_code = -signal.SIGKILL
        return self._ending()

    def end_all(self, grace: float) -> bool:
        """End whatever the commands left running, and say whether there was any."""
        if not self._leader or not self._survey():
            return False
        for group in self._groups:
            _signal(group, signal.SIGTERM)
        wait_until(lambda: not self._survey(), min(grace, _LEFTOVER_GRACE))

        def kill() -> bool:
            for group in self._survey():
                _signal(group, signal.SIGKILL)
            return not self._groups

        wait_until(kill, _LEFTOVER_GRACE)
        return True

    def close(self) -> None:
        """End the launcher's own children too, such as a transfer that was abandoned."""
        self.end_all(0)
        if self._watchdog:
            self._watchdog.communicate()
        for process in procfs.descendants():
            with suppress(OSError):
                os.kill(process.pid, signal.SIGKILL)

    def has_leftovers(self) -> bool:
        return bool(self._survey())

    def is_running(self) -> bool:
        """Any thread may ask this."""
        return self._leader is not None and self._leader.poll() is None

    def pids(self) -> list[int]:
        """Parents first. Where Linux does not tell, their groups, negative as `kill` takes them."""
        if not procfs.is_available():
            return [-group for group in self._groups]
        return [process.pid for process in self._of_commands() if not process.is_zombie]

    def writing_in(self, folder: str, counts_appends: bool = False) -> set[str]:
        """The names of its files that are open for writing. Any thread may ask this."""
        pids = [process.pid for process in self._of_commands()]
        return procfs.files_being_written(pids, folder, counts_appends)

    def _of_commands(self) -> list[procfs.Process]:
        ours = (os.getsid(0), self._watchdog and self._watchdog.pid)
        return [process for process in procfs.descendants() if process.session not in ours]

    def _has_ended(self) -> bool:
        assert self._leader
        if time.monotonic() - self._surveyed > 1:
            self._survey()
        return self._leader.poll() is not None

    def _ending(self) -> Ending:
        assert self._leader
        code = self._leader.poll()
        code = -signal.SIGKILL if code is None else code
        starved = code != 0 and procfs.out_of_memory_kills() > self._earlier_kills
        return Ending(code, code if self._last_code is None else self._last_code, starved)

    def _survey(self) -> set[int]:
        """Bury the dead, and return the process groups that still live."""
        assert self._leader
        is_running = self._leader.poll() is None
        if procfs.is_available():
            found = self._of_commands()
            groups = {process.group for process in found if not process.is_zombie}
            for process in found:
                if process.is_zombie and process.pid != self._leader.pid:
                    self._bury(process)
        else:
            groups = {group for group in self._groups if _signal(group, 0)}
        self._groups = groups | {self._leader.pid} if is_running else groups
        self._surveyed = time.monotonic()
        self._tell_watchdog()
        return self._groups

    def _bury(self, process: procfs.Process) -> None:
        assert self._leader
        with suppress(ChildProcessError):
            pid, status = os.waitpid(process.pid, os.WNOHANG)
            if pid and process.group == self._leader.pid and self._leader.poll() == -signal.SIGTERM:
                is_killed = os.WIFSIGNALED(status)
                self._last_code = -os.WTERMSIG(status) if is_killed else os.WEXITSTATUS(status)

    def _tell_watchdog(self) -> None:
        if self._watchdog and self._watchdog.stdin:
            with suppress(OSError, ValueError):
                self._watchdog.stdin.write(" ".join(map(str, self._groups)).encode() + b"\n")


def _signal(group: int, number: int) -> bool:
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _adopt_orphans() -> None:
    """Make a process that leaves its parent, as daemons do, our child and not that of init."""
    if sys.platform == "linux":
        with suppress(ImportError, OSError, AttributeError):
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _start_watchdog() -> subprocess.Popen[bytes] | None:
    try:
        return subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG],
            env={},
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    except OSError:
        return None  # Only a container has no shell, and it ends all of its processes itself.
