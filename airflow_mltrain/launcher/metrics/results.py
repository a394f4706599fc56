"""Reads what Hugging Face's `save_metrics` writes, such as `eval_results.json`."""

from __future__ import annotations

import os

from .board import Row
from .file import parse_row
from .tail import LONGEST_LINE, read_at


def read_results(path: str) -> Row:
    """Another program's file of that name has no key that begins as the name does."""
    row = parse_row(read_at(path, 0, LONGEST_LINE)) or {}
    split = os.path.basename(path).rpartition("_")[0]
    if not any(name.startswith(f"{split}_") for name in row):
        return {}
    return {name: at for name, at in row.items() if name != "epoch" and type(at) in (int, float)}
