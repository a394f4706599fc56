"""What the worker can tell of a command by reading it."""

import re
from collections.abc import Callable, Sequence
from typing import Literal

from airflow_mltrain.launcher.protocol.command import shell_script_index

from .errors import BadArgument

_HERE_DOCUMENT = re.compile(r"<<-?\s*(['\"]?)(\w+)\1([^\n]*)\n.*?^\s*\2$", re.S | re.M)
_COMMENT_OR_WORD = re.compile(
    r"""(?P<gap>\\\n|(?<!\S)#[^\n]*)|\\.|'[^']*'|"(?:\\.|[^"\\])*"|`[^`]*`"""
    r"|\$\((?:[^()]|\([^()]*\))*\)|\$\{[^}]*\}|[<>]&|&>|>\|",
    re.S,
)
_BEFORE_THE_PROGRAM = re.compile(r"(?:[\s({!]+|(?:then|else|do)\b|\w+=\S*)*+")
_NO_TRAINER = re.compile(
    r"(?:|[:.}\[]+|cat|cd|chmod|cp|date|echo|env|export|ln|ls|mkdir|mv|nvidia-smi|printf|pwd|rm|set"
    r"|sleep|source|test|touch|trap|ulimit|umask|unset|yes|if|elif|fi|for|while|until|done|\))"
)
_PROGRAM_AND_MORE = re.compile(
    r"(?:python[\d.]*|torchrun|accelerate|deepspeed|uv|bash|sh|Rscript) "
)


def check_is_split(command: Sequence[str], is_in_code: Callable[[str], bool]) -> None:
    """Refuse `["python train.py"]`, which would fail only once a node has started."""
    if command and _PROGRAM_AND_MORE.match(first := command[0]) and not is_in_code(first):
        fault = "is one item, so it is taken for a program's name."
        fix = (
            "Give each word an item, like ['python', 'train.py'], or write one string and no list."
        )
        raise BadArgument("command[0]", first, fault, fix)


def takes_flags(command: Sequence[str]) -> bool:
    """Whether items that are added at its end reach the program, which a shell's text keeps off."""
    if (script := shell_script_index(command)) is None:
        return True
    # As in `sh -c 'python train.py "$@"' sh`, where the item after the text is `$0`.
    return script + 1 < len(command) and bool(re.search(r"\$\{?[@*]", command[script]))


def what_hides_a_failure(command: Sequence[str]) -> Literal["pipe", "sequence", "wait"] | None:
    """Find what lets shell text exit with 0 after a program in it has failed.

    It reads the text and does not parse it, so it serves a warning and never a refusal.
    """
    if (script := shell_script_index(command)) is None:
        return None
    text = _outline(command[script])
    options = " ".join([*command[:script], *re.findall(r"\bset\s+(-[^;&|\n]*)", text)])
    if "pipefail" not in options and "PIPESTATUS" not in command[script]:
        for pipeline in re.split(r"[;&\n]|\|\|", text):
            if any(map(_may_train, pipeline.split("|")[:-1])):
                return "pipe"
    if re.search(r"(?<!&)&(?:\s*|(?!&).*\bwait[\s;]*)$", text, re.S):
        return "wait"
    if re.search(r"(?<!\S)-[a-z]*e|errexit", options) or "$?" in command[script]:
        return None
    # What runs in the background, and what `||` follows, is the writer's own choice.
    steps = [re.split(r"(?<!&)&(?!&)", each)[-1] for each in re.split(r"[;\n]", text)]
    steps = [each for each in steps if each.strip() not in ("", "fi", "done", "}", ")")]
    unchecked = (part for each in steps[:-1] if "||" not in each for part in each.split("&&"))
    return "sequence" if any(map(_may_train, unchecked)) else None


def _outline(script: str) -> str:
    """Leave the operators that join commands, with a plain word for whatever is quoted."""
    text = _COMMENT_OR_WORD.sub(
        lambda found: " " if found["gap"] else "_", _HERE_DOCUMENT.sub(r"\3", script)
    )
    return re.sub(r"(&&|\|)\s+", r"\1 ", text.replace("|&", "|"))


def _may_train(step: str) -> bool:
    program, *_ = _BEFORE_THE_PROGRAM.sub("", step, count=1).split() or [""]
    return not _NO_TRAINER.fullmatch(program)
