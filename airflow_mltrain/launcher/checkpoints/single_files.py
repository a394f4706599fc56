"""Tells files that are each a checkpoint from files that make one together."""

from __future__ import annotations

import re

from ..names import (
    is_companion,
    is_log,
    is_note,
    is_numbered,
    names_a_part,
    names_a_step,
    shape,
)
from ..protocol.selection import base_name
from .formats import CUT, LIGHTNING, UNTOLD, WHOLE
from .look import RESTORED, Files, Look

_SELF_CONTAINED = re.compile(r"(?i)\.(ckpt|keras)$|(^|/)(last|latest|checkpoint|ckpt)[._-]?\d*\.")
_ROLE = re.compile(r"(?i)best|last|latest|final|^checkpoint\.|^ckpt\.")
_FOR_KEEPING = re.compile(r"(?i)best|(?<![a-z])(ema|swa)(?![a-z])")
_FOR_RESUMING = re.compile(r"(?i)last|latest|checkpoint|ckpt|\d")
_ONE_SAVE = 60.0
# What two saves of one file may differ in: `epoch=3-val_loss=0.1`, or Lightning's `last-v1`.
_VARYING = re.compile(r"[-_.]*(\w+=-?)?#|-v#")


class SingleFiles:
    def __init__(self) -> None:
        self._first_save: float | None = None
        self._whole_saves = 0
        self._seen: Files = {}
        self._are_pieces = False

    def among(self, files: Files, look: Look, may_guess: bool) -> list[str]:
        """Lightning's files say what they are. For others it takes all the folder to tell."""
        if lightning := [name for name, file in files.items() if file.condition == LIGHTNING]:
            endings = tuple({name.rpartition(".")[2] for name in lightning})
            cut = [name for name, file in files.items() if file.condition == CUT]
            return lightning + [name for name in cut if name.endswith(endings)]
        if not may_guess or self._are_pieces:
            return []
        saves = _saves(files)
        self._watch({name: file for name, file in saves.items() if name not in look.open})
        if self._are_pieces or not alternatives(saves):
            return []
        if self._first_save is None:
            self._first_save = min(map(look.time, saves.values()))
        # A note that is written at each save, such as one with the step, belongs to it.
        notes = [file for name, file in files.items() if is_note(name)]
        return list(saves) if look.latest(notes) <= self._first_save else []

    def stands_alone(self, name: str) -> bool:
        """Whether it is sure that no other file follows this one. A second save shows that."""
        return bool(_SELF_CONTAINED.search(name)) or self._whole_saves > 1

    def _watch(self, closed: Files) -> None:
        new = {name for name, file in closed.items() if self._seen.get(name) != file}
        self._whole_saves += sum(closed[name].condition == WHOLE for name in new)
        # Numbered files that are written again, as `w0.pt` and `w1.pt`, count no saves.
        numbered = {name for name in closed if is_numbered(name) and not names_a_step(name)}
        is_rewritten = any(
            self._seen[name].condition == WHOLE for name in new & numbered & self._seen.keys()
        )
        if len(closed) > 1 and (is_rewritten or not alternatives(closed)):
            self._are_pieces = True
        self._seen = closed


def alternatives(files: Files) -> list[str]:
    """All files but notes and links, if they are saves of one file that can tell if it is cut."""
    saves = _saves(files)
    families: dict[str, set[str]] = {}
    for name, file in saves.items():
        is_piece = names_a_part(base_name(name)) or is_companion(name)
        if is_piece or file.condition == UNTOLD or file.rank not in (0, RESTORED):
            return []
        role = "".join(role for part in name.split("/") for role in _ROLE.findall(part)).lower()
        families.setdefault(role, set()).add(_VARYING.sub("", shape(name)))
    is_one_kind = len({name.endswith(".json") for name in saves}) == 1
    return list(saves) if is_one_kind and all(len(at) == 1 for at in families.values()) else []


def to_resume_from(files: Files) -> list[str]:
    """The files that are each a checkpoint, among files that only quiet time vouches for."""
    saves = _saves(files)
    if any(map(is_companion, saves)):
        return []
    named = [n for n, at in saves.items() if at.condition == WHOLE and _SELF_CONTAINED.search(n)]
    return alternatives(saves) or named


def preference(path: str, saved_at: float) -> tuple[bool, float, int, str]:
    """Training goes on from the greatest: not from a best model, nor from weights saved along."""
    lead = _ONE_SAVE if _FOR_RESUMING.search(base_name(path)) else 0.0
    return not _FOR_KEEPING.search(path), saved_at + lead, len(path), path


def _saves(files: Files) -> Files:
    return {
        name: file
        for name, file in files.items()
        if file.link is None and not is_note(name) and not is_log(name)
    }
