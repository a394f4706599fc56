"""Undoes `Content-Encoding: gzip`, for a copy to a place that cannot keep the header."""

import gzip
import io
import zlib
from collections.abc import Iterator
from typing import Any

from airflow_mltrain.model.errors import Unavailable

from .ends import Chunks


class _Reader(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = chunks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


def unpacked(chunks: Iterator[bytes], what: object) -> Chunks:
    try:
        with gzip.open(io.BufferedReader(_Reader(chunks))) as stream:
            while chunk := stream.read(2**20):
                yield chunk
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise Unavailable(f"{what} has Content-Encoding: gzip, and is damaged: {error}") from None
