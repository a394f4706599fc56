"""Gets the stack of each Python process into the log, through the interpreter's `faulthandler`.

That writes from a signal handler in C, so it needs neither the GIL nor a main thread that runs.
"""

from __future__ import annotations

import os
import resource
import signal
import sys
import time
from contextlib import suppress

from ..node import Node
from ..process import procfs
from ..process.halt import wait_until
from .places import Place, describe, places_in

_ASK = signal.SIGURG
"""A process that has no handler for it ignores it."""
_FILE = "stacks.txt"
_TIME_FOR_ONE = 2.0
_TIME_FOR_ALL = 20.0
_PAUSE_AT_THE_END = 0.05
# For any Python that the command may start, even 2.7. It leaves no trace in `sys.path`, and the
# last line loads the module that it hides. If there is none, `site` passes over the error.
_SITECUSTOMIZE = """\
def listen():
    import os, sys
    sys.path[:] = [at for at in sys.path if at != {folder!a}]
    try:
        import faulthandler
        faulthandler.register({ask}, os.open({file!a}, os.O_WRONLY | os.O_APPEND))
    except Exception:
        pass
    del sys.modules["sitecustomize"]
    import sitecustomize
listen()
"""
_NO_STACK = (
    "A Python process gives its stack if it keeps our folder in PYTHONPATH, as with "
    "PYTHONPATH=.:$PYTHONPATH, and runs without -E, -I or -S."
)


class Stacks:
    def __init__(self, node: Node, env: dict[str, str]) -> None:
        """Prepare the command's `env`."""
        self._node = node
        self._folder = folder = os.path.join(node.scratch.path, "stacks")
        self._file = os.path.join(folder, _FILE)
        self._places: list[Place] = []
        self._printed: list[bytes] | None = None
        os.makedirs(folder, exist_ok=True)
        open(self._file, "wb").close()
        with open(os.path.join(folder, "sitecustomize.py"), "w") as file:
            file.write(_SITECUSTOMIZE.format(folder=folder, ask=int(_ASK), file=self._file))
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, env.get("PYTHONPATH")]))
        env.setdefault("PYTHONFAULTHANDLER", "1")
        node.log.listen(self._hear)
        node.processes.before_stop = self._abort_the_deaf

    def ask(self) -> None:
        """Ask one process after another, since they share a file. None is stopped by that."""
        give_up, log = time.monotonic() + _TIME_FOR_ALL, self._node.log
        with suppress(OSError), open(self._file, errors="replace") as answers:
            for pid in filter(self._listens, self._node.processes.pids()):
                if time.monotonic() > give_up:
                    log.say("There was no time to ask the other processes for their stacks.")
                    break
                name, folder = _name(pid), procfs.working_directory(pid)  # It may wake, and exit.
                if stack := self._answer_of(pid) and answers.read().strip():
                    log.say(f"The stack of {name}:\n{stack}")
                    self._places += places_in(stack, folder)
                else:
                    log.say(f"No stack came from {name}, which may be stuck in the kernel.")
        self._node.team.share("places", self._places)

    def describe(self) -> str:
        """On rank 0, when all have ended."""
        by_rank = self._node.team.shared("places")
        places = {rank: [Place(*each) for each in by_rank[rank]] for rank in sorted(by_rank)}
        return describe(places, self._node.plan.nodes) or f"There is no stack. {_NO_STACK}"

    def _listens(self, pid: int) -> bool:
        """One that has closed our file may have a file of its own under the same number."""
        return pid < 0 or _FILE in procfs.files_being_written([pid], self._folder, True)

    def _answer_of(self, pid: int) -> bool:
        size = before = os.path.getsize(self._file)
        with suppress(OSError):
            os.kill(pid, _ASK)
        wait_until(lambda: os.path.getsize(self._file) > before, _TIME_FOR_ONE)
        while size != (size := os.path.getsize(self._file)):
            time.sleep(_PAUSE_AT_THE_END)
        return size > before

    def _abort_the_deaf(self) -> None:
        """One that SIGTERM would end on the spot can as well end by SIGABRT, which prints it."""
        node, cause = self._node, self._node.halt.cause()
        if not (cause and cause.reason == "stalled" and sys.platform == "linux"):
            return
        deaf = [
            at for at in node.processes.pids() if procfs.is_python(at) and not self._listens(at)
        ]
        doomed = [pid for pid in deaf if _prints_when_aborted(pid)]
        for pid in sorted({*deaf} - {*doomed}):
            node.log.say(f"There is no stack of {_name(pid)}. {_NO_STACK}")
        # Or the first to die would wake those that wait for it.
        _send(signal.SIGSTOP, *doomed)
        for pid in doomed:
            self._abort(pid)
        node.team.share("places", self._places)

    def _abort(self, pid: int) -> None:
        folder, self._printed = procfs.working_directory(pid), []
        self._node.log.say(f"Aborting {_name(pid)}, for its stack:")
        with suppress(OSError):
            if sys.platform == "linux":
                # To the kernel, 1 means no core dump even where a program collects them.
                hard = resource.prlimit(pid, resource.RLIMIT_CORE)[1]
                resource.prlimit(pid, resource.RLIMIT_CORE, (int(hard != 0), hard))
            _send(signal.SIGABRT, pid)
        _send(signal.SIGCONT, pid)
        wait_until(lambda: not procfs.is_python(pid), _TIME_FOR_ONE)
        wait_until(lambda: self._printed, _TIME_FOR_ONE / 4)
        time.sleep(_PAUSE_AT_THE_END)
        printed, self._printed = b"".join(self._printed), None
        self._places += places_in(printed.decode(errors="replace"), folder)

    def _hear(self, data: bytes) -> None:
        if (printed := self._printed) is not None:
            printed.append(data)


def _prints_when_aborted(pid: int) -> bool:
    handled = procfs.handled_signals(pid)
    return signal.SIGABRT in handled and signal.SIGTERM not in handled


def _send(number: int, *pids: int) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)


def _name(pid: int) -> str:
    rank = procfs.variable(pid, "RANK")
    return "the command" if pid < 0 else f"process {pid}" + f" (RANK={rank})" * rank.isdigit()
