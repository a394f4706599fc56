"""What other tasks still want of a task's folder."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime

from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.launcher.protocol.selection import parents
from airflow_mltrain.launcher.protocol.successes import Listed, work_of
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.naming import KEY
from airflow_mltrain.model.urls import is_under, parse_url

from .folder import Folder
from .indexes import Pointer
from .parts import Part
from .storages import same_for_all_spellings
from .tasks import Task

_KEY = re.compile(KEY)
_PREVIOUS = "It is what PreviousOutput() gives the next run."
_CACHED = "It is what the cache gives the next run."


def located(uri: str | None) -> Iterator[tuple[str, str]]:
    """Give a key and a path in its folder, which are the same however a storage is reached."""
    if not uri:
        return
    for spelling in {uri, os.path.realpath(uri)} if uri.startswith("/") else {uri}:
        names = spelling.rstrip("/").split("/")
        for index, name in enumerate(names):
            if _KEY.fullmatch(name):
                yield name, "/".join(names[index + 1 :])


class Uses:
    """`busy` are the keys of the tasks that are recent or may be live."""

    def __init__(
        self,
        tasks: Collection[Task],
        busy: Collection[str],
        pointers: Collection[Pointer],
        staged: Iterable[str],
        cutoff: float,
    ) -> None:
        self._named: dict[str, dict[str, str]] = defaultdict(dict)
        self._once_read: dict[str, dict[str, str]] = defaultdict(dict)
        self._outputs: dict[str, str] = {}
        """By the `work` of the index of successes."""
        self._read_whole: dict[tuple[str, str, str], str] = {}
        self._name(self._named, staged, "It is the destination of a stage.")
        for task in tasks:
            for folder in task.folders:
                self._name(self._named, folder.writes, "A task names it as a place to write in.")
                if task.key in busy:
                    self._read_now(folder)
                else:
                    self._name(self._once_read, folder.reads, "A task names it as an input.")
        self._note_cache(tasks, pointers, cutoff)
        self._note_successes(tasks, busy, [each for each in pointers if each.listed])

    def of(self, folder: Folder, part: Part) -> str | None:
        """An output stays for an input only while that task is busy, or none could ever go."""
        places = [*self._named[folder.key].items()]
        if part.kind != "output":
            places += self._once_read[folder.key].items()
        elif why := self._outputs.get(work_of(folder.key, part.generation)):
            return why
        for path, why in places:
            if not path or is_under(path, part.path) or is_under(part.path, path):
                return why
        kind, bucket, path = same_for_all_spellings(folder.url)
        above = (self._read_whole.get((kind, bucket, each)) for each in parents(path))
        return next(filter(None, above), None)

    def _name(self, places: dict[str, dict[str, str]], uris: Iterable[str], why: str) -> None:
        for key, path in (place for uri in uris for place in located(uri)):
            places[key][path] = why

    def _read_now(self, folder: Folder) -> None:
        why = f"The task {folder.key}, which is recent or live, has it as an input."
        self._name(self._named, folder.reads, why)
        for uri in folder.reads:
            with suppress(BadArgument):
                self._read_whole[same_for_all_spellings(parse_url("inputs", uri))] = why

    def _keep(self, uri: str | None, why: str) -> None:
        self._outputs.update(dict.fromkeys(_works_at(uri), why))

    def _note_cache(
        self, tasks: Iterable[Task], pointers: Iterable[Pointer], cutoff: float
    ) -> None:
        series_of = {}
        for each in (it for it in pointers if not it.listed):
            series_of[each.output_uri] = each.series
            if each.name == paths.LATEST_IN_CACHE:
                self._keep(each.output_uri, _CACHED)
        hits = [hit for task in tasks for folder in task.folders for hit in folder.hits.values()]
        newest = {}
        for hit in sorted(hits, key=lambda each: each.time):
            if hit.time > cutoff:
                self._keep(hit.output_uri, f"The cache gave it out at {clock.show(hit.time)}.")
            if series := series_of.get(hit.output_uri):
                newest[series] = hit
        for hit in newest.values():
            self._keep(hit.output_uri, _CACHED)

    def _note_successes(
        self, tasks: Iterable[Task], busy: Collection[str], pointers: list[Pointer]
    ) -> None:
        """A run may be dated ahead. And a clear of the latest must find what that went on from."""
        now = clock.to_order(datetime.fromtimestamp(clock.now(), UTC))
        newest, latest = {}, set()
        for each in sorted(pointers, key=lambda it: it.listed or ()):
            newest[each.series, each.name < now] = each
        for each in newest.values():
            assert each.listed
            latest.add(each.listed.work)
            self._outputs[each.listed.work] = _PREVIOUS
            self._keep(each.output_uri, _PREVIOUS)
        outputs = {each.name: each.output_uri for each in pointers}
        for task in tasks:
            is_open = task.key in busy or not task.has_succeeded
            if is_open or work_of(task.key, task.generation) in latest:
                for choice in filter(
                    None, (it.choices.get(task.generation) for it in task.folders)
                ):
                    if listed := Listed.parse(choice.entry or ""):
                        why = f"The task {task.key} has it as its PreviousOutput()."
                        self._outputs.setdefault(listed.work, why)
                        for work in _works_at(outputs.get(listed.name)):
                            self._outputs.setdefault(work, why)


def _works_at(uri: str | None) -> list[str]:
    return [work_of(key, path.partition("/")[0]) for key, path in located(uri)]
