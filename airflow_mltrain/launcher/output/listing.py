"""The files that the ranks have in a folder, and how each rank sends its own to storage."""

from __future__ import annotations

import os
import stat
from dataclasses import asdict
from typing import Any, Callable, Mapping

from ..checkpoints.look import RESTORED, union
from ..files import is_within, show_names
from ..folder import WorkFolder
from ..node import Node
from ..protocol.plan import Location
from ..ranks.team import RankGone
from ..stores import open_store
from .selection import Found


class RankFiles:
    def __init__(
        self,
        node: Node,
        folders: Mapping[str, WorkFolder],
        was_restored: Callable[[os.stat_result], bool],
    ) -> None:
        self._node = node
        self._folders = folders
        self._was_restored = was_restored
        node.team.serve("list output", self._list)
        node.team.serve("send output", self._send)

    def gather(self, folder: str, needs_all: bool = True) -> dict[str, Found]:
        by_rank: dict[int, dict[str, Found]] = {}
        broken: set[str] = set()
        for rank in range(self._node.plan.nodes):
            try:
                found, links = self._node.team.ask("list output", {rank: [folder]})[rank]
            except RankGone:
                if needs_all:
                    raise
                continue
            by_rank[rank] = {name: Found(*fields) for name, fields in found.items()}
            broken.update(links)
        files, log = union(by_rank), self._node.log
        if broken:
            log.warn(f"These links lead nowhere, and are left out: {show_names(broken, 100)}.")
        losers = {
            name
            for rank, found in by_rank.items()
            for name, file in found.items()
            if file.rank == rank != files[name].rank
        }
        if losers:
            log.say(f"Several ranks wrote {show_names(losers)}. The lowest rank's is stored.")
        return files

    def send(self, files: Mapping[str, Found], destination: Location) -> None:
        """The name that a file gets must be the end of its path."""
        shares: dict[int, dict[str, list[str]]] = {}
        for name, file in files.items():
            share = shares.setdefault(max(file.rank, 0), {})
            share.setdefault(file.path[: -len(name) - 1], []).append(name)
        orders = {rank: [share, asdict(destination)] for rank, share in shares.items()}
        self._node.team.ask("send output", orders)

    def _list(self, which: str) -> tuple[dict[str, Found], list[str]]:
        folder, found, broken = self._folders[which], {}, []
        is_linked: dict[str, bool] = {}
        for name, status in folder.files(lambda link: not os.path.exists(link)).items():
            path = os.path.join(folder.path, name)
            if stat.S_ISLNK(status.st_mode):
                broken.append(f"{name} -> {os.readlink(path)}")
                continue
            if (parent := os.path.dirname(path)) not in is_linked:
                is_linked[parent] = os.path.realpath(parent) != parent
            rank = RESTORED if self._was_restored(status) else self._node.team.rank
            found[name] = Found(path, status.st_mtime_ns, rank, is_linked[parent])
        return found, broken

    def _send(self, share: Mapping[str, list[str]], destination: Mapping[str, Any]) -> None:
        store = open_store(Location(**destination), self._node.plan.rclone)
        for folder, names in share.items():
            is_ours = is_within(folder, self._node.scratch.path)
            (store.move if is_ours else store.upload)(folder, names)
