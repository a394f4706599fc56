"""Which snapshots of a series are kept while it is being written."""

from __future__ import annotations

from ..names import is_log
from .snapshots import Snapshot

_COPIES = 3
_MOST_RECENT = 16
_OLD = 600.0


def kept(snapshots: list[Snapshot]) -> list[Snapshot]:
    """Both are newest first.

    The recent ones go by their bytes and not their number: one slow save that quiet time takes for
    many makes snapshots that share their files, and must not push out the last good one.
    """
    sizes = [
        {name: size for name, size in each.contents.items() if not is_log(name)}
        for each in snapshots
    ]
    room = _COPIES * max(sum(each.values()) for each in sizes)
    chosen: list[Snapshot] = []
    used: dict[str, int] = {}
    for snapshot, contents in zip(snapshots[:_MOST_RECENT], sizes):
        used.update(contents)
        if len(chosen) >= _COPIES and (sum(used.values()) > room or chosen[0].is_certain):
            break
        chosen.append(snapshot)
    young = [each for each in snapshots if snapshots[0].time - each.time < _OLD]
    old = [each for each in snapshots if snapshots[0].time - each.time >= _OLD]
    # The oldest of the young is the next to be old.
    chosen += [*young[-1:], *old[:1], *[each for each in snapshots if each.is_certain][:1]]
    names = {each.name for each in chosen}
    return [each for each in snapshots if each.name in names]
