"""The files of a model, which must still be the ones that its training left."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass

from airflow_mltrain.launcher.names import is_plain_log
from airflow_mltrain.launcher.protocol.selection import Selection
from airflow_mltrain.launcher.protocol.staging import is_marker
from airflow_mltrain.model.errors import Refused, Unavailable
from airflow_mltrain.model.urls import Url
from airflow_mltrain.storage.staging.copier import copy_files
from airflow_mltrain.storage.staging.ends import Destination, File, Source
from airflow_mltrain.storage.staging.progress import show_files
from airflow_mltrain.storage.staging.survey import open_place

log = logging.getLogger(__name__)

_CLOCKS_DIFFER_BY = 10.0
_TRAIN_AGAIN = "Clear the training with Downstream selected."


@dataclass(frozen=True)
class Output:
    url: Url
    conn_id: str | None = None
    count: int = 0
    """How many files the training wrote."""
    as_of: float | None = None
    """For a place that another training can overwrite: when this one had stored its files."""
    is_kept: bool = False
    """Whether it is a version's folder, which stays as it is."""

    def listed(self) -> tuple[Source, list[File]]:
        """A file that changes after this cannot be read as one of these."""
        source = open_place(self.url, self.conn_id, "source_conn_id")
        files = source.find(Selection()) or []
        if any(is_marker(each.name) for each in files):
            raise Unavailable(f"Something is being written to the model's place, {self.url}.")
        if not files and self.count:
            fix = f"A path must be one that the worker sees. If it was deleted: {_TRAIN_AGAIN}"
            raise Refused(f"There is no model in {self.url}.", fix)
        if all(is_plain_log(each.name) for each in files):
            raise Refused(
                f"The training left no model in {self.url}.",
                "Set its output_dir to the folder in which the script saves one. If that task only "
                "evaluates, pass it as metrics=.",
            )
        if len(files) < self.count:
            problem = f"Of the model's {show_files(self.count)}, {self.url} has {len(files)} left."
            raise Refused(problem, _TRAIN_AGAIN)
        fix = f"Leave output_uri out, so that each run has a place of its own. {_TRAIN_AGAIN}"
        for each in filter(self._is_newer, files):
            raise Refused(f"{self.url / each.name} was written after the training.", fix)
        if self.as_of and len(files) > self.count:
            others = show_files(len(files) - self.count)
            raise Refused(f"{self.url} also holds {others} that the training did not write.", fix)
        return source, files

    def copy_to(self, folder: Destination, tick: Callable[[], None] = lambda: None) -> None:
        source, files = self.listed()
        wanted = {each.name: each for each in files}
        folder.delete([each.name for each in folder.inventory() if each.name not in wanted])
        folder.sweep()
        log.info("%s", copy_files(source, folder, wanted, tick))

    def _is_newer(self, file: File) -> bool:
        if self.as_of is None:
            return False
        if self.url.is_bucket:
            return file.written > self.as_of + _CLOCKS_DIFFER_BY
        return os.stat((self.url / file.name).path).st_mtime > self.as_of
