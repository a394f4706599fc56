"""Which files of a folder on the worker are shipped, and what the log says about them."""

import os
import re
import stat
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from airflow_mltrain.launcher.protocol import scripts
from airflow_mltrain.launcher.protocol.descent import Descent
from airflow_mltrain.launcher.protocol.selection import folders_of

from . import ignore
from .bundle import Bundle
from .errors import BadArgument
from .units import show_size

_LARGEST = 256 * 2**20
_MOST_NAMED = 100
# `.env` holds secrets by convention, and a bundle is stored where others may read it.
_LEFT_OUT = {
    *(".git", ".hg", ".env", ".DS_Store", "__pycache__", "node_modules", ".ipynb_checkpoints"),
    *(".mypy_cache", ".pytest_cache", ".ruff_cache", ".tox", ignore.OURS),
}
_SECRET = re.compile(
    r"^\.env|\.(env|pem|key|p12|pfx|jks|tfvars)$|^(kaggle\.json|[._]netrc|\.pypirc|\.npmrc)$"
    r"|^id_(rsa|dsa|ecdsa|ed25519)$|secret|credential|password|token(?!iz)|service.?account",
    re.I,
)
_LEAVE_OUT = f"To leave any out, list it in a {ignore.OURS} file in that folder."
_TAKE_IN = f"To ship one, write '!' and its name in a {ignore.OURS} file in that folder."


class _Place(NamedTuple):
    """A folder that the walk has entered."""

    folder: Path
    top: Path
    """The real folder that a link here must stay within."""
    prefix: str
    descent: Descent
    ours: ignore.Rules
    gits: ignore.Rules
    ignored_as: str | None = None
    """The name of the outermost folder around here that git ignores."""


