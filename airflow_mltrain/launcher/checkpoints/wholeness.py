"""Whether one checkpoint of a known layout is whole."""

from __future__ import annotations

from collections import Counter
from typing import Callable, NamedTuple

from ..names import is_numbered, is_random, is_weights, shape
from .formats import CUT, UNTOLD, WHOLE
from .layouts import Claim, Group
from .look import RESTORED, File, Look


class Evidence(NamedTuple):
    """What is known of a checkpoint beside its files."""

    before: Group | None
    """Itself, when it was last whole."""
    sibling: Group | None
    """The latest whole one of the same shape."""
    is_superseded: bool
    """Whether the trainer has begun a later one."""
    is_settled: bool
    """Whether it has been still for the quiet time, or the command ended itself."""
    is_long_still: bool
    """Whether the trainer has gone on for so long that nothing more is to be expected."""


def objection(group: Group, look: Look, evidence: Evidence) -> str | None:
    """Why the checkpoint is not whole, if it is not."""
    if being_written := look.open & group.files.keys():
        return f"{min(being_written)} is open for writing"
    if evidence.before and evidence.before.files == group.files:
        return None
    for name, file in group.files.items():
        if file.condition == CUT and not _may_be_empty(name, file, group):
            return f"{name} is cut short"
        may_be_cut = file.condition == UNTOLD and file.rank != RESTORED
        if look.is_disk_full and may_be_cut and not evidence.is_superseded:
            return f"the disk is full, so {name} may be cut short"
    for claim in group.claims:
        if found := _objection_of_layout(claim, group, look, evidence):
            return found
    if not group.claims:
        return None
    return _stale_part(group, evidence) or _missing_part(group, look, evidence)


def _may_be_empty(name: str, file: File, group: Group) -> bool:
    is_read = any(name == claim.marker and not claim.layout.is_users for claim in group.claims)
    return file.size == 0 and name.endswith(".json") and bool(group.claims) and not is_read


def _objection_of_layout(claim: Claim, group: Group, look: Look, evidence: Evidence) -> str | None:
    layout = claim.layout
    if not claim.marker:
        # Such a marker names only the latest, so of the others it is enough that they were stored.
        was_stored = all(file.rank == RESTORED for file in group.files.values())
        if layout.is_named_by_marker and evidence.is_superseded and was_stored:
            return None
        return f"{layout.marker} is not there" + " to name it" * layout.is_named_by_marker
    if claim.marker in look.open:
        return f"{claim.marker} is open for writing"
    if marks := claim.matching(layout.incomplete):
        return f"{marks[0]} is there"
    if 0 < len(claim.matching(layout.per_rank)) < max(2, len(look.phases)):
        return f"not every rank has written its {layout.per_rank}"
    if (evidence.is_superseded and not evidence.before) or look.is_all("finished"):
        return None
    marker, before = look.files[claim.marker], evidence.before.files if evidence.before else {}
    for name in group.files if layout.is_users else claim.matching(*layout.earlier):
        file = group.files[name]
        is_rewritten = before.get(name, file) != file
        is_newer = file.rank != RESTORED and look.time(file) > look.time(marker)
        if is_newer or (is_rewritten and before.get(claim.marker) == marker):
            # Where a folder is filled once, this is from a callback, or from a slower rank.
            is_late_rank = layout.is_users and is_numbered(claim.folder) and not is_rewritten
            is_addition = is_late_rank or (layout.is_filled_once and marker.rank != RESTORED)
            was_closed = file.condition == WHOLE or look.is_all("running", "saved", "finished")
            if not (is_addition and was_closed):
                return f"{name} is newer than {claim.marker}"
    return None


def _stale_part(group: Group, evidence: Evidence) -> str | None:
    """Parts that each have a marker, as `model/` and `optim/`, are written again one by one."""
    if not evidence.before or evidence.is_long_still:
        return None
    before = evidence.before.files
    markers = [at.marker for at in group.claims if at.marker in before and at.marker in group.files]
    stale = [name for name in markers if name and before[name] == group.files[name]]
    return f"{stale[0]} is of the save before" if 0 < len(stale) < len(markers) else None


def _missing_part(group: Group, look: Look, evidence: Evidence) -> str | None:
    """A marker waits neither for the other ranks, nor for a deletion that is under way."""
    if evidence.before:
        gone = evidence.before.files.keys() - group.files.keys()
        return f"{min(gone)} is gone" if gone and not evidence.is_settled else None
    is_composite = any(claim.folder != group.path for claim in group.claims)
    if not evidence.sibling:
        has_ranks = any(
            claim.matching(claim.layout.per_rank)
            or (claim.layout.is_users and len(look.phases) > 1)
            for claim in group.claims
        )
        may_grow = (is_composite or has_ranks) and not evidence.is_superseded
        return "more of its files may come" if may_grow and not evidence.is_settled else None
    is_over = evidence.is_settled and (evidence.is_superseded or look.is_all("finished"))
    if is_over or evidence.is_long_still:
        return None
    # One that nobody saw whole, and that is already old, may be half deleted.
    wants_all = is_composite or evidence.is_superseded

    def is_expected(name: str, file: File) -> bool:
        is_of_a_rank = file.rank > 0 or (is_numbered(name) and not name.endswith(".json"))
        return wants_all or is_of_a_rank or (is_weights(name) and not look.is_all("saved"))

    if lacking := _parts(evidence.sibling, is_expected) - _parts(group, lambda name, file: True):
        return f"it lacks a file like {min(lacking)}, which {evidence.sibling.path} has"
    return None


def _parts(group: Group, counts: Callable[[str, File], bool]) -> Counter[str]:
    """Count the kinds of its files. Those with random names differ in number from save to save."""
    inside = {name[len(group.path) :].lstrip("/"): file for name, file in group.files.items()}
    return Counter(
        shape(name) for name, file in inside.items() if counts(name, file) and not is_random(name)
    )
