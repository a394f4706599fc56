"""Removes parts so that neither a kill nor a task that starts meanwhile meets half of one.

First goes what leads to a part: its manifests, or its entries in the indexes. Then we look at
everything again. A job writes before it reads, so one that has seen those is seen in turn, and
they are put back. Only then do the files go.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from airflow_mltrain.launcher.protocol.staging import MARKER
from airflow_mltrain.lifecycle.service import PROBLEMS

from .folder import Folder
from .indexes import Pointer
from .parts import ARE_MARKED, GOING
from .storages import Storage
from .survey import Survey, Verdict
from .uses import located

Outcome = Literal["found", "done", "kept", "failed"]

_CHANGED = "Its task's folder changed while it was being cleaned."


class Ending(NamedTuple):
    outcome: Outcome
    detail: str = ""


class Removal:
    def __init__(self, pointers: Sequence[Pointer]) -> None:
        self.endings: dict[str, Ending] = {}
        """By a part's URL."""
        self._withdrawn: dict[str, list[tuple[Storage, str, bytes]]] = defaultdict(list)
        self._pointers = defaultdict(list)
        for each in pointers:
            for place in located(each.output_uri):
                self._pointers[place].append(each)

    def remove(self, due: Sequence[Verdict], look_again: Callable[[], Survey]) -> Survey:
        """Give the second look."""
        for folder, verdicts in _by_folder(list(filter(self._leads_to, due))):
            self._act(self._withdraw, folder, verdicts)
        survey = look_again()
        now = {each.url: each for each in survey.verdicts()}
        still_due = []
        for each in (it for it in due if it.url not in self.endings):
            if not (again := now.get(each.url)):
                self._end_of_the_unseen(each, survey)
            elif again.why_kept:
                self.endings[each.url] = Ending("kept", again.why_kept)
            else:
                still_due.append(again)
        self._put_back()
        for folder, verdicts in _by_folder(still_due):
            self._act(self._delete, folder, verdicts)
            self._put_back(verdicts)
        return survey

    def _end_of_the_unseen(self, verdict: Verdict, survey: Survey) -> None:
        """A series may have had nothing but manifests."""
        key = verdict.task.key
        is_gone = key in survey.tasks and key not in survey.busy and not survey.errors
        self.endings[verdict.url] = Ending("done") if is_gone else Ending("kept", _CHANGED)

    def _act(self, step: Callable[[Verdict], None], folder: Folder, all_: list[Verdict]) -> None:
        is_as_seen = None
        for each in all_:
            try:
                if is_as_seen is None:
                    is_as_seen = folder.storage.listing(folder.key) == folder.listing
                if is_as_seen:
                    step(each)
                else:
                    self.endings[each.url] = Ending("kept", _CHANGED)
            except PROBLEMS as error:
                self.endings[each.url] = Ending("failed", str(error))

    def _leads_to(self, verdict: Verdict) -> list[tuple[Storage, str]]:
        _, folder, part, _ = verdict
        leads = [(folder.storage, f"{folder.key}/{part.path}/{name}") for name in part.manifests]
        return leads + [(each.storage, each.path) for each in self._pointers[folder.key, part.path]]

    def _withdraw(self, verdict: Verdict) -> None:
        for storage, name in self._leads_to(verdict):
            if content := storage.load(name):
                self._withdrawn[verdict.url].append((storage, name, content))
                storage.delete([name])

    def _delete(self, verdict: Verdict) -> None:
        _, folder, part, _ = verdict
        storage, path = folder.storage, f"{folder.key}/{part.path}"
        marker = [f"{path}/{MARKER}"] if part.kind in ARE_MARKED else []
        for name in marker:
            storage.create(name, GOING)
        self._withdrawn.pop(verdict.url, None)
        storage.delete(f"{path}/{name}" for name in part.content)
        storage.delete(marker)
        self.endings[verdict.url] = Ending("done")

    def _put_back(self, among: Sequence[Verdict] | None = None) -> None:
        for url in list(self.endings) if among is None else [each.url for each in among]:
            if self.endings[url].outcome == "done":
                continue
            try:
                for storage, name, content in self._withdrawn.pop(url, ()):
                    storage.create(name, content)
            except PROBLEMS as error:
                self.endings[url] = Ending("failed", str(error))


def _by_folder(verdicts: Sequence[Verdict]) -> Iterator[tuple[Folder, list[Verdict]]]:
    return ((folder, list(group)) for folder, group in groupby(verdicts, lambda it: it.folder))
