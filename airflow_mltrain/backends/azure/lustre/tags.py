"""What we know about a file system, kept in its tags so that nothing has to be remembered."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from airflow_mltrain.model import clock
from airflow_mltrain.model.naming import LABEL_PREFIX, LABELS_VERSION, VERSION_LABEL

_CREATOR = "mltrain-creator"
_EXPIRES = "mltrain-expires"
_EXPORT = "mltrain-export"
_LEASE = "mltrain-lease-"


@dataclass(frozen=True)
class Tags:
    """The tags of a file system that we created."""

    creator: str
    """Stands for the task that created it, until that task is cleared."""
    expires: float | None = None
    """When `mltrain reap` may delete it. None, if a person has removed the tag, is never."""
    leases: Mapping[str, float] = field(default_factory=dict)
    """Until when each run needs it."""
    export: str | None = None
    """The folder to export before it is deleted."""
    others: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, tags: Mapping[str, str] | None) -> Self | None:
        """Give None for a file system that is someone else's, or a later release's."""
        tags = tags or {}
        if tags.get(VERSION_LABEL) != LABELS_VERSION or _CREATOR not in tags:
            return None
        leases = {
            name.removeprefix(_LEASE): end
            for name, text in tags.items()
            if name.startswith(_LEASE) and (end := _moment(text))
        }
        others = {name: text for name, text in tags.items() if not name.startswith(LABEL_PREFIX)}
        return cls(tags[_CREATOR], _moment(tags.get(_EXPIRES)), leases, tags.get(_EXPORT), others)

    def write(self) -> dict[str, str]:
        tags = {**self.others, VERSION_LABEL: LABELS_VERSION, _CREATOR: self.creator}
        tags |= {_LEASE + lease: clock.to_iso(end) for lease, end in self.leases.items()}
        if self.expires is not None:
            tags[_EXPIRES] = clock.to_iso(self.expires)
        if self.export:
            tags[_EXPORT] = self.export
        return tags

    def leased(self, lease: str, end: float, now: float) -> Self:
        """Add a lease, or make it longer, and drop those that have ended."""
        leases = {**self.other_leases(lease, now), lease: max(end, self.leases.get(lease, 0))}
        expires = None if self.expires is None else max(self.expires, end)
        return replace(self, leases=leases, expires=expires)

    def released(self, lease: str) -> Self:
        return replace(self, leases={key: end for key, end in self.leases.items() if key != lease})

    def exporting(self, folder: str | None) -> Self:
        """Add a folder to the export, which then starts where it covers all that were asked for."""
        folders = [f"/{each.strip('/')}" for each in (self.export, folder) if each]
        return replace(self, export=posixpath.commonpath(folders) if folders else None)

    def other_leases(self, lease: str | None, now: float) -> dict[str, float]:
        return {key: end for key, end in self.leases.items() if key != lease and end > now}

    def has_expired(self, now: float) -> bool:
        return self.expires is not None and self.expires <= now and not self.other_leases(None, now)


def _moment(text: str | None) -> float | None:
    try:
        return clock.from_iso(text or "")
    except ValueError:
        return None
