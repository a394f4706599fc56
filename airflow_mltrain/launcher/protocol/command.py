"""Where our variables stand in a command, which the worker checks and the node fills in."""

from __future__ import annotations

import os
import re
from typing import Collection, Mapping, NamedTuple, Sequence

RESUME_VARIABLE = "MLTRAIN_RESUME_FROM"
_CHOOSE_A_SHELL = (
    "for shell in bash sh; do "
    '$shell -o pipefail -c : 2>/dev/null && exec $shell -o pipefail "$@"; done; '
    "echo 'mltrain: With no bash here, a pipe ends with the exit code of its last program.' >&2; "
    'exec sh "$@"'
)
STRICT_SHELL = ("sh", "-c", _CHOOSE_A_SHELL, "sh", "-ec")
"""Runs the text that follows it until the first failure. It needs no launcher."""

_REFERENCE = re.compile(r"(?P<flag>[^\s$]+=)?\$(?P<name>MLTRAIN_[A-Z0-9_]+)(?P<path>/.*)?", re.S)
_MENTION = re.compile(r"\$[{(]?MLTRAIN_")
_SHELLS = ("sh", "bash", "dash", "ash", "ksh", "zsh")


class Expanded(NamedTuple):
    command: list[str]
    left_out: list[str]
    """The items that named a checkpoint or an input that is absent, and their flags."""
    unset: list[str]
    """Variables that have no value, and so stay as text."""


def shell_script_index(command: Sequence[str]) -> int | None:
    """Which item is the text that a shell is to run, as in `sh -c TEXT` or `bash -e -lc TEXT`."""
    if tuple(command[:-1]) == STRICT_SHELL:
        return len(STRICT_SHELL)
    is_shell = False
    for index, item in enumerate(command[:-1]):
        if is_shell and re.fullmatch(r"-[a-z]*c[a-z]*", item):
            return index + 1
        is_option = item.startswith("-") or command[index - 1].endswith("o")
        is_shell = os.path.basename(item) in _SHELLS or (is_shell and is_option)
    return None


def misplaced(command: Sequence[str]) -> list[str]:
    """The items that name a variable of ours in a way that nothing fills in."""
    script = shell_script_index(command)
    return [
        item
        for index, item in enumerate(command)
        if index != script and _MENTION.search(item) and not _REFERENCE.fullmatch(item)
    ]


def expand(
    command: Sequence[str], variables: Mapping[str, str], absent: Collection[str] = ()
) -> Expanded:
    """Fill in each item that is `$MLTRAIN_NAME`: alone, after `flag=` or before `/path`."""
    done = Expanded([], [], [])
    script = shell_script_index(command)
    for index, item in enumerate(command):
        # A shell expands its own text, and a value must never become part of it.
        found = None if index == script else _REFERENCE.fullmatch(item)
        if not found:
            done.command.append(item)
        elif found["name"] in variables:
            done.command.append(
                (found["flag"] or "") + variables[found["name"]] + (found["path"] or "")
            )
        elif found["name"] in (RESUME_VARIABLE, *absent) and index > 0:
            if not found["flag"] and re.fullmatch(r"--?[^-=][^=]*", command[index - 1]):
                done.left_out.append(done.command.pop())
            done.left_out.append(item)
        else:
            done.command.append(item)
            done.unset.append(found["name"])
    return done
