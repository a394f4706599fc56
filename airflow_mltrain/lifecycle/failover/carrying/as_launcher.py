"""Lets the worker run the launcher's own rules for checkpoints and outputs, so both agree."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import TYPE_CHECKING, cast

from airflow_mltrain.launcher.protocol.plan import Location
from airflow_mltrain.launcher.protocol.selection import Selection
from airflow_mltrain.launcher.stores import Entry, Store, StoreError
from airflow_mltrain.model.errors import Refused
from airflow_mltrain.storage.staging.ends import Destination, File, save

if TYPE_CHECKING:
    from airflow_mltrain.launcher.log.stream import Log

log = logging.getLogger(__name__)

LOG = cast("Log", SimpleNamespace(say=log.info, warn=log.warning))
NO_LOG = cast("Log", SimpleNamespace(say=log.debug, warn=log.debug))


def files_in(folder: Destination) -> dict[str, File]:
    return {each.name: each for each in folder.find(Selection()) or () if each.name}


def as_store(folder: Destination) -> Store:
    """It lacks the transfers, which are for a node's disk, and raises the worker's errors."""
    return cast(Store, _Folder(folder))


@contextmanager
def launchers_errors() -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        raise Refused(error.message, error.advice) from None


class _Folder:
    def __init__(self, folder: Destination) -> None:
        self._folder = folder
        self.location = Location("path", "", str(folder.url))

    def __truediv__(self, name: str) -> "_Folder":
        return _Folder(self._folder / name)

    def list(self) -> dict[str, Entry]:
        files = files_in(self._folder).items()
        return {name: Entry(each.size or 0, each.version) for name, each in files}

    def read(self, name: str) -> bytes:
        return self._folder.load(name) or b""

    def write(self, name: str, content: bytes) -> None:
        save(self._folder, name, content)

    def delete(self, names: Iterable[str]) -> None:
        self._folder.delete(names)
