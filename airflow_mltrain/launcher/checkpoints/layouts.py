"""The ways in which trainers lay out a checkpoint, and which files of a folder follow one."""

from __future__ import annotations

from collections import defaultdict
from fnmatch import fnmatchcase
from typing import Iterable, NamedTuple

from ..names import (
    ancestors,
    is_companion,
    is_numbered,
    join,
    names_a_part,
    names_a_step,
    parent,
    shape,
)
from ..protocol.selection import base_name
from .look import Files, Look
from .quiet import PATIENCE


class Layout(NamedTuple):
    """A checkpoint that is a folder. The patterns are globs for the names directly in it."""

    marker: str
    """The file that is written last."""
    signs: tuple[str, ...] = ()
    """Files that give the layout away before the marker is there."""
    hints: tuple[str, ...] = ()
    """Files that it begins with, but that other trainers write too."""
    foreign: tuple[str, ...] = ()
    """Files that show it to be another's, whatever the signs."""
    folder: str = "*"
    earlier: tuple[str, ...] = ()
    """Files that are written before the marker. If one is newer, the marker is an old one."""
    incomplete: str = ""
    """A file that lies there during a save."""
    per_rank: str = ""
    """The file of each process, for which the marker does not wait."""
    is_filled_once: bool = False
    """Whether each save of a start has a new folder."""
    is_named_by_marker: bool = False
    """Whether the marker lies beside the folder, and holds its name."""
    is_users: bool = False


_WEIGHTS_OF_TRAINER = ("model*.safetensors", "pytorch_model*.bin", "adapter_model.*")
LAYOUTS = {
    "Hugging Face": Layout(
        "trainer_state.json",
        signs=("training_args.bin", "rng_state*.pth"),
        hints=(*_WEIGHTS_OF_TRAINER, "*config.json"),
        foreign=("random_states_*.pkl",),  # Accelerate's, whose examples name their folders alike.
        folder="checkpoint-[0-9]*",
        earlier=(*_WEIGHTS_OF_TRAINER, "optimizer.pt", "scheduler.pt"),
        incomplete="checkpoint-is-incomplete.txt",
        per_rank="rng_state_*.pth",
        is_filled_once=True,
    ),
    "torch.distributed.checkpoint": Layout(".metadata", signs=("*.distcp",), earlier=("*.distcp",)),
    "DeepSpeed": Layout(
        "latest",
        signs=("*_model_states.pt", "*_optim_states.pt"),
        earlier=("*_model_states.pt",),
        is_named_by_marker=True,
    ),
    "Orbax": Layout("commit_success.txt"),
    "Orbax, renamed": Layout("_CHECKPOINT_METADATA"),
    "Keras BackupAndRestore": Layout(
        "training_metadata.json", hints=("latest.weights.h5",), earlier=("latest.weights.h5",)
    ),
}


class Claim(NamedTuple):
    """A folder of a known layout."""

    folder: str
    layout: Layout
    names: list[str]
    """Of the files directly in it."""
    marker: str | None
    """The whole name of its marker, if that is there."""

    def matching(self, *patterns: str) -> list[str]:
        return [join(self.folder, name) for name in self.names if _matches(name, patterns)]


class Group(NamedTuple):
    """The files of one save: a folder, or a single file, which has no claims."""

    path: str
    files: Files
    claims: list[Claim]

    @property
    def has_marker(self) -> bool:
        return any(claim.marker for claim in self.claims)

    @property
    def resume_from(self) -> str:
        if len(self.claims) != 1:
            return self.path
        claim = self.claims[0]
        return parent(claim.folder) if claim.layout.is_named_by_marker else claim.folder


