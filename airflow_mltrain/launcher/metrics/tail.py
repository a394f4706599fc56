"""Follows a file that the command appends to, or writes again from its start."""

from __future__ import annotations

import codecs
import os
import stat
from typing import Iterator

LONGEST_LINE = 2**16
_BLOCK = 2**16
_SAMPLE = 4096


def read_at(path: str, offset: int, size: int) -> bytes:
    """What is not a plain file is empty: a FIFO would block, and a device may have no end."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except (FileNotFoundError, NotADirectoryError):
        return b""
    try:
        is_plain = stat.S_ISREG(os.fstat(descriptor).st_mode)
        return os.pread(descriptor, size, offset) if is_plain else b""
    finally:
        os.close(descriptor)


def size_of(path: str) -> int:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return 0
    return status.st_size if stat.S_ISREG(status.st_mode) else 0


class Tail:
    """A rewrite is known by its content, since it may leave the inode and the size as they were."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.rewrites = 0
        self.unfinished = b""
        self._offset = 0
        self._first = self._latest = b""
        self._is_mid_line = False

    def skip_to(self, offset: int) -> None:
        if offset <= self._offset:
            return
        start = max(0, offset - _SAMPLE)
        self._first = read_at(self.path, 0, min(offset, _SAMPLE))
        self._latest = read_at(self.path, start, offset - start)
        self._offset, self.unfinished = offset, b""
        self._is_mid_line = not self._latest.endswith(b"\n")

    def blocks(self) -> Iterator[list[bytes]]:
        """Give the new whole lines, a block at a time. The caller may stop after any block."""
        size = size_of(self.path)
        if size and self._is_rewritten():
            self.rewrites += 1
            self._offset, self._is_mid_line = 0, False
            self._first = self._latest = self.unfinished = b""
        while self._offset < size and (data := read_at(self.path, self._offset, _BLOCK)):
            text = self.unfinished + data
            if not self._offset and text.startswith(codecs.BOM_UTF8):
                text = text[len(codecs.BOM_UTF8) :]
            self._offset += len(data)
            self._first += data[: _SAMPLE - len(self._first)]
            self._latest = (self._latest + data)[-_SAMPLE:]
            *lines, rest = text.replace(b"\r", b"\n").split(b"\n")
            self.unfinished = rest[: LONGEST_LINE + 1]
            if lines and self._is_mid_line:
                self._is_mid_line, lines = False, lines[1:]
            yield list(filter(bytes.strip, lines))

    def _is_rewritten(self) -> bool:
        """A file that is shorter, and the same as far as it goes, is on its way to be so again."""
        first = read_at(self.path, 0, len(self._first))
        latest = read_at(self.path, self._offset - len(self._latest), len(self._latest))
        return not (self._first.startswith(first) and self._latest.startswith(latest))
