"""Brings the code onto the node."""

from __future__ import annotations

import os
import shutil
from typing import Callable

from ..protocol.plan import Location, Plan
from ..protocol.selection import Selection
from ..stores import StoreError
from ..stores.base import local_path


def fetch_code(location: Location, plan: Plan, folder: str, warn: Callable[[str], None]) -> None:
    os.makedirs(folder)
    if plan.code_is_bundle and location.kind == "path":
        _unpack(location.address, location, folder)
        return
    from .sources import open_source

    source = open_source("code", location, plan, Selection())
    source.look()
    if plan.code_is_bundle and source.file_name:
        source.download(f"{folder}-bundle", warn)
        _unpack(os.path.join(f"{folder}-bundle", source.file_name), location, folder)
        return
    source.download(folder, warn)
    if location.kind != "path":
        for name in source.files:
            _make_script_executable(os.path.join(folder, name))


def _unpack(path: str, location: Location, folder: str) -> None:
    import zipfile
    import zlib

    try:
        with zipfile.ZipFile(path) as bundle:
            for entry in bundle.infolist():
                target = local_path(folder, entry.filename)
                if not entry.is_dir():
                    with bundle.open(entry) as packed, open(target, "wb") as file:
                        shutil.copyfileobj(packed, file)
                    if entry.external_attr >> 16 & 0o100:
                        os.chmod(target, 0o755)
    except (OSError, zipfile.BadZipFile, zlib.error) as error:
        raise StoreError(f"Could not unpack the code in {location.uri}: {error}") from None


def _make_script_executable(path: str) -> None:
    """A bucket keeps no modes, and `./train.sh` should work all the same."""
    with open(path, "rb") as file:
        if file.read(2) == b"#!":
            os.chmod(path, 0o755)
