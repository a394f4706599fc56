"""Gathers a requirements file and the files that it names, for pip to read on the node.

Each keeps its lines and its place beside the others. Only a line whose path would lead nowhere on
the node is changed. Comments are emptied, since people leave an index's password in them.
"""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from airflow_mltrain.launcher.protocol.requirements import (
    FOLDER_VARIABLE,
    MOST_INCLUDES,
    Reference,
    as_text,
    lines_of,
    references,
    without_remarks,
)

from .bundle import Bundle
from .code import Code
from .errors import BadArgument
from .requirement_names import NOT_CONDA
from .units import passable, show_size
from .urls import Url

_LARGEST_TEXT = 16 * 2**20
_LARGEST = 256 * 2**20
_PACKAGE = re.compile(r"\.(whl|zip|tgz|tar|tar\.\w+|html?)$")
_WORKING_DIRECTORY = "${PWD}"
_SEND_IT = "Send it with code=, in which a relative path starts, or give its URL."


def check_list(lines: Sequence[str], code: Code | Url | None) -> None:
    """A list is read as a file at the top of the working directory."""
    for line in lines_of("\n".join(lines)):
        for each in filter(_is_relative, _references(line)):
            _check_on_the_node(each, line, code)


class RequirementsFile:
    """The packed files lie under their whole paths on the worker."""

    def __init__(self, file: Path, code: Code | Url | None, has_image: bool) -> None:
        self.warnings: list[str] = []
        self._top, self._code = file, code
        # What lies in the working directory then shows only on the node.
        self._is_unseen = isinstance(code, Url) or (has_image and not code)
        self._files: dict[str, Path | bytes] = {}
        self._libraries: set[Path] = set()
        self._includes = self._text = self._size = 0
        self._read(file, ())
        self.line = f"-r {shlex.quote(_name(file))}"
        """What pip is to read, from the top of the packed files."""

    def pack(self) -> Bundle:
        try:
            return Bundle(self._files)
        except (OSError, UnicodeError) as error:
            raise BadArgument("requirements", str(self._top), f"cannot be read: {error}.") from None

    def _read(self, file: Path, including: tuple[str, ...]) -> None:
        if (real := os.path.realpath(file)) in including:
            raise BadArgument("requirements", str(file), "includes itself.", "Remove that line.")
        self._includes += 1
        if self._includes > MOST_INCLUDES:
            raise self._past_limit(f"reads over {MOST_INCLUDES} files with -r and -c.")
        text = self._load(file, bool(including))
        lines = [passable("requirements", line) for line in lines_of(text)]
        if "@EXPLICIT" in lines:
            raise BadArgument("requirements", str(file), *NOT_CONDA)
        placed = [self._place(line, file, (*including, real)) for line in lines]
        shipped = without_remarks(text) if placed == lines else "\n".join(placed)
        self._files[_name(file)] = shipped.encode("utf-8-sig")

    def _load(self, file: Path, is_included: bool) -> str:
        try:
            with file.open("rb") as stream:
                content = stream.read(_LARGEST_TEXT - self._text + 1)
            self._text += len(content)
            if self._text > _LARGEST_TEXT:
                raise self._past_limit(f"holds over {show_size(_LARGEST_TEXT)} of text.")
            return as_text(content)
        except UnicodeError as error:
            why, fix = str(error), "Save it as UTF-8."
        except OSError as error:
            why = str(error.strerror)
            fix = (
                "A path after -r starts at the file that names it. Quote one that has a space."
                if is_included
                else "A string is the path of a file, from the DAG file's folder. For packages, "
                "write a list, like ['numpy']."
            )
        raise BadArgument("requirements", str(file), f"cannot be read: {why}.", fix)

    def _place(self, line: str, file: Path, including: tuple[str, ...]) -> str:
        """Take what the line names, and give it as the node needs it."""
        name = line.removeprefix("-r ").strip()
        if name != line and " " in name and os.path.isfile(file.parent / name):
            line = f"-r {shlex.quote(name)}"  # pip would stop at the space.
        for each in _references(line):
            if each.is_url or "${" in each.target or (each.kind != "r" and not _is_relative(each)):
                continue
            if each.is_include:
                moved = self._include(each, line, file.parent / each.target, including)
            else:
                moved = self._library(each, line, file.parent / each.target)
            line = _with_target(line, each, moved) if moved else line
        return line

    def _include(
        self, named: Reference, line: str, beside: Path, including: tuple[str, ...]
    ) -> str | None:
        if named.kind == "r" or os.path.exists(beside):
            self._read(beside, including)
            return None if _is_relative(named) else _packed(beside)
        _check_on_the_node(named, line, self._code)
        self.warnings.append(
            f"The requirements say {line!r}, and there is no {beside}, where pip would look. "
            "So it is taken from code=."
        )
        return f"{_WORKING_DIRECTORY}/{named.target}"

    def _library(self, named: Reference, line: str, beside: Path) -> str | None:
        """pip looks for a library in the working directory, and for `-f` first beside the file."""
        code = self._code if isinstance(self._code, Code) else None
        if code and code.has(named.target) and named.kind != "f":
            return None
        if not os.path.exists(beside):
            _check_on_the_node(named, line, self._code)
            return None
        if self._is_unseen:
            self.warnings.append(
                f"The requirements say {line!r}, which pip takes from the node's working "
                f"directory. {beside} is shipped only if code= is on the worker too."
            )
            return None
        if code and code.has(inside := os.path.relpath(beside, code.path)):
            return f"{_WORKING_DIRECTORY}/{inside}"
        path = Path(os.path.normpath(beside))
        for each in _packages_in(path) if named.kind == "f" and path.is_dir() else [path]:
            self._add_library(each)
        return _packed(beside)

    def _add_library(self, path: Path) -> None:
        if path in self._libraries:
            return
        self._libraries.add(path)
        library = Code(path, "requirements")
        self.warnings += library.warnings()
        self._size += library.size
        if self._size > _LARGEST:
            raise self._past_limit(f"names over {show_size(_LARGEST)} of libraries.")
        for file in library.files.values():
            self._files.setdefault(_name(file), file)

    def _past_limit(self, fault: str) -> BadArgument:
        return BadArgument("requirements", str(self._top), fault, "Install them in the image.")


