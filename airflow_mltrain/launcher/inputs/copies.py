"""Copies of inputs on the node's disk. Where a node runs many jobs, each is fetched once."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from typing import Sequence

from ..environment.cache import Cache
from ..failure import Failure
from ..files import free_bytes, show_size, walk
from ..node import Node
from ..protocol.staging import fingerprint
from ..stores.base import local_path
from .sources import Source

_CONTENT = "data"
_SEAL = "seal"


class Copies:
    def __init__(self, node: Node) -> None:
        self._node, shared = node, node.plan.shared_dir
        self._cache = Cache(os.path.join(shared, "inputs")) if shared else None

    def require_room(self, sources: Sequence[Source]) -> None:
        """Before any of them is fetched."""
        cache = self._cache
        wanted = [each for each in sources if not (cache and cache.keep(_key(each)))]
        size = sum(each.size for each in wanted)
        disk = cache.root if cache else self._node.scratch.path
        if cache:
            cache.evict_until(lambda: free_bytes(disk) >= size)
        if (free := free_bytes(disk)) < size:
            raise Failure(
                "storage",
                f"Copying {' and '.join(each.argument for each in wanted)} takes {show_size(size)}"
                f", and the node has {show_size(free)} free. Ask for a larger disk, or put the "
                "data on a mount.",
                retryable=False,
                advice="If the script can stream its data, write Input(URL, copy=False).",
            )

    def make(self, source: Source, place: str) -> str:
        """Give the command's path, below `place`. It stays the same when the data changes."""
        if self._cache:
            os.makedirs(os.path.dirname(place), exist_ok=True)
            os.symlink(self._own_links(source, self._cache), place)
        else:
            self._download(source, place)
        return os.path.join(place, _CONTENT, source.file_name or "").rstrip("/")

    def _own_links(self, source: Source, cache: Cache) -> str:
        """A command that replaces, adds or removes a file then does so for itself alone."""
        key, content = _key(source), f"{_CONTENT}/"

        def build(folder: str) -> None:
            self._download(source, folder)
            for name in walk(folder):
                os.chmod(os.path.join(folder, name), 0o444)
            with open(os.path.join(folder, _SEAL), "w") as seal:
                seal.write(_seal(folder) if _key(source) == key else "It changed on its way.")

        shared, own = cache.get(key, build, _is_sealed), cache.private()
        for name in walk(os.path.join(shared, _CONTENT)):
            file, link = os.path.join(shared, content + name), local_path(own, content + name)
            try:
                os.link(file, link)
            except OSError:
                shutil.copy(file, link)
        return own

    def _download(self, source: Source, folder: str) -> None:
        log, count = self._node.log, len(source.files)
        log.say(f"Copying {source.location.uri} ({count} file(s), {show_size(source.size)}).")
        source.download(os.path.join(folder, _CONTENT), log.warn)


def _key(source: Source) -> object:
    return [_SEAL, source.location.uri, source.location.address, sorted(source.files.items())]


def _seal(folder: str) -> str:
    files = walk(os.path.join(folder, _CONTENT))
    return fingerprint((name, at.st_size, str(at.st_mtime_ns)) for name, at in files.items())


def _is_sealed(folder: str) -> bool:
    """Root can write through a link into the shared copy."""
    with suppress(OSError), open(os.path.join(folder, _SEAL)) as seal:
        return seal.read() == _seal(folder)
    return False
