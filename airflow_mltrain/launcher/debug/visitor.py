"""Run by a person on the node: becomes a shell with the command's user, folder and variables.

Its arguments are the launcher's pipe and then, if any, a command to run in place of the shell.
"""

from __future__ import annotations

import json
import os
import shlex
import shutil
import signal
import sys

_PATIENCE = 10
_LONGEST_VARIABLE = 100_000


def enter(pipe: str, wanted: list[str]) -> None:
    signal.signal(signal.SIGALRM, lambda *_: sys.exit("mltrain: The job's launcher has gone."))
    signal.alarm(_PATIENCE)
    with open(pipe) as answer:
        owner = os.fstat(answer.fileno())
        command, shown, env, folder = json.load(answer)
    signal.alarm(0)
    if os.getuid() == 0 != owner.st_uid:
        os.setgroups([])
        os.setgid(owner.st_gid)
        os.setuid(owner.st_uid)
    if not os.path.isdir(folder):
        sys.exit("mltrain: The job has not fetched its code yet. Try again in a moment.")
    os.chdir(folder)
    if len(os.fsencode(text := shlex.join(command))) < _LONGEST_VARIABLE:
        env["MLTRAIN_COMMAND"] = text
    if not wanted:
        # A start-up file would change PATH, and so what `python` means.
        bash = shutil.which("bash")
        wanted = [bash, "--norc"] if bash else ["/bin/sh"]
        env.update(PS1="(mltrain) $ ", TERM=os.environ.get("TERM", "dumb"))
        hint = 'To run it here: eval "$MLTRAIN_COMMAND"'
        print(f"mltrain: In {folder}. The job's command is:\n{shown}\n{hint}", file=sys.stderr)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvpe(wanted[0], wanted, env)


if __name__ == "__main__":
    try:
        enter(sys.argv[1], sys.argv[2:])
    except (OSError, ValueError) as error:
        sys.exit(f"mltrain: {error}")
