"""A destination, with the places of its marker, manifest and lock."""

import contextlib

from airflow_mltrain.launcher.protocol.selection import OURS
from airflow_mltrain.launcher.protocol.staging import MANIFEST, MARKER, beside
from airflow_mltrain.model.errors import Refused

from .ends import Destination, File
from .lock import Lock


class Turn:
    """One stage's hold on a destination. Making one waits until it is this stage's turn."""

    def __init__(self, home: Destination, name: str | None = None) -> None:
        """`name` is the destination's in `home`. With none, `home` is the destination."""
        self.home = home
        self.manifest_name, lock_name = (
            each if name is None else beside(each, name) for each in (MANIFEST, f"{OURS}lock")
        )
        self.lock = Lock(home, lock_name)
        self.lock.acquire()

    def close(self) -> None:
        self.lock.release()


class FolderTarget:
    """The manifest and the lock lie beside the folder, where a trainer does not come across them.

    They lie inside it only where there is no beside, or we may not write there.
    """

    marker_name = MARKER

    def __init__(self, destination: Destination) -> None:
        self.folder = destination

    def name_for(self, file: File, source_name: str) -> str:
        return file.name or source_name

    def files(self) -> dict[str, File]:
        return {file.name: file for file in self.folder.inventory()}

    def wait_for_turn(self) -> Turn:
        if not self.folder.is_root and self.folder.stat(MANIFEST) is None:
            with contextlib.suppress(Refused):
                return Turn(self.folder.parent(), self.folder.url.name)
        return Turn(self.folder)


class FileTarget:
    """Everything lies beside the file, under names that end in the file's own."""

    def __init__(self, destination: Destination) -> None:
        self.folder, self._name = destination.parent(), destination.url.name
        self.marker_name = f"{MARKER}-{self._name}"

    def name_for(self, file: File, source_name: str) -> str:
        return self._name

    def files(self) -> dict[str, File]:
        return {self._name: file} if (file := self.folder.stat(self._name)) else {}

    def wait_for_turn(self) -> Turn:
        return Turn(self.folder, self._name)


Target = FolderTarget | FileTarget
