"""Runs as a script in the command's interpreter, and describes it in a JSON file.

Its argument is that file, which at first holds the list of requirements.
"""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import site
import sys
import sysconfig
from typing import Any


def _requirement_class() -> Any:
    try:
        return importlib.import_module("packaging.requirements").Requirement
    except ImportError:
        return importlib.import_module("pip._vendor.packaging.requirements").Requirement


def _is_installed(line: str, extra: str, seen: set[tuple[str, str]]) -> bool:
    from importlib import metadata

    wanted = _requirement_class()(line)
    if (line, extra) in seen or (wanted.marker and not wanted.marker.evaluate({"extra": extra})):
        return True
    seen.add((line, extra))
    found = metadata.distribution(wanted.name)
    if wanted.url or not wanted.specifier.contains(found.version, prereleases=True):
        return False
    needs = found.requires or []
    return all(_is_installed(need, each, seen) for each in wanted.extras for need in needs)


def _are_satisfied(lines: list[str]) -> bool:
    try:
        return all(_is_installed(line, "", set()) for line in lines)
    except Exception:
        return False  # An option, a path or a missing package: all are for pip to judge.


def _describe(lines: list[str]) -> dict[str, object]:
    candidates = {*site.getsitepackages(), site.getusersitepackages()}
    sites = [folder for folder in sys.path if folder in candidates]
    return {
        "executable": sys.executable,
        "version": sys.version,
        "prefix": sys.prefix,
        "sites": sites,
        "installed": [sorted(n for n in os.listdir(at) if n.endswith("-info")) for at in sites],
        "scripts": sysconfig.get_path("scripts"),
        "has_pip": importlib.util.find_spec("pip") is not None,
        "has_ensurepip": importlib.util.find_spec("ensurepip") is not None,
        "satisfied": _are_satisfied(lines),
    }


if __name__ == "__main__":
    sys.path = [folder for folder in sys.path if folder]
    with open(sys.argv[1]) as question:
        description = _describe(json.load(question))
    with open(sys.argv[1], "w") as answer:
        json.dump(description, answer)
