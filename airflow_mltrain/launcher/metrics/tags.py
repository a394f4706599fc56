"""Names TensorBoard's scalars as the framework that wrote them does everywhere else."""

from __future__ import annotations

import os
import re
from functools import lru_cache
from typing import Iterator

from .board import HYPERPARAMETERS, Row
from .events import EventFile, Scalar
from .rounds import Batch
from .writers import HELD_OUT, Writers

_OF_HUGGING_FACE = re.compile(r"train/|(eval|test)/")
_OF_KERAS = {"train": "", "validation": "val_"}
_OF_LIGHTNING_BEFORE_ANY_VALUE = ("hp_metric", -1)


class Tags:
    def __init__(self) -> None:
        self._of_hugging_face: set[str] = set()
        self._writers = Writers()

    def batches(self, file: EventFile, scalars: list[Scalar]) -> Iterator[Batch]:
        """Neighbours of one step become one row."""
        folder = os.path.dirname(file.path)
        if file.is_of_hugging_face:  # An evaluation after the training opens a second file.
            self._of_hugging_face.add(folder)
        rows: list[Row] = []
        given: list[Row] = []
        for scalar in scalars:
            if (scalar.tag, scalar.value) == _OF_LIGHTNING_BEFORE_ANY_VALUE:
                continue
            counter, name = self._named(folder, scalar.tag)
            if (scalar.step, scalar.tag) in file.with_hyperparameters:
                given.append({name: scalar.value})
                continue
            name = self._writers.name(name, file.path, folder, file.opened or 0, scalar.time)
            if name in ("", counter):
                continue
            if (
                not rows
                or name in rows[-1]
                or next(iter(rows[-1].items())) != (counter, scalar.step)
            ):
                rows.append({counter: scalar.step})
            rows[-1][name] = scalar.value
        return iter([(HYPERPARAMETERS, given), ("events", rows)])

    def _named(self, folder: str, tag: str) -> tuple[str, str]:
        """Give what its step counts, and its name."""
        parent, run = os.path.split(folder)
        if folder in self._of_hugging_face and (prefix := _OF_HUGGING_FACE.match(tag)):
            return "step", (f"{prefix[1]}_" if prefix[1] else "") + tag[prefix.end() :]
        if run in _OF_KERAS and tag.startswith("epoch_"):
            return "epoch", _OF_KERAS[run] + tag[len("epoch_") :]
        if run in HELD_OUT and not tag.startswith(HELD_OUT):
            return "step", f"{run}/{tag}"
        # As `add_scalars` names the folders that it makes in its writer's own.
        if run.startswith(tag.replace("/", "_") + "_") and _has_events(parent):
            return "step", f"{tag}/{run[len(tag) + 1 :]}"
        return "step", tag


@lru_cache(256)
def _has_events(folder: str) -> bool:
    return any("tfevents" in name for name in os.listdir(folder))
