"""Installs with uv what pip would install, from where pip would take it."""

from __future__ import annotations

import json
import os
import pkgutil
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any, Iterable, Iterator

from ..node import Node
from ..protocol.requirements import Reference
from .requirements import Requirements
from .stand_ins import standing_in

_OLDEST = (0, 8)
# As pip: the best version on any of the indexes.
_FLAGS = ("--no-config", "--no-sources", "--index-strategy=unsafe-best-match")


class LeftToPip(Exception):
    """Says why."""


class Uv:
    def __init__(
        self, node: Node, wanted: Requirements, python: str, pip: list[str], sites: list[str]
    ) -> None:
        """`pip` is the start of pip's command to install into the environment of `python`."""
        self._sites = sites
        self._node, self._wanted, self._python, self._pip = node, wanted, python, pip
        # On the environment's disk, so that uv links the files from its cache and copies none.
        self._folder = os.path.join(os.path.dirname(os.path.dirname(python)), "uv")

    def install(self, site: str) -> list[str]:
        """Give the image's packages that it replaced."""
        os.mkdir(self._folder, 0o700)  # Its files may hold an index's password.
        try:
            return self._install(site)
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _install(self, site: str) -> list[str]:
        for library in self._wanted.libraries:
            # uv would build it apart, where a `setup.py` does not find the image's PyTorch.
            if not (library.endswith(".whl") or os.path.isfile(f"{library}/pyproject.toml")):
                name = os.path.basename(library)
                raise LeftToPip(f"{name} may need the image's packages for its build")
        if objection := (asked := self._ask_pip()).get("objection"):
            raise LeftToPip(objection)
        sources = list(sources_of(asked, self._wanted.working))
        command = [self._in_the_image() or self._from_pip(sources, asked["trusted"])]
        command += ["pip", "install", *_FLAGS, *asked["flags"], *self._options(asked["trusted"])]
        files = {
            "requirement": [*sources, *asked["requirements"]],
            "constraint": asked["constraints"],
            "build-constraint": asked["build_constraints"],
        }
        command += [f"--{name}={self._file(name, lines)}" for name, lines in files.items() if lines]
        env = {name: value for name, value in self._wanted.env.items() if name[:3] != "UV_"}
        with standing_in(asked["path"], site) as replaced:
            if (ending := self._wanted.run(command, {**env, **asked["variables"]})).code:
                raise LeftToPip(f"uv {ending.describe()}")
        return replaced

    def _options(self, trusted: list[str]) -> list[str]:
        options = [f"--python={self._python}", f"--cache-dir={self._folder}/cache"]
        options += ["--no-python-downloads", "--no-progress", "--color=never"]
        # Otherwise Python compiles only what is imported, and keeps that.
        options += ["--compile-bytecode"] * bool(self._wanted.env.get("PYTHONDONTWRITEBYTECODE"))
        return options + [f"--allow-insecure-host={host}" for host in trusted]

    def _ask_pip(self) -> dict[str, Any]:
        script = Path(self._folder, "pip_reader.py")
        script.write_bytes(pkgutil.get_data(__package__, script.name) or b"")
        answer = script.with_suffix(".json")
        if self._wanted.run([self._python, str(script), str(answer), self._wanted.listing]).code:
            raise LeftToPip("pip's settings could not be read for uv")
        self._wanted.hide_passwords(text := answer.read_text())
        return dict(json.loads(text))

    def _in_the_image(self) -> str | None:
        if uv := shutil.which("uv", path=self._wanted.env.get("PATH")):
            with suppress(OSError, subprocess.SubprocessError):
                said = self._node.halt.run(lambda: subprocess.check_output([uv, "-V"], timeout=30))
                if tuple(map(int, re.findall(rb"\d+", said)[:2])) >= _OLDEST:
                    return uv
        return None

    def _from_pip(self, sources: list[str], trusted: list[str]) -> str:
        wish = "uv>={}.{}".format(*_OLDEST)
        lines = [*sources, *(f"--trusted-host {host}" for host in trusted), wish]
        options = ["--no-deps", "--no-compile", "--only-binary=:all:", "--retries=1"]
        options += [f"--target={self._folder}/tool", "-r", self._file("tool", lines)]
        # Silent, since an error here would read as if a requirement had failed.
        if not self._pip or self._wanted.run(self._pip + options, output=subprocess.DEVNULL).code:
            raise LeftToPip(f"neither the image nor pip's indexes gave {wish}")
        return f"{self._folder}/tool/bin/uv"

    def _file(self, name: str, lines: Iterable[str]) -> str:
        """Not on the command line, which every user of the node can read."""
        path = Path(self._folder, f"{name}.txt")
        path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        return str(path)


def sources_of(asked: dict[str, Any], working: str) -> Iterator[str]:
    """As lines of a requirements file."""

    def urls(places: list[str]) -> Iterator[str]:
        for place in places:
            named = Reference("f", place)
            if named.path is None:
                yield place
            # pip passes over a folder that is not there, and uv would fail.
            elif os.path.exists(path := os.path.join(working, named.path)):
                yield Path(os.path.abspath(path)).as_uri()

    first, *others = [*urls(asked["indexes"])] or [""]
    yield f"--index-url {first}" if first else "--no-index"
    yield from (f"--extra-index-url {url}" for url in others)
    yield from (f"--find-links {url}" for url in urls(asked["links"]))
