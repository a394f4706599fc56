"""One task's cache in storage, with the places beside it."""

import logging
from typing import TypeVar

from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.launcher.protocol.selection import Selection
from airflow_mltrain.launcher.protocol.staging import fingerprint, is_marker, short_hash
from airflow_mltrain.launcher.protocol.successes import Listed, Success
from airflow_mltrain.model.errors import Refused
from airflow_mltrain.model.formats import Format, Unreadable
from airflow_mltrain.model.route import Route
from airflow_mltrain.model.urls import parse_url
from airflow_mltrain.storage.staging.disk import Disk
from airflow_mltrain.storage.staging.ends import Destination, save

from ..failover.sites import open_users
from ..places import as_on_node, open_place
from ..previous import signed
from .formats import Entry, key_of

log = logging.getLogger(__name__)
F = TypeVar("F", bound=Format)


class Shelf:
    def __init__(self, route: Route) -> None:
        assert route.record
        self._route, spec = route, route.first
        # The task's own folder is on the worker's disk, even if no target runs there.
        storage = open_users(route, route.record.parent) or Disk(route.record.parent)
        series = spec.task.series(spec.map_key)
        self.record = storage / spec.task.key
        self._entries = storage / paths.cache(series)
        self._successes = storage / paths.successes(series)

    def entry(self, key: str) -> Entry | None:
        return load(self._entries, f"{key}.json", Entry)

    def latest(self) -> Entry | None:
        return load(self._entries, paths.LATEST_IN_CACHE, Entry)

    def add(self, entry: Entry) -> None:
        store(self._entries, f"{key_of(entry.parts)}.json", entry)
        self.set_latest(entry)

    def set_latest(self, entry: Entry) -> None:
        store(self._entries, paths.LATEST_IN_CACHE, entry)

    def successes_at(self, output_uri: str) -> list[Listed]:
        listed = (Listed.parse(each.name) for each in self._successes.find(Selection()) or ())
        return [each for each in listed if each and each.place == short_hash(output_uri)]

    def add_success(self, listed: Listed, success: Success) -> None:
        save(self._successes, listed.name, success.to_json())

    def output(self, output_uri: str, finished: int) -> tuple[str, int]:
        """Give the fingerprint of what a success left, and the number of its files."""
        if any(each.finished > finished for each in self.successes_at(output_uri)):
            raise Refused(f"A later success has overwritten its output, {output_uri}.")
        files = self._open(output_uri).find(Selection()) or []
        if any(is_marker(each.name) for each in files):
            raise Refused(f"Something else is being written to its output, {output_uri}.")
        return fingerprint((it.name, it.size or 0, it.version) for it in files), len(files)

    def _open(self, output_uri: str) -> Destination:
        route, url = self._route, parse_url("output_uri", output_uri)
        # A target's own storage may need its own sign-in.
        for spec in (each.spec for each in route.targets):
            if spec.storage and url.is_within(as_on_node(spec, spec.storage)):
                place = open_place(spec, signed(spec, output_uri))
                break
        else:
            named = route.output_uri if route.output_uri == url else None
            place = open_users(route, named or signed(route.first, output_uri))
        if not place:
            raise Refused(f"Only the nodes can read its output, {output_uri}.")
        return place


def load(place: Destination, name: str, kind: type[F]) -> F | None:
    if (stored := place.load(name)) is None:
        return None
    try:
        return kind.read(stored)
    except Unreadable as error:
        log.warning("The cache passes over %s, since %s.", place.url / name, error)
        return None


def store(place: Destination, name: str, value: Format) -> None:
    save(place, name, value.to_text().encode())
