"""Which files are the output, where checkpoints lie among them or must stand in for it."""

from __future__ import annotations

import re
from typing import Collection, Mapping, NamedTuple, Sequence

from .. import names
from ..files import is_within
from ..names import numbered_checkpoints
from ..protocol.selection import base_name

_ANY_OBJECT = (".pkl", ".pickle", ".joblib", ".npz")
"""Beside a neural network, these are as likely to hold an encoder of labels."""
_OF_A_START = re.compile(r"version_\d+/")


class Found(NamedTuple):
    path: str
    """On the node of its rank."""
    modified: int = 0
    rank: int = 0
    is_through_link: bool = False
    """Whether a link to a folder, such as `latest`, lies on the way to it."""


class Selection(NamedTuple):
    files: dict[str, Found]
    """By their names in the output."""
    left_out: list[str]
    """Numbered checkpoints, and files whose names the checkpoint that stands in needs."""
    stand_in: str | None
    """The checkpoint that is the output, for want of a model."""


def select(files: Mapping[str, Found], within: str, known: Sequence[str]) -> Selection:
    """`within` is the checkpoint folder's name here. `known` ends with the newest whole one."""
    numbered = numbered_checkpoints(files, within, known)
    inside = {name for each in numbered.values() for name in each}
    outside = {name: file for name, file in files.items() if name not in inside}
    order = {path: index for index, path in enumerate(known)}

    def recency(path: str) -> tuple[int, int, int, str]:
        modified = max(files[name].modified for name in numbered[path])
        return order.get(path, -1), modified, len(path), path

    by_series = {_series(path): path for path in sorted(numbered, key=recency)}
    newest = sorted(by_series.values(), key=recency)
    top = _common_top(newest, files)
    chosen = {name[len(top) :].lstrip("/"): files[name] for at in newest for name in numbered[at]}
    scored = [name for name in outside if names.is_weights(name) and _is_of_a_step(name, within)]
    others = {name: file for name, file in outside.items() if name not in scored}
    weights = [name for name in chosen if names.is_weights(name)]
    models = (_is_model(name, file, chosen, weights) for name, file in others.items())
    if not (numbered or scored) or any(models):
        return Selection(outside, sorted(numbered), None)
    left_out = sorted(numbered.keys() - newest | chosen.keys() & outside.keys())
    stand_in = newest[-1] if newest else max(scored, key=lambda name: files[name].modified)
    return Selection({**outside, **chosen}, left_out, stand_in)


def _series(path: str) -> str:
    folder, name = names.parent(_OF_A_START.sub("", path)), base_name(path)
    return names.join(
        folder, (names.without_steps if names.names_a_step(name) else names.shape)(name)
    )


def _common_top(paths: Sequence[str], files: Collection[str]) -> str:
    """The folder whose content becomes the output's top, so that a reader finds the model there."""
    folders = {names.parent(path) if path in files else path for path in paths}
    return folders.pop() if len(folders) == 1 else ""


def _is_of_a_step(name: str, within: str) -> bool:
    return is_within(name, within) and names.names_a_step(name[len(within) :])


def _is_model(name: str, file: Found, of_checkpoint: Collection[str], weights: list[str]) -> bool:
    """`weights` are those among the checkpoint's files."""
    if file.is_through_link or names.is_companion(name):
        return False
    if names.is_weights(name):
        is_like_them = not weights or any(each.endswith(_ANY_OBJECT) for each in weights)
        return is_like_them or not name.endswith(_ANY_OBJECT) or names.says_model(name)
    # Where the checkpoint's model is of a kind that we do not know, its name tells.
    is_state = name in of_checkpoint and not (names.is_note(name) or names.is_log(name))
    return is_state and not weights