class Layouts:
    """Finds the folders of known layouts. A user's `marker` takes the place of them all."""

    def __init__(self, marker: str | None) -> None:
        self._folders = parent(marker).split("/") if marker and "/" in marker else None
        self._layouts = list(LAYOUTS.values())
        if marker:
            self._layouts = [Layout(base_name(marker), earlier=("*",), is_users=True)]
        self._of_shape: dict[str, Layout] = {}
        """Once `step-1` has had a marker, `step-2` needs one too."""
        self._first_of_shape: dict[str, str] = {}
        self._unmarked_shapes: set[str] = set()

    def groups(self, files: Files, look: Look) -> list[Group]:
        names: dict[str, list[str]] = defaultdict(list)
        for name in files:
            names[parent(name)].append(base_name(name))
        folders = sorted({folder for each in list(names) for folder in ancestors(each)})
        for layout in self._layouts:
            for folder in folders:
                if self._marker(layout, folder, names[folder], files):
                    self._of_shape.setdefault(shape(folder), layout)
        layouts = {
            at: self._of_shape.get(shape(at)) or self._suspected(at, names[at], look)
            for at in folders
        }

        of_parts = {parent(folder) for folder in folders if is_companion(folder)}
        groups: dict[str, Group] = {}
        claimed: set[str] = set()
        for folder, known in layouts.items():
            if known and claimed.isdisjoint(ancestors(folder)):
                claimed.add(folder)
                marker = self._marker(known, folder, names[folder], files)
                path = folder if known.is_users else _whole_save(folder, of_parts)
                group = groups.setdefault(path, Group(path, {}, []))
                group.claims.append(Claim(folder, known, names[folder], marker))
        for folder in folders:
            if owner := next((groups[at] for at in ancestors(folder) if at in groups), None):
                inside = (join(folder, name) for name in names[folder])
                owner.files.update((name, files[name]) for name in inside)
        return list(groups.values())

    def _marker(self, layout: Layout, folder: str, names: list[str], files: Files) -> str | None:
        if not self._may_lie_in(layout, folder):
            return None
        own = (*layout.signs, *layout.hints)
        if own and not any(_matches(name, own) for name in names):
            return None
        if layout.is_named_by_marker:
            name = join(parent(folder), layout.marker)
            is_named = folder and name in files and files[name].pointer == base_name(folder)
            return name if is_named else None
        found = [join(folder, name) for name in names if fnmatchcase(name, layout.marker)]
        return max(found, key=lambda name: files[name].modified, default=None)

    def _may_lie_in(self, layout: Layout, folder: str) -> bool:
        if self._folders is None:
            return fnmatchcase(base_name(folder), layout.folder)
        parts = folder.split("/") if folder else []
        return len(parts) == len(self._folders) and all(map(fnmatchcase, parts, self._folders))

    def _suspected(self, folder: str, names: list[str], look: Look) -> Layout | None:
        """The layout of what looks like a first save, which has no marker yet."""
        if self._layouts[0].is_users:
            is_expected = self._folders is not None and not look.is_all("finished")
            layout = self._layouts[0]
            return layout if is_expected and self._may_lie_in(layout, folder) else None
        for layout in self._layouts:
            if self._may_lie_in(layout, folder) and _looks_like(layout, names):
                # A trainer that went on from a save without the marker never writes one.
                is_second = self._first_of_shape.setdefault(shape(folder), folder) != folder
                if is_second or _is_past_hope(layout, folder, names, look):
                    self._unmarked_shapes.add(shape(folder))
                return None if shape(folder) in self._unmarked_shapes else layout
        return None


def _looks_like(layout: Layout, names: list[str]) -> bool:
    is_foreign = any(_matches(name, layout.foreign) for name in names)
    return not is_foreign and any(_matches(name, (*layout.signs, *layout.hints)) for name in names)


def _is_past_hope(layout: Layout, folder: str, names: list[str], look: Look) -> bool:
    """Whether no marker will come. With mere hints, a long pause or a last save is enough."""
    if any(_matches(name, layout.signs) for name in names):
        return look.is_all("finished")
    paths = {join(folder, name) for name in names}
    is_long_still = look.now - look.latest(look.files[path] for path in paths) > PATIENCE
    return look.is_all("saved", "finished") or (is_long_still and look.open.isdisjoint(paths))


def without(files: Files, groups: Iterable[Group]) -> Files:
    taken = {name for group in groups for name in group.files}
    return {name: file for name, file in files.items() if name not in taken}


def _whole_save(folder: str, of_parts: set[str]) -> str:
    """`step-5/model` and `step-5/optimizer` are one save, if each has a marker of its own."""
    if is_numbered(folder) and not names_a_part(base_name(folder)):
        return folder
    beside = parent(folder) if parent(folder) in of_parts else folder
    return next((at for at in ancestors(folder)[::-1] if names_a_step(base_name(at))), beside)


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
