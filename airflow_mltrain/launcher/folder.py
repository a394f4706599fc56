"""A folder that the command writes in, which may also hold files that are not its work."""

from __future__ import annotations

import os
from typing import Callable

from .failure import Failure
from .files import is_within, walk

SET_ASIDE = ".mltrain-set-aside-"
"""Begins the name of a folder with files that a restore would have overwritten."""


class WorkFolder:
    """What lies in it when this is made, such as the code, counts only once it has changed."""

    def __init__(self, argument: str, path: str, scratch: str) -> None:
        try:
            os.makedirs(path, exist_ok=True)
        except OSError as error:
            message = f"{argument} is {path} on the node, which cannot be made: {error.strerror}."
            advice = f"Name a folder in {argument}= that the command may write in."
            raise Failure("setup_failed", message, retryable=False, advice=advice) from None
        self.path = os.path.realpath(path)
        if self.path == "/":
            message = f"{argument} is the root of the node's file system."
            advice = f"Name the folder that the command writes in, in {argument}=."
            raise Failure("setup_failed", message, retryable=False, advice=advice)
        self._scratch = os.path.realpath(scratch)
        self.is_ours = is_within(self.path, self._scratch)
        """Whether it goes with the scratch folder, so that no later job changes its files."""
        self.earlier: set[tuple[str, int, int]] = set()
        # Some readers follow a link, and some take it as it is.
        for keeps_link in (lambda _: True, lambda _: False):
            self.earlier |= {_stamp(*each) for each in self._walk(keeps_link).items()}

    def files(self, keeps_link: Callable[[str], bool]) -> dict[str, os.stat_result]:
        found = self._walk(keeps_link)
        if not self.earlier:
            return found
        return {name: at for name, at in found.items() if _stamp(name, at) not in self.earlier}

    def _walk(self, keeps_link: Callable[[str], bool]) -> dict[str, os.stat_result]:
        return walk(self.path, keeps_link, self._is_not_work)

    def _is_not_work(self, folder: str) -> bool:
        name = os.path.basename(folder)
        is_bytecode = bool(self.earlier) and name == "__pycache__"
        return folder == self._scratch or is_bytecode or name.startswith(SET_ASIDE)


def _stamp(name: str, status: os.stat_result) -> tuple[str, int, int]:
    return name, status.st_size, status.st_mtime_ns
