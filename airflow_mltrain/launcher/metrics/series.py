"""Every row of a generation's metrics: on the node's disk, and as chunks in the task's record."""

from __future__ import annotations

import json
import os
import re
import shutil
from typing import Iterable, Iterator

from ..protocol import paths
from ..stores import Store
from .board import FILE, MARKS, Row

LARGEST = 512 * 2**20
_CHUNK = re.compile(r"(?P<attempt>\d+)\.(?P<instance>[\w-]*)\.(?P<number>\d+)\.v1\.jsonl")
"""Its name holds its version."""
_LINE = re.compile(rb'\["(\w+)", (\{.*\})\]\n')
_LONGEST_LINE = 2**20
_BLOCK = 2**20


class Series:
    """A line is `[SOURCE, ROW]`. One thread may add to it while another stores it."""

    def __init__(self, folder: str, generation: str, instance: str) -> None:
        self.is_cut = False
        """Whether it lacks rows, past its limit or for want of room on the disk."""
        self._path = os.path.join(folder, "series.jsonl")
        self._spool = os.path.join(folder, "series-spool")
        self._generation = generation
        self._instance = instance
        self._size = self._stored = self._chunks = 0

    def fetch(self, record: Store, generation: str) -> bool:
        """Begin with what that generation has stored. Say whether it had any."""
        chunks = record / paths.metric_chunks(generation)
        listed = chunks.list()
        try:
            if names := _in_order(listed, self._instance):
                chunks.download({name: listed[name] for name in names}, self._spool)
                lines = (line for name in names for line in _lines(f"{self._spool}/{name}"))
            elif whole := record.stat([name := paths.metrics(generation)]):
                record.download(whole, self._spool)  # An earlier release kept no chunks.
                lines = (_line(FILE, row.strip()) for row in _lines(f"{self._spool}/{name}"))
            else:
                return False
            with open(self._path, "wb") as file:
                file.writelines(filter(_LINE.fullmatch, lines))
                self._size = file.tell()
        finally:
            shutil.rmtree(self._spool, ignore_errors=True)
        # What came from elsewhere goes into the next chunk, so that a generation stands alone.
        self._stored = self._size if names and generation == self._generation else 0
        return True

    def add(self, rows: Iterable[tuple[str, Row]]) -> None:
        content = b"".join(_line(source, json.dumps(row).encode()) for source, row in rows)
        self.is_cut |= self._size + len(content) > LARGEST
        if content and not self.is_cut:
            try:
                with open(self._path, "ab") as file:
                    file.write(content)
                self._size += len(content)
            except OSError:
                self.is_cut = True

    def rows(self) -> Iterator[tuple[str, bytes]]:
        for line in _lines(self._path) if self._size else ():
            if found := _LINE.fullmatch(line):
                yield found[1].decode(), found[2]

    def store_chunk(self, record: Store, attempt: int) -> None:
        if (size := self._size) == self._stored:
            return
        with open(self._path, "rb") as series, open(self._draft, "wb") as chunk:
            series.seek(self._stored)
            for start in range(self._stored, size, _BLOCK):
                chunk.write(series.read(min(_BLOCK, size - start)))
        name = f"{attempt:04d}.{self._instance}.{self._chunks:06d}.v1.jsonl"
        (record / paths.metric_chunks(self._generation)).move_file(self._draft, name)
        self._stored, self._chunks = size, self._chunks + 1

    def store_whole(self, record: Store, name: str) -> None:
        """For people: the rows alone."""
        with open(self._draft, "wb") as file:
            file.writelines(row + b"\n" for source, row in self.rows() if source not in MARKS)
        record.move_file(self._draft, name)

    @property
    def _draft(self) -> str:
        return f"{self._path}.draft"


def _in_order(names: Iterable[str], own_instance: str) -> list[str]:
    """Where duplicate jobs made one attempt, only one of them counts."""
    found = sorted(
        (int(each["attempt"]), each["instance"] != own_instance, each["instance"], each.string)
        for each in map(_CHUNK.fullmatch, names)
        if each
    )
    chosen = {attempt: instance for attempt, _, instance, _ in reversed(found)}
    return [name for attempt, _, instance, name in found if chosen[attempt] == instance]


def _line(source: str, row: bytes) -> bytes:
    return b'["%s", %s]\n' % (source.encode(), row)


def _lines(path: str) -> Iterator[bytes]:
    with open(path, "rb") as file:
        yield from iter(lambda: file.readline(_LONGEST_LINE), b"")
