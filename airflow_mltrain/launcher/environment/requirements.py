"""A job's requirements on the node: where pip reads them, and what they take from its disk."""

from __future__ import annotations

import configparser
import os
import re
import sys
from contextlib import suppress
from typing import Iterator, Mapping, Sequence
from urllib.parse import unquote

from ..failure import Failure
from ..files import is_within, walk
from ..log.redaction import SHORTEST_PART
from ..node import Node
from ..process.processes import Ending
from ..protocol.plan import Project
from ..protocol.requirements import (
    FOLDER_VARIABLE,
    MOST_INCLUDES,
    Reference,
    as_text,
    lines_of,
    references,
)

_LONG_AGO = 10**9
_SOURCE_ARCHIVE = re.compile(r"\.(zip|tgz|tar|tar\.\w+)$")
_CREDENTIALS = re.compile(r"https?://(?:[^/:@\s]*(:))?([^/\s]+)@")
_PATH_SETTING = re.compile(
    r"PIP_(FIND_LINKS|.*CONSTRAINT|REQUIREMENT|EDITABLE|CONFIG_FILE|.*CERT|.*INDEX_URL)"
    r"|(PYTHON)?PATH|NETRC|HOME|XDG_CONFIG_.*|.*_CA_BUNDLE|SSL_CERT_.*"
)
_OF_THE_DATA = re.compile(r"\$\{MLTRAIN_(INPUT_|CHECKPOINT_DIR|RESUME_FROM|OUTPUT_DIR)")


def packed_folder(node: Node) -> str:
    return os.path.join(node.scratch.path, "requirements")


