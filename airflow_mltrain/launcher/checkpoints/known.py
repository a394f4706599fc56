"""Follows the checkpoints of known layouts from look to look, each by itself."""

from __future__ import annotations

from ..names import is_numbered, shape
from . import wholeness
from .layouts import Group, Layouts, without
from .look import Files, Look
from .quiet import PATIENCE, Stillness
from .single_files import SingleFiles, preference


class Known:
    def __init__(self, marker: str | None, quiet: float) -> None:
        self.whole: list[Group] = []
        """The one to resume from comes last."""
        self.unfinished: list[Group] = []
        self.under_way: list[Group] = []
        """Those of the unfinished that are newer than all the whole."""
        self.objection: str | None = None
        """What the latest save under way still lacks."""
        self._has_marker = marker is not None
        self._quiet = quiet
        self._layouts = Layouts(marker)
        self._single_files = SingleFiles()
        self._stillness = Stillness()
        self._last_whole: dict[str, Group] = {}
        self._last_of_shape: dict[str, Group] = {}

    @property
    def is_certain(self) -> bool:
        return self._is_all_of_a_save(self.whole[-1])

    def sort(self, files: Files, look: Look) -> Files:
        """Find the whole and the unfinished, and return the files that belong to neither."""
        groups = self._groups(files, look)
        last = {shape(group.path): group for group in groups}
        self.whole, self.unfinished, objections = [], [], {}
        for group in groups:
            if found := self._objection(group, look, last[shape(group.path)] is not group):
                objections[group.path] = _located(found, group)
                self.unfinished.append(group)
            else:
                self.whole.append(group)
                self._last_whole[group.path] = self._last_of_shape[shape(group.path)] = group
        newest = max((_saved_at(group, look) for group in self.whole), default=0.0)
        self.under_way = [at for at in self.unfinished if look.latest(at.files.values()) >= newest]
        self.objection = objections[self.under_way[-1].path] if self.under_way else None
        self.whole.sort(key=lambda group: preference(group.path, _saved_at(group, look)))
        self._forget_all_but({group.path for group in groups})
        return without(files, groups)

    def ever_seen(self) -> list[Group]:
        """Those of now, and folders as they were when whole."""
        folders = [*self._last_whole.values(), *self._last_of_shape.values()]
        return [*self.whole, *self.unfinished, *(group for group in folders if group.claims)]

    def being_replaced(self) -> list[Group]:
        """The checkpoints that were whole and are being written again, and not just deleted."""
        return [
            group
            for group in self.unfinished
            if (before := self._last_whole.get(group.path))
            and (group.has_marker or not group.files.items() <= before.files.items())
        ]

    def _groups(self, files: Files, look: Look) -> list[Group]:
        groups = self._layouts.groups(files, look)
        if not self._has_marker:
            rest = without(files, groups)
            singles = self._single_files.among(rest, look, may_guess=not groups)
            groups += [Group(name, {name: rest[name]}, []) for name in singles]
        # Saves within one tick of the clock go by their numbers.
        return sorted(groups, key=lambda at: (_saved_at(at, look), len(at.path), at.path))

    def _objection(self, group: Group, look: Look, is_superseded: bool) -> str | None:
        state = group.files, look.open & group.files.keys()
        still_for = self._stillness.of(group.path, state, look.now)
        if look.is_all("exited", "saved", "finished"):
            still_for = float("inf")
        evidence = wholeness.Evidence(
            before=self._last_whole.get(group.path),
            sibling=self._last_of_shape.get(shape(group.path)),
            is_superseded=is_superseded,
            is_settled=still_for >= self._quiet,
            is_long_still=still_for >= PATIENCE and look.is_all("running"),
        )
        if found := wholeness.objection(group, look, evidence):
            return found
        is_early = not evidence.is_settled and not evidence.before
        if is_early and not self._is_all_of_a_save(group):
            return f"more files may follow {group.path}"
        return None

    def _is_all_of_a_save(self, group: Group) -> bool:
        return bool(group.claims) or self._single_files.stands_alone(group.path)

    def _forget_all_but(self, paths: set[str]) -> None:
        """A name with no number comes back, and what it held then tells what it needs."""
        self._stillness.forget_all_but(paths)
        self._last_whole = {
            path: at
            for path, at in self._last_whole.items()
            if path in paths or not is_numbered(path)
        }


def _located(objection: str, group: Group) -> str:
    return objection if group.path in objection else f"in {group.path}, {objection}"


def _saved_at(group: Group, look: Look) -> float:
    markers = [look.files[claim.marker] for claim in group.claims if claim.marker]
    return look.latest(markers or group.files.values())
