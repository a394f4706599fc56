"""Where on a node the script lies that gives a person a shell like the command's."""

from __future__ import annotations

SCRIPT = "shell"


def scratch_name(rank: int | None) -> str:
    """The launcher's folder in `Plan.work_dir`. None is a rank that is handed out later."""
    return f"mltrain-{'peer' if rank is None else rank}"


def script_in(work_dir: str, rank: int | None) -> str:
    """Run it with `sh`. Any arguments are a command to run in place of the shell."""
    return f"{work_dir}/{scratch_name(rank)}/{SCRIPT}"
