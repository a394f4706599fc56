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
from typing import Callable, Iterator

from ..files import show_names

_MARK = "mltrain-stand-in"
_VERSION = re.compile(
    r"(?i)v?(\d+!)?\d+(\.\d+)*([-_.]?(a|b|c|rc|alpha|beta|pre|preview|post|rev|r|dev)[-_.]?\d*)*"
    r"(-\d+)?(\+[a-z\d]+([-_.][a-z\d]+)*)?"
)
"""One that is not of PEP 440, as some of Debian's, would stop uv whatever it is asked for."""


@contextmanager
def standing_in(path: list[str], site: str, say: Callable[[str], None]) -> Iterator[None]:
    """`path` is the environment's `sys.path`, and `site` its own folder."""
    seen, made = set(), {}
    for folder in path:
        for package in metadata.distributions(path=[folder]):
            with suppress(OSError, ValueError, TypeError, KeyError):
                about = package.metadata
                name, version = re.sub(r"[-_.]+", "_", about["Name"]).lower(), about["Version"]
                is_first = name not in seen
                seen.add(name)
                if is_first and not os.path.samefile(folder, site) and _VERSION.fullmatch(version):
                    info = os.path.join(site, f"{name}-{version}.dist-info")
                    _write(info, package)
                    made[info] = f"{about['Name']} {version}"
    yield
    for info in list(made):
        if os.path.exists(os.path.join(info, _MARK)):
            shutil.rmtree(info)
            del made[info]
    if made:
        say(f"The requirements take the place of the image's {show_names(made.values())}.")


def _write(info: str, package: metadata.Distribution) -> None:
    about = package.metadata
    lines = ["Metadata-Version: 2.1", f"Name: {about['Name']}", f"Version: {about['Version']}"]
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
