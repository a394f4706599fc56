"""Reads the scalars of a TensorBoard event file, in PyTorch's form and in TensorFlow's."""

from __future__ import annotations

import struct
from functools import lru_cache
from typing import Any, Iterator, NamedTuple

from .tail import read_at, size_of

_HEADER = struct.Struct("<QI")
_CHECKSUM_SIZE = 4
_BLOCK = 2**16
_LARGEST_RECORD = 2**18
"""A larger one holds a picture or a graph, and is not read."""
_MOST_TAGS = 10_000
_FIXED_SIZES = {1: 8, 5: 4}
# By the number of its type: the format of a tensor's content, and the field of its typed values.
_TENSORS = {1: ("<f", 5), 2: ("<d", 6)}


class Scalar(NamedTuple):
    time: float
    step: int
    tag: str
    value: float


class EventFile:
    def __init__(self, path: str) -> None:
        self.path = path
        self.opened: float | None = None
        """The time of its first event."""
        self.is_damaged = False
        self.is_of_hugging_face = False
        self.with_hyperparameters: set[tuple[int, str]] = set()
        """The step and the tag of each value that was given with them."""
        self._offset = 0
        self._scalar_tags: set[str] = set()

    def read(self) -> Iterator[list[Scalar]]:
        """Give what is new, a block at a time. A record that is cut is left for the next call."""
        size = size_of(self.path)
        while not self.is_damaged and self._offset + _HEADER.size <= size:
            before = self._offset
            scalars = [each for record in self._records(size) for each in self._scalars(*record)]
            if self._offset == before:
                return
            yield scalars

    def _records(self, size: int) -> Iterator[tuple[bytes, bytes]]:
        block, at = read_at(self.path, self._offset, _BLOCK + _LARGEST_RECORD + 16), 0
        while at <= _BLOCK and at + _HEADER.size <= len(block):
            length, checksum = _HEADER.unpack_from(block, at)
            if checksum != _checksum_of_length(length):
                self.is_damaged = True
                return
            start = at + _HEADER.size
            end = start + length + _CHECKSUM_SIZE
            is_large = length > _LARGEST_RECORD
            if self._offset + end - at > size or (end > len(block) and not is_large):
                return
            self._offset, at = self._offset + end - at, end
            if not is_large:
                yield block[start : start + length], block[start + length : end]

    def _scalars(self, record: bytes, checksum: bytes) -> list[Scalar]:
        try:
            event = dict(_fields(record))
            time = struct.unpack("<d", event[1])[0] if 1 in event else 0.0
            self.opened = time if self.opened is None else self.opened
            step = (event.get(2, 0) + 2**63) % 2**64 - 2**63
            values = (dict(_fields(each)) for n, each in _fields(event.get(5, b"")) if n == 1)
            found = [Scalar(time, step, *each) for at in values if (each := self._scalar(at, step))]
        except (ValueError, LookupError, TypeError, AttributeError, struct.error):
            return []
        return found if found and _checksum(record) == int.from_bytes(checksum, "little") else []

    def _scalar(self, value: dict[int, Any], step: int) -> tuple[str, float] | None:
        tag = value[1].decode(errors="replace")
        if 2 in value:
            return tag, struct.unpack("<f", value[2])[0]
        if tag == "args/text_summary" and b"per_device_train_batch_size" in value[8]:
            self.is_of_hugging_face = True
        if tag == "_hparams_/experiment" and len(self.with_hyperparameters) < _MOST_TAGS:
            metrics = (each for n, each in _fields(_within(value[9], 1, 2, 2)) if n == 5)
            self.with_hyperparameters.update((step, _within(at, 1, 2).decode()) for at in metrics)
        # Only a tag's first value need say what it is.
        plugin = _within(value.get(9, b""), 1, 1)
        if plugin == b"scalars" and len(self._scalar_tags) < _MOST_TAGS:
            self._scalar_tags.add(tag)
        if tag not in self._scalar_tags:
            return None
        tensor = dict(_fields(value[8]))
        form, field = _TENSORS[tensor[1]]
        return tag, struct.unpack(form, tensor.get(4) or tensor[field])[0]


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """The number and the value of each field of a protocol buffer."""
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        if key & 7 == 0:
            number, at = _varint(message, at)
            yield key >> 3, number
            continue
        size, at = _varint(message, at) if key & 7 == 2 else (_FIXED_SIZES[key & 7], at)
        yield key >> 3, message[at : at + size]
        at += size


def _within(message: bytes, *numbers: int) -> bytes:
    """A field of a field, and so on."""
    for number in numbers:
        message = dict(_fields(message)).get(number, b"")
    return message


def _varint(data: bytes, at: int) -> tuple[int, int]:
    if data[at] < 128:
        return data[at], at + 1
    number = 0
    for index, byte in enumerate(data[at : at + 10]):
        number |= (byte & 127) << 7 * index
        if byte < 128:
            return number, at + index + 1
    raise ValueError("A number has no end.")


@lru_cache(None)
def _crc_table() -> list[int]:
    table = list(range(256))
    for _ in range(8):
        table = [each >> 1 ^ (0x82F63B78 if each & 1 else 0) for each in table]
    return table


def _checksum(data: bytes) -> int:
    """CRC-32C, which zlib does not have, masked as TensorFlow does."""
    table, crc = _crc_table(), 0xFFFFFFFF
    for byte in data:
        crc = table[(crc ^ byte) & 255] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@lru_cache(256)
def _checksum_of_length(length: int) -> int:
    return _checksum(length.to_bytes(8, "little"))
