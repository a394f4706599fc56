"""Copies files for as long as the copy is this worker's to make."""

import logging
from collections.abc import Callable

from airflow_mltrain.model import clock
from airflow_mltrain.storage.staging.copier import copy_files
from airflow_mltrain.storage.staging.ends import Destination, File
from airflow_mltrain.storage.staging.progress import CopyProgress

from .as_launcher import files_in

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 10.0


class Overtaken(Exception):
    """Another worker has gone on with the task."""


class Copying:
    def __init__(self, is_wanted: Callable[[], bool]) -> None:
        self._is_wanted = is_wanted
        self._looked = clock.now()

    def confirm(self) -> None:
        """Call it between a look at a place and a write that a job would act on."""
        self._looked = clock.now()
        if not self._is_wanted():
            raise Overtaken

    def copy(self, source: Destination, to: Destination, files: dict[str, File]) -> CopyProgress:
        """`files` are the source's, by the names that they get."""
        return copy_files(source, to, files, self._tick)

    def add_missing(self, source: Destination, to: Destination) -> None:
        """For files that never change."""
        if files := files_in(source):
            there = files_in(to)
            self.copy(source, to, {name: each for name, each in files.items() if name not in there})

    def _tick(self) -> None:
        if clock.now() - self._looked > _SECONDS_BETWEEN_LOOKS:
            self.confirm()


def is_same(one: Destination, other: Destination) -> bool:
    return (one.volume, one.url.path) == (other.volume, other.url.path)
