"""Names TensorBoard's scalars as the framework that wrote them does everywhere else."""

from __future__ import annotations

import os
import re

from .board import MOST_NAMES, Row
from .events import EventFile, Scalar

_OF_HUGGING_FACE = re.compile(r"train/|(eval|test)/")
_OF_KERAS = {"train": "", "validation": "val_"}
_HELD_OUT = ("validation", "valid", "val", "eval", "test")
_OF_LIGHTNING_BEFORE_ANY_VALUE = ("hp_metric", -1)


class Tags:
    def __init__(self) -> None:
        self._of_hugging_face: set[str] = set()
        self._writers: dict[str, tuple[EventFile, float]] = {}

    def rows(self, file: EventFile, scalars: list[Scalar]) -> list[Row]:
        """Neighbours of one step become one row."""
        folder = os.path.dirname(file.path)
        if file.is_of_hugging_face:  # An evaluation after the training opens a second file.
            self._of_hugging_face.add(folder)
        rows: list[Row] = []
        for scalar in scalars:
            if (scalar.tag, scalar.value) == _OF_LIGHTNING_BEFORE_ANY_VALUE:
                continue
            counter, name = self._named(folder, scalar.tag)
            if name == counter or not (name := self._told_apart(name, file, scalar.time)):
                continue
            if (
                not rows
                or name in rows[-1]
                or next(iter(rows[-1].items())) != (counter, scalar.step)
            ):
                rows.append({counter: scalar.step})
            rows[-1][name] = scalar.value
        return rows

    def _named(self, folder: str, tag: str) -> tuple[str, str]:
        """Give what its step counts, and its name."""
        run = folder.rpartition("/")[2]
        if folder in self._of_hugging_face and (prefix := _OF_HUGGING_FACE.match(tag)):
            return "step", (f"{prefix[1]}_" if prefix[1] else "") + tag[prefix.end() :]
        if run in _OF_KERAS and tag.startswith("epoch_"):
            return "epoch", _OF_KERAS[run] + tag[len("epoch_") :]
        if run in _HELD_OUT and not tag.startswith(_HELD_OUT):
            return "step", f"{run}/{tag}"
        if run.startswith(tag.replace("/", "_") + "_"):  # As `add_scalars` names its folders.
            return "step", f"{tag}/{run[len(tag) + 1 :]}"
        return "step", tag

    def _told_apart(self, name: str, file: EventFile, time: float) -> str:
        """A later file goes on with the curve. One beside it is another rank, or another run."""
        writer, latest = self._writers.get(name, (file, time))
        if writer is file or (file.opened or 0) > latest:
            if name in self._writers or len(self._writers) < MOST_NAMES:
                self._writers[name] = file, time
            return name
        folder = os.path.dirname(file.path)
        is_a_rank = folder == os.path.dirname(writer.path)
        return "" if is_a_rank else f"{os.path.basename(folder)}/{name}"
