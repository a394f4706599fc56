"""Knows the files of metrics in the inputs, since a warm start may copy them and go on in them."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Container

from .tail import LONGEST_LINE, read_at


class Originals:
    def __init__(self, files: dict[str, os.stat_result]) -> None:
        self._by_name: dict[str, list[tuple[int, str]]] = {}
        for size, path in sorted(((at.st_size, path) for path, at in files.items()), reverse=True):
            self._by_name.setdefault(os.path.basename(path), []).append((size, path))

    def longest(self, name: str) -> str | None:
        return self._by_name[name][0][1] if name in self._by_name else None

    def copied_bytes(self, path: str, sizes: Container[int]) -> int:
        """The size of the one that the file begins with, among those of such `sizes`."""
        for size, original in self._by_name.get(os.path.basename(path), ()):
            with suppress(OSError):
                start = read_at(original, 0, LONGEST_LINE) if size in sizes else b""
                if start and read_at(path, 0, len(start)) == start:
                    return size
        return 0
