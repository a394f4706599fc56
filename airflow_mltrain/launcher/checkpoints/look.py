"""The checkpoint folders of all ranks at one moment, as if they were one."""

from __future__ import annotations

from typing import Dict, Iterable, Literal, Mapping, NamedTuple, Protocol, TypeVar

from .formats import UNTOLD

RESTORED = -1
"""Stands for the rank of a file that has not changed since it was restored."""

Phase = Literal["running", "killed", "exited", "saved", "finished"]
"""How far a rank's command is.

`killed` also covers one that is still being stopped. `exited` ended itself, perhaps in the middle
of a save. `saved` did so after a last save. `finished` exited with 0, and was never told to.
"""


class _OfRank(Protocol):
    @property
    def rank(self) -> int: ...


R = TypeVar("R", bound=_OfRank)


class File(NamedTuple):
    size: int
    modified: int
    """In nanoseconds, by the clock of its rank."""
    inode: int = 0
    rank: int = 0
    condition: str = UNTOLD
    link: str | None = None
    """Where it leads, if it is a link."""
    pointer: str = ""


Files = Dict[str, File]


class Part(NamedTuple):
    """What one rank sees."""

    files: Files
    open: list[str]
    """Those that are open for writing."""
    phase: Phase
    is_disk_full: bool


class Look(NamedTuple):
    files: Files
    open: frozenset[str] = frozenset()
    phases: Mapping[int, Phase] = {0: "running"}
    is_disk_full: bool = False
    now: float = 0.0
    """The Unix time on rank 0."""
    skews: Mapping[int, float] = {}
    """By rank, the seconds to add to its clock for that of rank 0."""

    def time(self, file: File) -> float:
        return file.modified / 1e9 + self.skews.get(file.rank, 0.0)

    def latest(self, files: Iterable[File]) -> float:
        return max(map(self.time, files), default=0.0)

    def is_all(self, *phases: Phase) -> bool:
        return all(phase in phases for phase in self.phases.values())


def union(by_rank: Mapping[int, dict[str, R]]) -> dict[str, R]:
    """The lowest rank wins a name that several wrote. Any rank may delete what was restored."""
    if len(by_rank) == 1:
        return by_rank[0]
    files = {
        name: file
        for name, file in by_rank[0].items()
        if all(name in others for others in by_rank.values())
    }
    for rank in sorted(by_rank, reverse=True):
        files.update((name, file) for name, file in by_rank[rank].items() if file.rank == rank)
    return files


def merge(parts: Mapping[int, Part], now: float, skews: Mapping[int, float]) -> Look:
    return Look(
        union({rank: part.files for rank, part in parts.items()}),
        frozenset(name for part in parts.values() for name in part.open),
        {rank: part.phase for rank, part in parts.items()},
        any(part.is_disk_full for part in parts.values()),
        now,
        skews,
    )
