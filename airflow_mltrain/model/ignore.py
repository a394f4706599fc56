"""Files of git's patterns, each of which rules the folder that it lies in."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from airflow_mltrain.launcher.protocol.requirements import as_text

from .errors import BadArgument
from .units import show_size

OURS, GITS = ".mltrainignore", ".gitignore"
_LARGEST = 64 * 2**10
# pathspec also matches all that lies in a folder, and git asks about each entry by itself. A last
# name that no file can have ties a pattern to the entry.
_END = "/\0"
_SLIPS = {
    r"\\(\w|$)": "Write '/' between folders.",
    r"\s#": "Give a comment a line of its own. For a '#' in a name, write '\\#'.",
    r"""^!?(["']).*\1\s*$""": "Leave out the quotes.",
    r"\[:\w+:\]": "List the characters, like '[0-9]'.",
}


class _Rule(NamedTuple):
    folder: str
    regex: re.Pattern[str]
    ignores: bool
    only_folders: bool


class Rules(NamedTuple):
    """Paths are absolute, and go through links as the walk did."""

    rules: tuple[_Rule, ...] = ()

    def ignore(self, path: str, is_folder: bool) -> bool | None:
        """False if a line with `!` takes it back in, and None if no line is about it."""
        for folder, regex, ignores, only_folders in reversed(self.rules):
            if (is_folder or not only_folders) and regex.match(path[len(folder) :] + _END):
                return ignores
        return None

    def with_gits(self, folder: Path, is_binding: bool) -> "Rules":
        """Where they serve only warnings, a file that cannot be read is passed over."""
        file, rules, lines = folder / GITS, list(self.rules), []
        try:
            lines = _lines(file)
        except (OSError, ValueError) as error:
            if is_binding:
                raise _unreadable(file, error) from None
        for line in lines:
            with suppress(ValueError):  # As git does.
                rules.append(_compile(folder, line))
        return Rules(tuple(rules))

    def with_ours(self, folder: Path) -> "Rules":
        """A line that git would read as matching nothing would ship a file in silence."""
        file, rules = folder / OURS, list(self.rules)
        try:
            lines = [line.lstrip() for line in _lines(file)]
        except ValueError as error:
            raise _unreadable(file, error) from None
        for line in lines:
            for slip, fix in _SLIPS.items():
                if re.search(slip, line):
                    raise _bad_line(file, line, fix)
            try:
                rules.append(_compile(folder, re.sub(r"^(!?)\./", r"\1/", line)))
            except ValueError:
                raise _bad_line(file, line, "Write it as in .gitignore.") from None
        return Rules(tuple(rules))


def gits_above(folder: Path, is_binding: bool) -> Rules:
    """Those of the repository that holds the folder, from its top down to the folder's parent."""
    rules, levels = Rules(), [folder, *folder.parents]
    top = next((number for number, at in enumerate(levels) if _is_repository(at)), 0)
    for parent in reversed(levels[1 : top + 1]):
        rules = rules.with_gits(parent, is_binding)
    return rules


def _unreadable(file: Path, error: Exception) -> BadArgument:
    fix = "Save it as UTF-8, with one pattern in each line."
    return BadArgument("code", str(file), f"cannot be read: {error}.", fix)


def _bad_line(file: Path, line: str, fix: str) -> BadArgument:
    fault = f"has the line {line!r}, which would not match what it seems to."
    return BadArgument("code", str(file), fault, fix)


def _is_repository(folder: Path) -> bool:
    with suppress(OSError):
        return (folder / ".git").exists()
    return False


def _lines(file: Path) -> list[str]:
    if not file.is_file():
        return []
    if file.stat().st_size > _LARGEST:
        raise ValueError(f"it is over {show_size(_LARGEST)}")
    lines = as_text(file.read_bytes()).splitlines()
    return [line for line in lines if line.strip() and not line.lstrip().startswith("#")]


def _compile(folder: Path, line: str) -> _Rule:
    pattern = (line.rstrip() + " " * line.rstrip(" ").endswith("\\")).removeprefix("!")
    path = pattern.removesuffix("/")
    path = re.sub(r"(^|/)\*\*$", r"\1**/*", path if "/" in path else f"**/{path}")
    try:
        (compiled,) = GitIgnoreSpec.from_lines([f"/{path.removeprefix('/')}{_END}"]).patterns
    except re.error:
        raise ValueError(line) from None
    if not (compiled.regex and pattern.strip("/")):
        raise ValueError(line)
    return _Rule(f"{folder}/", compiled.regex, not line.startswith("!"), pattern.endswith("/"))
