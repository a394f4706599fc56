"""A file or a tree that the command reads where it lies."""

from __future__ import annotations

import glob
import os
import time
from itertools import islice
from typing import Collection

from ..files import walk
from ..protocol import replies, staging
from ..stores import Entry, StoreError
from ..stores.base import local_path
from ..stores.path import entry_of
from .sources import Stored

LONGEST_LOOK = 60.0
_TEXT = (".csv", ".tsv", ".json", ".jsonl", ".txt")


class Mounted(Stored):
    obstacle = ""
    """Why it is not listed."""

    def place(self, view: str) -> str:
        """Give the command's path. Where patterns choose, that is `view`, filled with links."""
        if self.file_name or not self.selection:
            return self.location.address
        for name in self.files:
            os.symlink(os.path.join(self.location.address, name), local_path(view, name))
        return view

    def packed_text(self) -> list[str]:
        """A mounted bucket gives `Content-Encoding: gzip` as it is stored. This tries a few."""
        folder, found = self.location.address, []
        for name in islice((name for name in self.files if name.endswith(_TEXT)), 5):
            if os.access(path := folder if self.file_name else f"{folder}/{name}", os.R_OK):
                with open(path, "rb") as file:
                    if file.read(2) == replies.GZIP_START:
                        found.append(name)
        return found

    def _list(self) -> dict[str, Entry]:
        root, give_up = self.location.address, time.monotonic() + LONGEST_LOOK

        def skips(folder: str) -> bool:
            if self.selection.skips_folder(folder[len(root) :].lstrip("/")):
                return True
            # The command cannot read it either. But what patterns ask for must not go missing.
            may_be_closed = not self.selection or folder.endswith("/lost+found")
            return may_be_closed and not os.access(folder, os.R_OK | os.X_OK)

        def check_time() -> None:
            if not self.selection and time.monotonic() >= give_up:
                raise TimeoutError(f"It takes over {LONGEST_LOOK:g} s.")

        try:
            found, self.is_listed = walk(root, skips=skips, on_each=check_time), True
        except OSError as error:
            if self.selection:
                raise StoreError(f"Could not list {self}: {error}") from None
            found, self.is_listed, self.obstacle = {}, False, str(error)
        return {name: entry_of(status) for name, status in found.items()}

    def _refuse_unfinished(self, listing: Collection[str]) -> None:
        """A mount holds many things, so only an output that is the input itself counts."""
        address, mark = self.location.address, staging.UNFINISHED_OUTPUT
        folder = os.path.dirname(address) if self.file_name else address
        uploads = map(os.path.basename, glob.glob(f"{glob.escape(folder)}/{mark}*"))
        super()._refuse_unfinished([*(name for name in listing if mark not in name), *uploads])

    def _refuse_nothing(self) -> None:
        """An empty folder may be meant, as for a cache that the command fills."""
        if self.selection or not os.path.exists(self.location.address):
            super()._refuse_nothing()
