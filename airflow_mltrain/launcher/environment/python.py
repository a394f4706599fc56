"""Decides what `python` means for the command, and installs its requirements.

They go into a virtual environment that sees the interpreter's own packages beneath it. So the
interpreter never changes, and a read-only image works like any other.
"""

from __future__ import annotations

import glob
import json
import os
import re
import shlex
import shutil
import sys
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..failure import Failure
from ..files import show_names
from ..node import Node

if TYPE_CHECKING:
    from .requirements import Requirements

_REPLACED = "replaced.json"


class Python:
    """Changes `env`, and `command` if that names an interpreter by its path."""

    def __init__(self, node: Node, env: dict[str, str], folder: str | None) -> None:
        self.command = list(node.plan.command)
        self.warnings: list[str] = []
        self._node = node
        self._plan = node.plan
        self._env = env
        self._folder = folder
        self._scratch = node.scratch.path

    def prepare(self) -> None:
        plan = self._plan
        if plan.python:
            self._put_first_on_path(os.path.dirname(plan.python))
            self._alias(plan.python)
        elif not shutil.which("python", path=self._env.get("PATH")):
            # Debian and Ubuntu have only `python3`. Last, so that setup may install another.
            folder = os.path.join(self._scratch, "bin")
            _write_script(os.path.join(folder, "python"), [self._default_interpreter()])
            self._env["PATH"] = os.pathsep.join([self._env.get("PATH", os.defpath), folder])
        # A `pip install` among the setup commands must not reach Airflow's own packages either.
        shields_setup = bool(plan.python and plan.setup)
        if not plan.requirements and not shields_setup:
            return
        is_named = re.fullmatch(r"(/.*/python[\d.]*)", self.command[0]) is not None
        base = self._probe(self.command[0] if is_named else self._default_interpreter())
        if base["satisfied"] and not shields_setup:
            self._node.log.say("The requirements are already installed.")
            return
        self._check_version(base["version"].split()[0])
        environment = self._environment(base)
        self._see_to_replaced(environment)
        self._put_first_on_path(os.path.join(environment, "bin"))
        self._env["VIRTUAL_ENV"] = environment
        if is_named:
            self.command[0] = os.path.join(environment, "bin", "python")

    def _check_version(self, version: str) -> None:
        if (project := self._plan.project) and int(version.split(".")[1]) not in project.pythons:
            message = f"{project.file} is for Python {project.requires_python}, not {version}."
            advice = "Use an image with such a Python, or change requires-python and lock again."
            raise Failure("setup_failed", message, retryable=False, advice=advice)

    def _see_to_replaced(self, environment: str) -> None:
        """Also for a job that finds the environment built."""
        with suppress(FileNotFoundError), open(os.path.join(environment, _REPLACED)) as file:
            names = show_names(json.load(file), most=100)  # `torch` comes late among them.
            text = f"The requirements take the place of the image's {names}."
            if self._plan.project:
                self.warnings.append(text)
            (self._node.log.warn if self.warnings else self._node.log.say)(text)
            if self._plan.project and (path := self._env.get("PYTHONPATH")):
                # What is replaced may lie there, and would come first.
                own = glob.glob(f"{glob.escape(environment)}/lib/*/site-packages")
                self._env["PYTHONPATH"] = os.pathsep.join([*own, path])

    @cached_property
    def _requirements(self) -> Requirements:
        from .requirements import Requirements

        return Requirements(self._node, self._env, self._folder)

    def _default_interpreter(self) -> str:
        found = (shutil.which(name, path=self._env.get("PATH")) for name in ("python", "python3"))
        return self._plan.python or next(filter(None, found), sys.executable)

    def _put_first_on_path(self, folder: str) -> None:
        self._env["PATH"] = os.pathsep.join([folder, self._env.get("PATH", os.defpath)])

    def _alias(self, interpreter: str) -> None:
        for name in ("python", "python3"):
            beside = os.path.join(os.path.dirname(interpreter), name)
            if os.path.realpath(beside) != os.path.realpath(interpreter):
                # A link would lose the virtual environment that the interpreter may be in.
                _write_script(os.path.join(self._scratch, "bin", name), [interpreter])
                self._put_first_on_path(os.path.join(self._scratch, "bin"))

    def _probe(self, interpreter: str) -> dict[str, Any]:
        import pkgutil

        script = (pkgutil.get_data(__package__, "probe.py") or b"").decode()
        answer = os.path.join(self._scratch, "interpreter.json")
        with open(answer, "w") as file:
            json.dump(self._requirements.lines, file)
        self._run(f"Looking at {interpreter}", [interpreter, "-c", script, answer])
        with open(answer) as file:
            return dict(json.load(file))

    def _environment(self, base: dict[str, Any]) -> str:
        from .cache import Cache

        plan = self._plan
        # What setup commands or the job's own files put into it is not told by the key.
        is_private = plan.setup or not self._requirements.is_described
        root = plan.shared_dir if plan.shared_dir and not is_private else self._scratch
        cache = Cache(os.path.join(root, "environments"), self._node.halt.wait_until)
        indexes = sorted(item for item in self._env.items() if item[0].startswith("PIP_"))
        key = [base, self._requirements.key, indexes, plan.installer]
        return cache.get(key, lambda at: self._build(base, at))

    def _build(self, base: dict[str, Any], folder: str) -> None:
        python, site = os.path.join(folder, "bin", "python"), self._create(base, folder)
        if not base["satisfied"] and (replaced := self._install(base, folder, python, site)):
            with open(os.path.join(folder, _REPLACED), "w") as file:
                json.dump(replaced, file)
        _inherit_scripts(base["scripts"], python)

    def _create(self, base: dict[str, Any], folder: str) -> str:
        """Make it empty, and give the folder of its packages."""
        create = [base["executable"], "-m", "venv", "--clear", "--without-pip", folder]
        self._run("Making a virtual environment", create)
        lib = os.path.join(folder, "lib")
        site = os.path.join(lib, os.listdir(lib)[0], "site-packages")
        # --system-site-packages would skip the packages of a base that is itself a venv.
        with open(os.path.join(site, "zz-base.pth"), "w") as file:
            file.writelines(f"import site; site.addsitedir({at!a})\n" for at in base["sites"])
        # pip looks for this one in the environment that it runs in.
        if os.path.isfile(settings := os.path.join(base["prefix"], "pip.conf")):
            shutil.copy(settings, folder)
        if base["has_ensurepip"] and not (base["satisfied"] or base["has_pip"]):
            python = os.path.join(folder, "bin", "python")
            self._run("Installing pip", [python, "-m", "ensurepip", "--default-pip"])
        return site

    def _install(self, base: dict[str, Any], folder: str, python: str, site: str) -> list[str]:
        """Give the image's packages that uv replaced."""
        log, wanted, project = self._node.log, self._requirements, self._plan.project
        wanted.write_listing()
        wanted.outdate_builds()
        pip, replaced = [], []
        if base["has_pip"] or base["has_ensurepip"]:
            pip = [python, "-m", "pip", "install", "--disable-pip-version-check", "--no-input"]
            pip += ["--progress-bar=off", "--no-warn-script-location", "--no-user"]
        uses_uv = bool(project or (self._plan.installer == "uv" and pip))
        log.say(f"Installing the requirements{' with uv' * uses_uv}.")
        if uses_uv:
            from .project import UvProject
            from .uv import LeftToPip, Uv

            uv = (UvProject if project else Uv)(self._node, wanted, python, pip, base["sites"])
            try:
                replaced = uv.install(site)
            except LeftToPip as why:
                if project:
                    message = f"{project.file} needs uv, and {why}. Add uv to the image."
                    raise Failure("setup_failed", message) from None
                log.say(f"pip installs them instead, because {why}.")
                self._create(base, folder)
                self._install_with_pip(base, pip)
        elif pip:
            self._install_with_pip(base, pip)
        else:
            replaced = self._install_without_pip(base, python, site)
        os.unlink(wanted.listing)
        return replaced

    def _install_with_pip(self, base: dict[str, Any], pip: list[str]) -> None:
        wanted = self._requirements
        # pip would reuse what it once built from an archive at this path.
        install = [*pip, *["--no-cache-dir"] * wanted.has_source_archives]
        self._run("Installing the requirements", [*install, "-r", wanted.listing])
        if wheels := list(wanted.wheels_to_force([n for at in base["installed"] for n in at])):
            again = [*install, "--force-reinstall", "--no-deps", *wheels]
            self._run("Installing the requirements", again)

    def _install_without_pip(self, base: dict[str, Any], python: str, site: str) -> list[str]:
        """The image's uv then stands for pip, with settings of its own."""
        from .stand_ins import standing_in

        if not (uv := shutil.which("uv", path=self._env.get("PATH"))):
            message = f"{base['executable']} has no pip. Add pip or the requirements to the image."
            raise Failure("setup_failed", message, retryable=False)
        wanted = self._requirements
        install = [uv, "pip", "install", "--python", python, "-r", wanted.listing]
        # uv would reuse what it once built from this path.
        install += ["--no-cache-dir"] * bool(wanted.libraries)
        with standing_in(base["sites"], site) as replaced:
            self._run("Installing the requirements", install)
        return replaced

    def _run(self, what: str, command: list[str]) -> None:
        if (ending := self._requirements.run(command)).code:
            raise ending.failure("setup_failed", what)


def _inherit_scripts(scripts: str, python: str) -> None:
    """Make the base's scripts, such as `torchrun`, run where they see the requirements too."""
    folder = os.path.dirname(python)
    for name in os.listdir(scripts) if os.path.isdir(scripts) else ():
        source, target = os.path.join(scripts, name), os.path.join(folder, name)
        if not os.path.lexists(target) and _is_python_script(source):
            _write_script(target, [python, source])
    if not os.path.lexists(os.path.join(folder, "pip")):
        _write_script(os.path.join(folder, "pip"), [python, "-m", "pip"])


def _is_python_script(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            head = file.read(512)
    except OSError:
        return False
    # The second form is what installers write when the interpreter's path is long or has a space.
    return re.match(rb"#![^\n]*python|#!/bin/sh\n'''exec' [^\n]*python", head) is not None


def _write_script(path: str, command: list[str]) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as file:
        file.write(os.fsencode(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n'))
    os.chmod(path, 0o755)
