"""Writes TensorBoard events in PyTorch's form. `tests/trainers` has the real writers."""

import struct
import time

import google_crc32c


def _checksum(data):
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + _varint(number >> 7)


def _field(number, content):
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def record(payload):
    length = struct.pack("<Q", len(payload))
    return length + _checksum(length) + payload + _checksum(payload)


def _event(tag, step, value, at):
    summary = _field(5, _field(1, _field(1, tag.encode()) + value))
    return record(
        b"\x09" + struct.pack("<d", at or time.time()) + b"\x10" + _varint(step) + summary
    )


def scalar(tag, step, value, at=None):
    return _event(tag, step, b"\x15" + struct.pack("<f", value), at)


def text(tag, content):
    return _event(f"{tag}/text_summary", 0, _field(8, _field(8, content.encode())), None)


def hyperparameters(*tags):
    """Names the metrics for TensorBoard's table of hyperparameters."""
    experiment = b"".join(_field(5, _field(1, _field(2, tag.encode()))) for tag in tags)
    plugin = _field(1, b"hparams") + _field(2, _field(2, experiment))
    return _event("_hparams_/experiment", 0, _field(9, _field(1, plugin)), None)
