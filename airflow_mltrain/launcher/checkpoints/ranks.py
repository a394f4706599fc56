"""Gathers on rank 0 what each rank sees in its checkpoint folder."""

from __future__ import annotations

import time
from collections import defaultdict, deque
from typing import Any, Mapping

from ..ranks.team import RankGone, Team
from .folder import CheckpointFolder
from .look import RESTORED, File, Files, Look, Part, merge

_PATIENCE = 30.0
_CLOCK_TICK = 0.02
"""Files get their times from a coarse clock, which ticks at other moments on another node."""


def files_from_json(files: Mapping[str, Any]) -> Files:
    return {name: File(*fields) for name, fields in files.items()}


class Looks:
    def __init__(self, team: Team, nodes: int, folder: CheckpointFolder) -> None:
        self._team = team
        self._folder = folder
        self._followers = range(1, nodes)
        self._parts: dict[int, Part] = {}
        self._skews: dict[int, float] = {}
        self._measured: dict[int, deque[float]] = defaultdict(lambda: deque(maxlen=200))
        self._only_rank_0_saves: bool | None = None
        self._told: Files | None = None
        team.serve("look", self._answer)

    def of_restored(self) -> Look:
        files, now = self._folder.look().files, time.time()
        # The last node's clock may have been ahead, and new files must still come after its own.
        newest = max((file.modified / 1e9 for file in files.values()), default=now)
        self._skews[RESTORED] = min(0.0, now - 1 - newest)
        return Look(files, now=now, skews=self._skews)

    def take(self) -> Look:
        # Rank 0 comes first: it writes the marker, so what the others wrote before is then there.
        own = self._parts[0] = self._folder.look()
        try:
            self._ask_followers()
        except RankGone:
            if not self._only_rank_0_saves:
                raise
            self._parts = {0: own}
        return merge(self._parts, time.time(), self._skews)

    def note_save(self, files: Files) -> None:
        """Where the others have never had a share, rank 0 can do without them."""
        is_alone = all(file.rank in (0, RESTORED) for file in files.values())
        self._only_rank_0_saves = is_alone and self._only_rank_0_saves is not False

    def _ask_followers(self) -> None:
        asked = time.time()
        wishes = {rank: [rank not in self._parts] for rank in self._followers}
        try:
            answers = self._team.ask("look", wishes, _PATIENCE)
        except Exception:
            self._parts = {0: self._parts[0]}  # An answer that is lost may have had news.
            raise
        for rank, (clock, files, *rest) in answers.items():
            seen = self._parts[rank].files if files is None else files_from_json(files)
            self._parts[rank] = Part(seen, *rest)
            # Each measure is too low by the time that the question took.
            self._measured[rank].append(asked - clock)
            self._skews[rank] = max(self._measured[rank]) - _CLOCK_TICK

    def _answer(self, wants_all: bool) -> list[object]:
        clock, part = time.time(), self._folder.look()
        is_old_news, self._told = part.files == self._told and not wants_all, part.files
        return [clock, None if is_old_news else part.files, *part[1:]]
