"""The last resort: judges files of no known layout by how they change."""

from __future__ import annotations

from typing import Hashable

from ..names import is_draft, names_a_part, parent, shape
from ..protocol.selection import base_name
from .formats import CUT, WHOLE
from .look import Files, Look

PATIENCE = 60.0
"""Seconds after which a file that is open, or seems cut, is taken to stay that way for good."""
_SAVES_OF_A_RHYTHM = 3


class Stillness:
    """For how long each of several things has looked the same."""

    def __init__(self) -> None:
        self._since: dict[Hashable, tuple[object, float]] = {}

    def of(self, key: Hashable, state: object, now: float) -> float:
        if key not in self._since or self._since[key][0] != state:
            self._since[key] = state, now
        return now - self._since[key][1]

    def forget_all_but(self, keys: set[str]) -> None:
        self._since = {key: each for key, each in self._since.items() if key in keys}


class QuietTime:
    def __init__(self, quiet: float) -> None:
        self._quiet = quiet
        self._longest_beat = 2 * quiet
        """From one quick save to the next: the pause, and the save itself."""
        self._stillness = Stillness()
        self._closed: Files = {}
        self._streaks: dict[str, tuple[int, float]] = {}
        """By role, how many quick saves came in a row, and when the last did."""
        self._accepted: Files | None = None
        self._accepted_at = 0.0

    def objection(self, files: Files, stored: Files, look: Look) -> str | None:
        """Why `files` may be half a save, if they may. Call it at every look."""
        drafts = {name: file for name, file in look.files.items() if is_draft(name)}
        being_written = look.open & (files.keys() | drafts.keys())
        still_for = self._stillness.of(None, (files, drafts, being_written), look.now)
        self._count_saves(files, look)
        if files == self._accepted or look.is_all("finished"):
            return None
        recent = look.latest(files.values()) - PATIENCE
        for name, file in files.items():
            if file.condition == CUT and file != stored.get(name) and look.time(file) > recent:
                return f"{name} is cut short"
        if look.is_disk_full and any(
            file.condition != WHOLE and file != stored.get(name) for name, file in files.items()
        ):
            return "the disk is full"
        if not look.is_all("running"):
            is_safe = _ended_between_saves(files, stored, look)
            return None if is_safe else "it changed just before the command ended"
        if being_written and still_for < self._quiet + PATIENCE:
            return f"{min(being_written)} is open for writing"
        is_quick = self._is_between_quick_saves(files, drafts, look)
        if still_for < self._quiet and not (is_quick and _size(files) >= 0.9 * _size(stored)):
            return f"it is never still for {self._quiet:g} s"
        self._accepted, self._accepted_at = files, look.now
        return None

    def _count_saves(self, files: Files, look: Look) -> None:
        closed = {name: file for name, file in files.items() if name not in look.open}
        changed = [name for name, file in closed.items() if self._closed.get(name) != file]
        self._streaks = {
            role: at for role, at in self._streaks.items() if look.now - at[1] < self._longest_beat
        }
        for role in {_role(name, name not in self._closed) for name in changed}:
            self._streaks[role] = self._streaks.get(role, (0, 0.0))[0] + 1, look.now
        self._closed = {**{n: at for n, at in self._closed.items() if n in files}, **closed}

    def _is_between_quick_saves(self, files: Files, drafts: Files, look: Look) -> bool:
        """For a trainer that saves more often than the quiet time, trust its longest pause."""
        repeated = {role for role, at in self._streaks.items() if at[0] >= _SAVES_OF_A_RHYTHM}
        # A file that is not part of the rhythm gets its whole quiet time.
        is_unsettled = any(
            role not in repeated and look.now - at[1] < self._quiet
            for role, at in self._streaks.items()
        )
        if not repeated or is_unsettled or look.now - self._accepted_at < self._quiet:
            return False
        present = {_role(name, is_new) for name in files for is_new in (False, True)}
        if not repeated <= present or (drafts and len(repeated) > 1):
            return False
        since = look.now - self._longest_beat
        times = sorted(at for at in map(look.time, files.values()) if at > since)
        longest = max((later - at for at, later in zip(times, times[1:])), default=0.0)
        return look.now - look.latest(files.values()) >= longest * 2 / 3


def _role(name: str, is_new: bool) -> str:
    """The same for the files that play one part in successive saves."""
    base = base_name(name)
    is_a_further_save = is_new and not names_a_part(base)
    return f"{shape(parent(name))}/{shape(base) if is_a_further_save else base}"


def _ended_between_saves(files: Files, stored: Files, look: Look) -> bool:
    writers = {max(file.rank, 0) for file in files.values()}
    phases = {look.phases.get(rank) for rank in writers}
    if phases <= {"saved", "finished"}:
        return True
    # An error may have come between two files. A checkpoint that shrank was probably cut off.
    is_one_file = len(files) == 1 and len(stored) <= 1
    return phases == {"exited"} and is_one_file and _size(files) >= _size(stored)


def _size(files: Files) -> int:
    return sum(file.size for file in files.values())
