"""Finds what `PreviousOutput` means, in the index that each success adds to."""

import logging
from dataclasses import replace

from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.launcher.protocol.selection import Selection
from airflow_mltrain.launcher.protocol.successes import Listed, Success
from airflow_mltrain.model.errors import BadArgument, Refused
from airflow_mltrain.model.formats import Format
from airflow_mltrain.model.inputs import argument_of
from airflow_mltrain.model.launch import successes_of
from airflow_mltrain.model.naming import Generation
from airflow_mltrain.model.spec import JobSpec
from airflow_mltrain.model.urls import Url, parse_url

from .places import open_place

log = logging.getLogger(__name__)


class Choice(Format, frozen=True):
    entry: str | None
    """Its name in the index."""


class _Index:
    def __init__(self, spec: JobSpec) -> None:
        self.argument = argument_of(spec.previous_outputs[0])
        urls = successes_of(spec), spec.records
        index, records = (url and open_place(spec, url) for url in urls)
        if not (index and records):
            fault = f"needs a storage that Airflow can open, and this task's is {spec.storage}."
            raise BadArgument(self.argument, "PreviousOutput()", fault, "Give storage= a bucket.")
        self.url, self._place, self._records, self._order = index.url, index, records, spec.order
        listed = (Listed.parse(file.name) for file in index.find(Selection()) or ())
        self._entries = {each.name: each for each in listed if each}

    def choose(self, generation: Generation) -> str | None:
        """Every job of a generation gets the same answer."""
        name = paths.previous(generation.token)
        if (stored := self._records.load(name)) is None:
            earlier = (each for each in self._entries.values() if each.order < self._order)
            newest = max(earlier, default=None)
            self._records.create(name, Choice(newest.name if newest else None).to_text().encode())
            stored = self._records.load(name)  # Another worker's choice may have come first.
        return Choice.read(stored).entry

    def read(self, entry: str) -> Success:
        try:
            return Success.from_json(self._place.load(entry) or b"")
        except ValueError as error:
            problem = f"{self.argument} is the success {self.url / entry}, and {error}."
            raise Refused(problem, "Delete it if it is there, and clear this task.") from None

    def is_overwritten(self, entry: str) -> bool:
        own, others = self._entries[entry], self._entries.values()
        return any(each.place == own.place and each.finished > own.finished for each in others)


def chosen_output(spec: JobSpec, generation: Generation) -> Url | None:
    """What a job that exists was given."""
    index = _Index(spec)
    entry = index.choose(generation)
    return signed(spec, index.read(entry).output_uri) if entry else None


def previous_output(spec: JobSpec, generation: Generation) -> Url | None:
    """What a new job gets. An output that is no longer as it was stored is refused."""
    index = _Index(spec)
    if not (entry := index.choose(generation)):
        log.info("%s is absent: this task has no success in an earlier run.", index.argument)
        return None
    success = index.read(entry)
    url = signed(spec, success.output_uri)
    about = f"{index.argument} is the output of run {success.run_id}, {url}"
    if index.is_overwritten(entry):
        fix = "Give each run its own output_uri, like '…/{{ ds }}', and clear that run's task."
        raise Refused(f"{about}, which another success has overwritten since.", fix)
    if (left := _count_files(spec, url)) is not None and left < max(1, success.files):
        raise Refused(
            f"{about}, which has {left} of its {success.files} file(s) left.",
            f"Train that run again, or delete {index.url / entry} to go on from the success "
            "before it. Then clear this task.",
        )
    log.info("%s", about)
    return url


def signed(spec: JobSpec, uri: str) -> Url:
    """The index holds no signature, and the task's own may open the same container."""
    url = parse_url("output_uri", uri)
    for own in (spec.output_uri, spec.storage):
        if own and own.query and replace(own, path=url.path) == url:
            return replace(url, query=own.query)
    return url


def _count_files(spec: JobSpec, url: Url) -> int | None:
    try:
        place = open_place(spec, url)
        return len(place.find(Selection()) or ()) if place else None
    except Refused:
        return None  # The node may have rights that we lack.
