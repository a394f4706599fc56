"""Decides whether a file system may be deleted."""

from msgspec import Struct

from airflow_mltrain.model import clock
from airflow_mltrain.model.results import Deletion

from .tags import Tags


class Release(Struct, frozen=True):
    """Who lets go of a file system, and on what terms."""

    lease: str | None = None
    """As in the handle. None is `mltrain reap`, which deletes only what has expired."""
    export: str | None = None
    """A folder to export besides the one in the tags."""
    discard: bool = False
    """Whether to export nothing, whatever the tags say."""

    def admit(self, name: str, tags: Tags | None) -> Tags | Deletion:
        """Give the tags back, or say why this file system is not even to be touched."""
        if tags is None or self.lease == "":
            return Deletion(
                False, f"{name!r} was not created by this package, so it is left alone."
            )
        if self.lease is None and not tags.has_expired(clock.now()):
            return Deletion(False, f"{name!r} has not expired.")
        return tags

    def folder_to_export(self, tags: Tags) -> str | None:
        return None if self.discard else tags.exporting(self.export).export

    def still_needed(self, name: str, tags: Tags, exported: str | None) -> Deletion | None:
        if not (leases := tags.other_leases(self.lease, clock.now())):
            return None
        until = clock.show(max(leases.values()))
        return Deletion(False, f"{name!r} stays: another run needs it until {until}.", exported)
