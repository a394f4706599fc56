"""Shows uv the image's own packages, which it would otherwise install again.

uv looks only in the environment's own folder. While it runs, that holds each of the image's
packages as bare metadata. uv keeps such a one where it satisfies, as it would a real one.
"""

from __future__ import annotations

import os
import re
import shutil
from contextlib import contextmanager, suppress
from importlib import metadata
from typing import Iterator

_MARK = "mltrain-stand-in"
_VERSION = re.compile(
    r"(?i)v?(\d+!)?\d+(\.\d+)*([-_.]?(a|b|c|rc|alpha|beta|pre|preview|post|rev|r|dev)[-_.]?\d*)*"
    r"(-\d+)?(\+[a-z\d]+([-_.][a-z\d]+)*)?"
)
"""One that is not of PEP 440, as some of Debian's, would stop uv whatever it is asked for."""


@contextmanager
def standing_in(path: list[str], site: str, lock: str = "") -> Iterator[list[str]]:
    """`path` is the environment's `sys.path`, and `site` its own folder. `lock` is a lock's text.

    The list that it gives then names the image's packages that were replaced.
    """
    seen, made = set(), {}
    for folder in path:
        for package in metadata.distributions(path=[folder]):
            with suppress(OSError, ValueError, TypeError, KeyError):
                about = package.metadata
                name, version = re.sub(r"[-_.]+", "_", about["Name"]).lower(), about["Version"]
                is_first = name not in seen
                seen.add(name)
                if is_first and not os.path.samefile(folder, site) and _VERSION.fullmatch(version):
                    # An older uv would take 2.5.1+cu124 for a lock's 2.5.1.
                    shown = "0" if lock and "+" in version and version not in lock else version
                    info = os.path.join(site, f"{name}-{shown}.dist-info")
                    _write(info, package, shown)
                    made[info] = f"{about['Name']} {version}"
    replaced: list[str] = []
    yield replaced
    for info, title in made.items():
        if os.path.exists(os.path.join(info, _MARK)):
            shutil.rmtree(info)
        else:
            replaced.append(title)


def _write(info: str, package: metadata.Distribution, version: str) -> None:
    about = package.metadata
    lines = ["Metadata-Version: 2.1", f"Name: {about['Name']}", f"Version: {version}"]
    lines += [f"Provides-Extra: {each}" for each in about.get_all("Provides-Extra") or ()]
    lines += [f"Requires-Dist: {each}" for each in package.requires or ()]
    files = {"METADATA": "\n".join(lines) + "\n", _MARK: ""}
    if origin := package.read_text("direct_url.json"):
        files["direct_url.json"] = origin
    # To replace it, uv deletes what this lists: never a file of the image.
    files["RECORD"] = "".join(f"{os.path.basename(info)}/{n},,\n" for n in (*files, "RECORD"))
    os.mkdir(info)
    for name, text in files.items():
        with open(os.path.join(info, name), "w", encoding="utf-8") as file:
            file.write(text)
