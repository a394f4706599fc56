"""The file that tells a training that its input is half staged."""

import contextlib
import json
import logging

from airflow_mltrain.launcher.protocol.staging import few_paths, unfinished_paths

from .ends import Destination, save
from .manifest import Origin

log = logging.getLogger(__name__)


class Marker:
    """Lists the unfinished stages, so that one stage's success cannot hide another's failure."""

    def __init__(self, folder: Destination, name: str, origin: Origin) -> None:
        self._folder, self._name, self._origin = folder, name, origin
        content = folder.load(name)
        self._exists = self.was_left = content is not None
        self._paths = [] if content is None else unfinished_paths(content)
        self._others: list[Origin] = []
        with contextlib.suppress(ValueError, LookupError, TypeError):
            unfinished = [Origin(**stage) for stage in json.loads(content or b"")["unfinished"]]
            self._others = [other for other in unfinished if not _continues(origin, other)]

    def set(self, names: list[str]) -> None:
        self._paths = few_paths([*self._paths, *names])
        self._write([*self._others, self._origin])
        self._exists = True

    def clear(self) -> None:
        if self._others:
            self._write(self._others)
            log.warning(
                "Trainings will refuse this input until the stage of %s has finished too. "
                "If that one is no longer wanted, delete %s.",
                " and ".join(other.source for other in self._others),
                self._folder.url / self._name,
            )
        elif self._exists:
            self._folder.delete([self._name])

    def _write(self, unfinished: list[Origin]) -> None:
        stages = [origin._asdict() for origin in unfinished]
        stored = {"version": 1, "unfinished": stages, "paths": self._paths}
        save(self._folder, self._name, json.dumps(stored).encode())


def _continues(this: Origin, earlier: Origin) -> bool:
    same_files = (this.source, this.selection) == (earlier.source, earlier.selection)
    return same_files or (bool(this.task) and this.task == earlier.task)