class Code:
    """A file, or what is shipped of a folder. `argument` is what names it.

    A strict one leaves out what git ignores and what links reach outside it. Others only warn.
    """

    def __init__(self, path: Path, argument: str = "code", is_strict: bool = False) -> None:
        self.path, self._argument, self._is_strict = path, argument, is_strict
        self._withheld: list[str] = []
        self.files: dict[str, Path] = {}
        self.size = 0
        self._ignored: Counter[str] = Counter()
        """The size of each outermost thing that git ignores."""
        self._secrets: list[str] = []
        self._leaving: list[str] = []
        self._unusable: list[str] = []
        try:
            self._find()
        except OSError as error:
            raise self._unreadable(error) from None
        if self._withheld and not self.files:
            raise self._refusal(f"holds no files but {_listed(self._withheld)}.", _TAKE_IN)
        if not self.files:
            left_out = f" that {ignore.OURS} leaves" * (path / ignore.OURS).exists()
            raise self._refusal(f"holds no files{left_out}.", "Name the trainer's folder.")

    def pack(self) -> Bundle:
        try:
            return Bundle(self.files)
        except OSError as error:
            raise self._unreadable(error) from None

    def has(self, path: str) -> bool:
        """Whether the working directory will have this file or folder."""
        name = os.path.normpath(path)
        return name == "." or name in self.files or name in self._folders

    @cached_property
    def _folders(self) -> set[str]:
        return folders_of(self.files)

    def warnings(self) -> Iterator[str]:
        start = f"{self._argument}={str(self.path)!r}"
        if self._secrets:
            yield (
                f"{start} ships files that git ignores and that may be secrets: "
                f"{_listed(self._secrets)}. Whoever can read the job or its storage can read them. "
                f"{_LEAVE_OUT}"
            )
        sizes = self._ignored.most_common()
        if others := [f"{name} ({show_size(size)})" for name, size in sizes]:
            yield f"{start} ships what git ignores: {_listed(others)}. {_LEAVE_OUT}"
        if self._leaving:
            links = _listed(self._leaving)
            yield f"{start} ships what these links reach outside it: {links}. {_LEAVE_OUT}"
        if self._unusable:
            yield f"{start} is shipped without these: {_listed(self._unusable)}."

    def omissions(self) -> Iterator[str]:
        if self._withheld:
            start = f"{self._argument}={str(self.path)!r}"
            yield f"{start} is shipped without {_listed(self._withheld)}. {_TAKE_IN}"

    def check_scripts(self, command: Sequence[str], setup: Sequence[str]) -> list[str]:
        """Refuse a program that cannot start, and give warnings of scripts that may go wrong."""
        commands = [*(("sh", "-c", line) for line in setup), command]
        found = {
            script: obstacle
            for each in commands
            for script, obstacle in scripts.obstacles(each, self._file_at)
        }
        # A setup command may mend it, as `dos2unix` would.
        for script, obstacle in found.items():
            if obstacle.is_certain and not setup:
                raise self._refusal(f"holds {script}, which {obstacle.problem}", obstacle.fix)
        return [f"In code, {script} {at.problem} {at.fix}" for script, at in found.items()]

    def _file_at(self, path: str) -> str | None:
        return str(file) if (file := self.files.get(os.path.normpath(path))) else None

    def _find(self) -> None:
        path = self.path
        if not path.exists():
            fix = "A relative path starts at the DAG file's folder."
            raise self._refusal("does not exist.", fix)
        if path.is_dir():
            gits = ignore.gits_above(path, self._is_strict)
            self._walk(_Place(path, path.resolve(), "", Descent.start(path), ignore.Rules(), gits))
        elif path.is_file():
            self._add(path.name, path, path.stat().st_size)

    def _walk(self, place: _Place) -> None:
        folder = place.folder
        gits = place.gits.with_gits(folder, self._is_strict)
        place = place._replace(ours=place.ours.with_ours(folder), gits=gits)
        with os.scandir(folder) as scan:
            entries = sorted(scan, key=lambda each: each.name)
        for entry in entries:
            if not (entry.name in _LEFT_OUT or place.ours.ignore(entry.path, os.path.isdir(entry))):
                self._take(entry, place)

    def _take(self, entry: os.DirEntry[str], place: _Place) -> None:
        name, path = place.prefix + entry.name, Path(entry.path)
        shown = f"{name} -> {os.readlink(path)}" if entry.is_symlink() else name
        if entry.is_symlink() and not path.exists():
            self._unusable.append(f"{shown} (a broken link)")
            return
        status = entry.stat()
        is_folder = stat.S_ISDIR(status.st_mode)
        if not (is_folder or stat.S_ISREG(status.st_mode)):
            self._unusable.append(f"{shown} (not a regular file)")
            return
        if is_folder and (place.descent.has_passed(status) or (path / "pyvenv.cfg").exists()):
            return
        leaves = entry.is_symlink() and not path.resolve().is_relative_to(place.top)
        is_ignored = place.gits.ignore(entry.path, is_folder)
        if self._is_strict:
            if (leaves or is_ignored) and place.ours.ignore(entry.path, is_folder) is None:
                why = "a link out of it" if leaves else f"in {ignore.GITS}"
                self._withheld.append(f"{shown if leaves else name + '/' * is_folder} ({why})")
                return
            place = place._replace(top=path.resolve()) if leaves else place
            is_ignored = False
        elif leaves:
            self._leaving.append(shown)
        ignored_as = place.ignored_as or (name + "/" * is_folder if is_ignored else None)
        if is_folder:
            descent = place.descent.into(entry, status)
            inside = place._replace(folder=path, prefix=f"{name}/", descent=descent)
            self._walk(inside._replace(ignored_as=ignored_as))
            return
        self._add(name, path, status.st_size)
        if is_secret := bool(ignored_as and _SECRET.search(entry.name)):
            self._secrets.append(name)
        if ignored_as and not (is_secret and ignored_as == name):
            self._ignored[ignored_as] += status.st_size

    def _add(self, name: str, path: Path, size: int) -> None:
        if re.search("[\ud800-\udfff]", name):
            raise self._refusal(f"holds {name!r}, whose name is not UTF-8.", "Rename that file.")
        self.files[name] = path
        self.size += size
        if self.size > _LARGEST:
            sizes: Counter[str] = Counter()
            for each, file in self.files.items():
                sizes["".join(each.partition("/")[:2])] += file.stat().st_size
            ((largest, its_size),) = sizes.most_common(1)
            raise self._refusal(
                f"holds over {show_size(_LARGEST)}, with {show_size(its_size)} in {largest}.",
                f"Pass data in inputs=. {_LEAVE_OUT}",
            )

    def _unreadable(self, error: OSError) -> BadArgument:
        where = f": {error.filename}" if error.filename else ""
        return self._refusal(f"cannot be packed. {error.strerror or error}{where}.", _LEAVE_OUT)

    def _refusal(self, fault: str, fix: str) -> BadArgument:
        return BadArgument(self._argument, str(self.path), fault, fix)


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
    return ", ".join(names[:_MOST_NAMED]) + more
