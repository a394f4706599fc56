"""Asks a file whether it is cut short, where its format can tell."""

from __future__ import annotations

import json
import os
from typing import BinaryIO

from ..names import is_weights
from ..protocol.selection import base_name

UNTOLD, CUT, WHOLE, LIGHTNING = "", "cut", "whole", "lightning"
"""`LIGHTNING` is whole too, and holds all that a resume needs, whatever lies beside it."""

_ZIP_START, _ZIP_END, _ZIP_END_LENGTH = b"PK\x03\x04", b"PK\x05\x06", 22
_LARGEST_JSON = 64 * 2**20
_LONGEST_POINTER = 255


def condition(path: str) -> str:
    try:
        with open(path, "rb") as file:
            size, head = os.fstat(file.fileno()).st_size, file.read(4096)
            if not head:
                return CUT if is_weights(path) or path.endswith((".json", ".zip")) else UNTOLD
            if head.startswith(_ZIP_START):
                return _of_zip(file, head)
            if path.endswith(".safetensors") and head[8:9] == b"{":
                return _of_safetensors(file, size)
            if path.endswith(".json") and head.lstrip()[:1] in (b"{", b"["):
                return _of_json(file, size)
    except FileNotFoundError:
        return CUT
    return UNTOLD


def pointer(path: str) -> str:
    """What a file called `latest` names."""
    if base_name(path) != "latest":
        return ""
    try:
        with open(path, errors="replace") as file:
            return file.read(_LONGEST_POINTER).strip()
    except FileNotFoundError:
        return ""


def _of_zip(file: BinaryIO, head: bytes) -> str:
    import zipfile

    try:
        start = min(entry.header_offset for entry in zipfile.ZipFile(file).infolist())
    except (zipfile.BadZipFile, ValueError, OSError, NotImplementedError):
        return CUT
    if start:
        # Several saves to one file lie end to end. An archive within a cut one follows no ending.
        file.seek(max(0, start - _ZIP_END_LENGTH))
        return UNTOLD if file.read(len(_ZIP_END)) == _ZIP_END else CUT
    return LIGHTNING if b"pytorch-lightning_version" in head else WHOLE


def _of_safetensors(file: BinaryIO, size: int) -> str:
    file.seek(0)
    length = int.from_bytes(file.read(8), "little")
    if length > _LARGEST_JSON:
        return UNTOLD
    try:
        tensors = json.loads(file.read(length))
        tensors.pop("__metadata__", None)
        end = max((tensor["data_offsets"][1] for tensor in tensors.values()), default=0)
        return WHOLE if size >= 8 + length + end else CUT
    except (ValueError, LookupError, TypeError):
        return CUT if size < 8 + length else UNTOLD


def _of_json(file: BinaryIO, size: int) -> str:
    if size > _LARGEST_JSON:
        return UNTOLD
    file.seek(0)
    text = file.read().decode(errors="replace").rstrip()
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        # Lines of JSON, or a printed dict, go wrong before their end however whole they are.
        ran_out = error.pos >= len(text) or error.msg.startswith("Unterminated")
        return CUT if ran_out or text[-1] not in "}]" else UNTOLD
    except (ValueError, RecursionError):
        return UNTOLD
    return WHOLE
