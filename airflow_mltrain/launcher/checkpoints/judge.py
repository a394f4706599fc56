"""Decides, from one look after another, what the next snapshot holds. It touches no file."""

from __future__ import annotations

from typing import NamedTuple

from ..files import is_within
from ..names import evidence, is_draft, is_log, is_note, is_plain_log
from .formats import CUT, UNTOLD
from .known import Known
from .layouts import without
from .look import Files, Look
from .quiet import QuietTime
from .single_files import preference, to_resume_from


class Decision(NamedTuple):
    exact: Files
    """They must go into the snapshot as they were seen, or it is not made."""
    extra: Files
    """Logs and other files that go along if they can."""
    carried: set[str]
    """Files that are being written again, and stay as the last snapshot has them."""
    replaced: set[str]
    """Those of the carried that a save under way replaces. No snapshot is made without them."""
    resume_from: str | None
    is_certain: bool
    """Whether more than quiet time vouches for it."""


class Judge:
    def __init__(self, marker: str | None, quiet: float) -> None:
        self.known = Known(marker, quiet)
        self.objection: str | None = None
        """Why what is new in the folder is not to be stored."""
        self._marker = marker
        self._quiet_time = QuietTime(quiet)
        self._stored: Files = {}
        self.resume_from: str | None = None

    def begin(self, restored: Look) -> str | None:
        """Take note of what the folder holds at the start. Return the path to resume from."""
        files = self._evidence(restored.files)
        rest = self.known.sort(files, restored._replace(phases={0: "finished"}))
        self.note_stored(restored.files, self._resume_point(rest, restored))
        return self.resume_from

    def note_stored(self, files: Files, resume_from: str | None) -> None:
        self._stored, self.resume_from = files, resume_from

    def decide(self, look: Look) -> Decision | None:
        """Return None while there is nothing new that can be trusted."""
        known, files = self.known, self._evidence(look.files)
        logs = {n: at for n, at in look.files.items() if n not in files and not is_draft(n)}
        rest = known.sort(files, look)
        stored_rest = without(self._evidence(self._stored), known.ever_seen())
        rest_objection = self._quiet_time.objection(rest, stored_rest, look)
        is_rest_new = bool(rest) and rest != stored_rest
        self.objection = known.objection

        if look.is_all("finished") and (is_rest_new or (files and self._is_new(logs))):
            return self._decision(look, rest, logs, set(), is_certain=True)
        if any(self._is_new(group.files) for group in known.whole):
            along = self._along_with_the_whole(rest, look)
            held = rest.keys() - along.keys()
            return self._decision(look, {}, {**along, **logs}, held, known.is_certain)
        if not is_rest_new or known.under_way:
            return None
        if self._marker and not known.whole:
            self.objection = f"no file matches checkpoint_marker={self._marker!r}"
            return None
        self.objection = rest_objection
        return None if rest_objection else self._decision(look, rest, logs, set(), is_certain=False)

    def unsure(self, look: Look) -> set[str]:
        """The files that no snapshot holds, and that are not known to be torn."""
        known, files = self.known, self._evidence(look.files)
        # With no whole one beside it, a folder may only look like a layout.
        torn = {name for at in known.unfinished if at.claims and known.whole for name in at.files}
        untold = [name for name, file in files.items() if file.condition == UNTOLD]
        if look.is_disk_full and untold:
            torn.add(max(untold, key=lambda name: look.time(files[name])))
        return {
            name
            for name, file in files.items()
            if self._stored.get(name) != file
            and not (name in torn or file.condition == CUT or is_plain_log(name))
        }

    def _is_new(self, files: Files) -> bool:
        return any(self._stored.get(name) != file for name, file in files.items())

    def _along_with_the_whole(self, rest: Files, look: Look) -> Files:
        """The other files, less those that may belong to a save that is still under way."""
        begun = [
            look.time(file)
            for group in self.known.under_way
            for name, file in group.files.items()
            if self._stored.get(name) != file
        ]
        horizon = min(begun, default=float("inf"))
        return {
            name: file
            for name, file in rest.items()
            if name not in look.open and file.condition != CUT and look.time(file) < horizon
        }

    def _decision(
        self, look: Look, rest: Files, extra: Files, held: set[str], is_certain: bool
    ) -> Decision | None:
        resume_from = self._resume_point(rest, look)
        if resume_from is None and self.resume_from is not None:
            return None  # The trainer has removed one checkpoint, and not yet written the next.
        exact = dict(rest)
        for group in self.known.whole:
            exact.update(group.files)
            exact.update((at.marker, look.files[at.marker]) for at in group.claims if at.marker)
        replaced: set[str] = set()
        for group in self.known.being_replaced():
            stored = {name for name in self._stored if is_within(name, group.path)} - exact.keys()
            held = held | stored
            if group in self.known.under_way or not look.open.isdisjoint(group.files):
                replaced |= stored
        extra = {name: file for name, file in extra.items() if name not in exact}
        return Decision(exact, extra, held - exact.keys(), replaced, resume_from, is_certain)

    def _resume_point(self, rest: Files, look: Look) -> str | None:
        if self.known.whole:
            return self.known.whole[-1].resume_from
        if saves := [] if self._marker else to_resume_from(rest):
            return max(saves, key=lambda name: preference(name, look.time(rest[name])))
        return "" if any(not is_note(name) and not is_log(name) for name in rest) else None

    def _evidence(self, files: Files) -> Files:
        told = evidence(files, self._marker)
        return {name: file for name, file in files.items() if name in told}