class Requirements:
    def __init__(self, node: Node, env: Mapping[str, str], folder: str | None) -> None:
        self.env = {**env, FOLDER_VARIABLE: packed_folder(node)}
        """pip's."""
        self.lines: list[str] = []
        """Those of all files. An `-r` that could be read gives way to its lines."""
        self.libraries: list[str] = []
        """The paths of the folders and archives that are installed."""
        self.key: list[object] = []
        self.is_described = True
        """Whether the same `key` means the same packages."""
        self.has_source_archives = False
        self.working = folder or os.getcwd()
        self.names_code = any(_is_relative(*each) for each in (*env.items(), *_configured(env)))
        """Whether pip may read in the working directory."""
        self.names_data = False
        """Whether it may read an input or the checkpoint."""
        self._includes = 0
        self._node, self._plan, self._scratch = node, node.plan, node.scratch.path
        # pip reads a nested `-r` relative to the file that has it.
        home = packed_folder(node) if node.plan.requirement_files else folder or self._scratch
        self.listing = os.path.join(home, ".mltrain-requirements.txt")
        self.project_file = self.project_text = ""
        if project := node.plan.project:
            self._read_project(project, home)
        else:
            self._read("\n".join(node.plan.requirements), home)
        settings = (value for name, value in env.items() if name.startswith(("PIP_", "UV_")))
        self.hide_passwords(" ".join([*self.lines, *settings, self.project_text]))

    def run(
        self, command: list[str], env: Mapping[str, str] | None = None, output: int | None = None
    ) -> Ending:
        processes = self._node.processes
        try:
            processes.start(command, env or self.env, self.working, output)
            return processes.wait()
        except Failure:
            # Now, or it would write on in a folder that another job may have begun to build.
            processes.end_all(1.0)
            raise

    def hide_passwords(self, text: str) -> None:
        """Those of the URLs in it. An installer hides them only in a URL that it can parse."""
        for colon, secret in _CREDENTIALS.findall(text):
            for form in (secret, unquote(secret)):
                if len(form) >= SHORTEST_PART:
                    self._node.redactor.add(form)
                elif colon:
                    self._node.redactor.add(f":{form}@")

    def write_listing(self) -> None:
        with open(self.listing, "w", encoding="utf-8-sig") as file:
            file.write("\n".join(() if self._plan.project else self._plan.requirements) + "\n")

    def outdate_builds(self) -> None:
        """A shipped `build/` is as new as the source, so setuptools would install that instead."""
        for library in self.libraries:
            build = os.path.join(library, "build")
            for name in walk(build) if is_within(library, self._scratch) else ():
                os.utime(os.path.join(build, name), (_LONG_AGO, _LONG_AGO))

    def wheels_to_force(self, installed: Sequence[str]) -> Iterator[str]:
        """pip skips a wheel of a version that the interpreter has, whatever is in it."""
        present = {name.lower() for name in installed}
        for path in self.libraries:
            name = os.path.basename(path)
            info = "-".join(name.lower().split("-")[:2]) + ".dist-info"
            is_certain = not any(name in line and ";" in line for line in self.lines)
            if name.endswith(".whl") and info in present and is_certain:
                yield path

    def _read_project(self, project: Project, home: str) -> None:
        self.project_file = os.path.join(home, project.file)
        self.lines.append("--project")  # As an option, it never counts as installed already.
        self.names_code |= not self._plan.requirement_files
        self.is_described = not project.has_libraries
        folder, name = os.path.split(self.project_file)
        for each in sorted({name, "pyproject.toml", "uv.toml"}):
            with suppress(OSError), open(os.path.join(folder, each), "rb") as file:
                self.project_text += file.read().decode(errors="replace")
        settings = sorted(item for item in self.env.items() if item[0].startswith("UV_"))
        self.key += [name, project.extras, self.project_text, settings]

    def _read(self, text: str, home: str) -> None:
        for written in lines_of(text):
            self.names_data |= bool(_OF_THE_DATA.search(written))
            line = re.sub(r"\$\{(\w+)\}", lambda at: self.env.get(at[1]) or at[0], written)
            named = []
            with suppress(ValueError):  # pip says what is wrong with it.
                named = references(line)
            is_read = [self._follow(each, home) and each.kind == "r" for each in named]
            if is_read != [True] or re.search(r"\s--?[a-z]", line):
                self.lines.append(line)
                # Not the path of a file that was read, which differs for each version of a DAG.
                self.key.append(line.replace(self._scratch, ""))

    def _follow(self, named: Reference, home: str) -> bool:
        """Say whether it is a file of requirements that has now been read."""
        if named.path is None:
            self.names_data |= named.is_include  # What it holds is not known.
            # What a URL gives may change. A repository's is taken for its name, as a package's is.
            self.is_described &= named.kind == "f" or (not named.kind and "+" in named.target[:5])
            return False
        places = [os.path.normpath(os.path.join(at, named.path)) for at in (home, self.working)]
        path = places[0] if named.is_include else places[1]
        if not is_within(path, packed_folder(self._node)):
            self.names_code = True
            self.names_data |= is_within(path, self._scratch) and not is_within(path, self.working)
        if named.is_include:
            return self._include(path)
        if named.kind == "f":
            self._note_packages(places)
        else:
            self.is_described = False
            self.libraries.append(path)
            self.has_source_archives |= bool(_SOURCE_ARCHIVE.search(named.path))
        return False

    def _include(self, path: str) -> bool:
        self._includes += 1
        if self._includes <= MOST_INCLUDES:
            with suppress(OSError, UnicodeError), open(path, "rb") as file:
                self.key.append("start")
                self._read(as_text(file.read()), os.path.dirname(path))
                self.key.append("end")
                return True
        self.is_described = False
        return False

    def _note_packages(self, places: list[str]) -> None:
        """A package may be built again under its old name."""
        for place in filter(os.path.exists, places):
            # The job's own files get new times at each start.
            self.is_described &= os.path.isdir(place) and not is_within(place, self._scratch)
            with suppress(OSError):
                for name in sorted(os.listdir(place)):
                    is_source = bool(_SOURCE_ARCHIVE.search(name))
                    self.has_source_archives |= is_source
                    if is_source or name.endswith(".whl"):
                        status = os.stat(os.path.join(place, name))
                        self.key.append((name, status.st_size, status.st_mtime_ns))


def _configured(env: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """What pip's own files set, as its variables. Asking pip would take half a second."""
    home = env.get("HOME", "")
    folders = ["/etc", sys.prefix, f"{home}/.pip"]
    for each in (env.get("XDG_CONFIG_HOME", f"{home}/.config"), env.get("XDG_CONFIG_DIRS")):
        folders += [f"{at}/pip" for at in (each or "/etc/xdg").split(os.pathsep)]
    for path in (*(f"{at}/pip.conf" for at in folders), env.get("PIP_CONFIG_FILE", "")):
        with suppress(configparser.Error, UnicodeError):  # pip says what is wrong with it.
            (parser := configparser.RawConfigParser()).read(path)
            for section in parser.values():
                for key, value in section.items():
                    yield f"PIP_{key.strip('-').upper().replace('-', '_')}", value


def _is_relative(variable: str, value: str) -> bool:
    """Whether it is a setting that names a file from the working directory."""
    parts = value.split(os.pathsep if variable.endswith(("PATH", "DIRS")) else None)
    is_path = bool(value and _PATH_SETTING.fullmatch(variable))
    return is_path and not all(part.startswith("/") or "://" in part for part in parts)
