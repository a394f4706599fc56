"""Which scripts a command names, and what keeps one from running."""

from __future__ import annotations

import codecs
import os
import re
from typing import Callable, Iterator, NamedTuple, Sequence

from .command import shell_script_index

_WORD = re.compile(r"[^\s;&|()<>'\"`]+")
_SCRIPT = re.compile(r"(?![-/~])[^=$*:\n]+\.(py|sh|bash|R|jl|ipynb)")
_PROGRAM = re.compile(r"(?![/~])[^=$*]+/[^$*]+")
_SHELL = re.compile(rb"#!.*[/ ](ba|da|z)?sh\s")
_ENDS_IN_ITS_PROGRAM = re.compile(rb"#! *(\S*/env +)?\S+\r\n")
_TO_LF = "Save it with LF line ends. For git, put '* text=auto eol=lf' in .gitattributes."
_TO_UTF8 = "Save it as UTF-8 with no byte order mark, and with LF line ends."


class Obstacle(NamedTuple):
    problem: str
    """It follows the script's name."""
    fix: str
    is_certain: bool = False
    """Whether the command cannot succeed with it."""


def words_of(command: Sequence[str]) -> Iterator[str]:
    """Its items, and the words of a shell's text."""
    script = shell_script_index(command)
    for index, item in enumerate(command):
        yield from _WORD.findall(item) if index == script else [item]


def scripts_of(command: Sequence[str]) -> dict[str, bool]:
    """Its paths of scripts in the working directory, and whether the kernel is to start each."""
    text = "" if (index := shell_script_index(command)) is None else command[index]
    starts = [command[0], *re.findall(r"(?:^|[;&|\n]|\bexec )[ \t]*([^\s;&|]+)", text)]
    programs = set(filter(_PROGRAM.fullmatch, starts))
    words = (word for word in words_of(command) if len(word) < 256)
    return {word: word in programs for word in words if word in programs or _SCRIPT.fullmatch(word)}


def obstacles(
    command: Sequence[str], file_at: Callable[[str], str | None]
) -> Iterator[tuple[str, Obstacle]]:
    """`file_at` says where a file of the working directory can be read, if there is one."""
    for script, is_started in scripts_of(command).items():
        if not (path := file_at(script)):
            continue
        with open(path, "rb") as file:
            line = file.readline(4096)
        is_program = script == command[0]
        is_for_a_shell = is_started or script.endswith(".sh") or _SHELL.match(line)
        if line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            problem = "is saved as UTF-16, which neither a shell nor Python reads."
            yield script, Obstacle(problem, _TO_UTF8, is_program)
        elif is_for_a_shell and line.startswith(codecs.BOM_UTF8):
            problem = "has a byte order mark, which Linux takes for part of its first line."
            yield script, Obstacle(problem, _TO_UTF8, is_program)
        elif is_started and _ENDS_IN_ITS_PROGRAM.fullmatch(line):
            problem = "has Windows line ends (CRLF), so its #! line names no program."
            yield script, Obstacle(problem, _TO_LF, is_program or _is_alone(script, command))
        elif is_for_a_shell and line.endswith(b"\r\n"):
            problem = "has Windows line ends (CRLF), which Linux takes for part of each line."
            yield script, Obstacle(problem, _TO_LF)
        elif is_program and not os.stat(path).st_mode & 0o100:
            fix = "Run `chmod +x` on it, or put its interpreter first, like ['bash', 'train.sh']."
            yield script, Obstacle("is not executable.", fix, True)


def _is_alone(script: str, command: Sequence[str]) -> bool:
    """Whether a shell's text is nothing but this script and its arguments."""
    return bool(re.fullmatch(rf"{re.escape(script)}( [^;&|\n]*)?", command[-1].strip()))
