"""The places that a node can read and write. Each kind loads only when a plan names it."""

from __future__ import annotations

from ..protocol.plan import Location
from .base import Entry, Store, StoreError

__all__ = ["Entry", "Store", "StoreError", "open_store"]


def open_store(location: Location, rclone: str) -> Store:
    if location.kind == "path":
        from .path import PathStore

        return PathStore(location)
    if location.kind == "blob":
        from .blob import BlobStore

        return BlobStore(location)
    if location.kind == "rclone":
        from .rclone import RcloneStore

        return RcloneStore(location, rclone)
    raise StoreError(f"{location.uri} cannot be listed or written to.", retryable=False)
