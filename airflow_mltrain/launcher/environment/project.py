"""Has uv install a `pyproject.toml` or a lock, with the project's settings above pip's."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Any

from ..failure import Failure
from .stand_ins import standing_in
from .uv import Uv, sources_of

# Only the way to the indexes. An image's UV_SYSTEM_PYTHON or UV_LOCKED would change what is done.
_LEFT_OUT = re.compile(
    r"UV_(?!.*INDEX|FIND_LINKS|HTTP_|.*TLS|SYSTEM_CERTS|INSECURE_HOST|KEYRING|TORCH_BACKEND)"
)


class UvProject(Uv):
    def _install(self, site: str) -> list[str]:
        project, wanted = self._node.plan.project, self._wanted
        assert project
        folder, name = os.path.split(wanted.project_file)
        is_lock = name != "pyproject.toml"
        # An image with no pip has none of its settings either.
        asked: dict[str, Any] = self._ask_pip() if self._pip else {"path": self._sites}
        if objection := asked.get("objection"):
            if not (is_lock or "indexes" in asked):  # It would take a public index for pip's.
                raise Failure("setup_failed", f"{objection}. Name a lock.", retryable=False)
            self._node.log.warn(f"{objection}, and goes on without.")
        sources = list(sources_of(asked, wanted.working)) if "indexes" in asked else []
        trusted = asked.get("trusted", [])
        command = [self._in_the_image() or self._from_pip(sources, trusted)]
        if name == "uv.lock":
            command += ["sync", "--frozen", "--inexact", "--no-default-groups"]
            command += ["--no-install-project"] * (not project.installs_itself)
        else:
            command += ["pip", "install", "-r", name]
        if not is_lock:
            command += [*asked.get("flags", ()), *["--editable=."] * project.installs_itself]
            if constraints := asked.get("constraints"):
                command.append(f"--constraint={self._file('constraint', constraints)}")
        command += [f"--extra={extra}" for extra in project.extras]
        env = {name: value for name, value in wanted.env.items() if not _LEFT_OUT.match(name)}
        env["UV_PROJECT_ENVIRONMENT"] = os.path.dirname(self._folder)
        if not os.path.exists("/etc/uv/uv.toml"):  # uv reads only the first of the machine's.
            folders = env.get("XDG_CONFIG_DIRS", "/etc/xdg"), os.path.dirname(self._folder)
            env["XDG_CONFIG_DIRS"] = os.pathsep.join(folders)
            # pip takes the best version on any index. Indexes that were named for uv keep its rule.
            names = " ".join([wanted.project_text, *env])
            if not re.search(r"(?m)^[^#\n]*\bindex(-url)?\s*[]=]|\bUV_\w*INDEX", names):
                sources.append("--index-strategy unsafe-best-match")
            Path(self._folder, "uv.toml").write_text(_settings(sources), encoding="utf-8")
        command += [f"--directory={folder}", *self._options(trusted)]
        with standing_in(asked["path"], site, wanted.project_text * is_lock) as replaced:
            if (ending := wanted.run(command, {**env, **asked.get("variables", {})})).code:
                raise ending.failure("setup_failed", f"Installing {name}")
        return replaced


def _settings(sources: list[str]) -> str:
    """pip's indexes, as the machine's settings, which a project's own outrank."""
    found: dict[str, Any] = {"extra-index-url": [], "find-links": []}
    for option, _, url in (line[2:].partition(" ") for line in sources):
        found[option] = [*found[option], url] if option in found else url or True
    return "".join(f"{key} = {json.dumps(value)}\n" for key, value in found.items())