def _references(line: str) -> list[Reference]:
    try:
        return references(line)
    except ValueError as error:
        fix = "Close each quote, and write '/' between folders."
        raise BadArgument("requirements", line, f"cannot be read: {error}.", fix) from None


def _is_relative(named: Reference) -> bool:
    return not (named.is_url or named.target.startswith(("/", "~")) or "${" in named.target)


def _check_on_the_node(named: Reference, line: str, code: Code | Url | None) -> None:
    """Refuse a path from the working directory only if pip is sure to fail on it."""
    if isinstance(code, Code):
        # pip does without a `-f`, and a marker may rule a library out.
        is_missing = not code.has(named.target) and named.kind != "f" and ";" not in line
    else:
        is_missing = code is None and named.is_include
    if is_missing:
        fault = "names a file that the node will not have."
        raise BadArgument("requirements", line, fault, _SEND_IT)


def _packages_in(folder: Path) -> list[Path]:
    """All that pip looks at there. With `-f .`, the rest may be every DAG and its keys."""
    return sorted(
        each for each in folder.glob("*") if _PACKAGE.search(each.name) and each.is_file()
    )


def _with_target(line: str, named: Reference, target: str) -> str:
    if not named.kind:
        return line.replace(named.target, target, 1)
    words = shlex.split(line)
    at = max(index for index, word in enumerate(words) if named.target in word)
    before, _, after = words[at].rpartition(named.target)
    value = shlex.quote(target + after)
    return " ".join([*map(shlex.quote, words[:at]), before + value, shlex.join(words[at + 1 :])])


def _name(file: Path) -> str:
    return os.path.abspath(file).lstrip("/")


def _packed(file: Path) -> str:
    return f"${{{FOLDER_VARIABLE}}}/{_name(file)}"
