"""Leaves a script with which whoever is on the node becomes like the command.

The variables hold secrets, so they are in no file. The script reads them from a named pipe that
only the job's user can open.
"""

from __future__ import annotations

import json
import os
import pkgutil
import shlex
import sys
import threading
from contextlib import suppress
from typing import Callable

from ..node import Node
from ..protocol.shell import SCRIPT


def open_door(node: Node, invocation: Callable[[], tuple[list[str], dict[str, str], str]]) -> None:
    """A job trains just as well without it, as on a disk that has no named pipes."""
    script, pipe = (os.path.join(node.scratch.path, name) for name in (SCRIPT, "shell.pipe"))

    def renew_pipe() -> None:
        os.mkfifo(f"{pipe}.new", 0o600)
        os.replace(f"{pipe}.new", pipe)

    def answer_each() -> None:
        with suppress(OSError):
            while True:
                with suppress(BrokenPipeError), open(os.open(pipe, os.O_WRONLY), "w") as visitor:
                    renew_pipe()  # Or this visitor might read the next one's answer too.
                    command, env, folder = invocation()
                    shown = node.redactor.hide_in_names(shlex.join(command))
                    json.dump([command, shown, dict(env), folder], visitor)

    with suppress(OSError):
        renew_pipe()
        code = (pkgutil.get_data(__package__, "visitor.py") or b"").decode()
        enter = shlex.join([sys.executable, "-I", "-S", "-c", code, pipe])
        with open(script, "wb") as file:
            file.write(os.fsencode(f'exec {enter} "$@"\n'))
        threading.Thread(target=answer_each, daemon=True).start()
