"""The entries beside the tasks' folders that lead a later run to an output."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from airflow_mltrain.launcher.checkpoints.snapshots import parse
from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.launcher.protocol.successes import Listed, Success
from airflow_mltrain.lifecycle.cache.formats import Entry
from airflow_mltrain.model.naming import KEY

from .storages import Storage, in_threads

_NAME = re.compile(rf"({KEY})/([^/]+\.json)")


class Pointer(NamedTuple):
    storage: Storage
    path: str
    series: str
    """Its folder."""
    name: str
    listed: Listed | None
    """None in the cache."""
    output_uri: str | None
    """None if it names no output, or cannot be read."""
    is_of_a_later_release: bool


def pointers_in(storage: Storage, top: list[str]) -> list[Pointer]:
    def read(found: tuple[str, str, str, Listed | None]) -> Pointer:
        folder, series, name, listed = found
        content = storage.load(path := f"{folder}/{series}/{name}") or b""
        is_later = parse(content).get("version", 1) != 1
        uri = _output_of(content, is_a_success=bool(listed))
        return Pointer(
            storage, path, str(storage.url / folder / series), name, listed, uri, is_later
        )

    return in_threads(read, _entries(storage, top))


def _entries(storage: Storage, top: list[str]) -> Iterator[tuple[str, str, str, Listed | None]]:
    for folder in {paths.SUCCESSES, paths.CACHE}.intersection(top):
        for name, stored in storage.listing(folder).items():
            if stored.is_plain and (found := _NAME.fullmatch(name)):
                listed = Listed.parse(found[2]) if folder == paths.SUCCESSES else None
                if listed or folder == paths.CACHE:
                    yield folder, found[1], found[2], listed


def _output_of(content: bytes, is_a_success: bool) -> str | None:
    try:
        if is_a_success:
            return Success.from_json(content).output_uri
        return Entry.read(content).result.get("output_uri")
    except ValueError:
        return None
