"""One look at the storages, and for each part of an old task, why it has to stay."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from re import fullmatch
from typing import NamedTuple

from airflow_mltrain.lifecycle.service import PROBLEMS, Service
from airflow_mltrain.model.naming import KEY

from .folder import Folder, destinations
from .indexes import Pointer, pointers_in
from .parts import Part
from .storages import Storage, in_threads
from .tasks import Services, Task
from .uses import Uses


@dataclass(frozen=True)
class Terms:
    cutoff: float
    """What was last written before this is old."""
    deployment: str
    outputs: bool
    adopt: bool
    service: Service | None

    def why_not_ours(self, deployment: str | None) -> str | None:
        if deployment is None and not self.adopt:
            return "It does not say which Airflow made it. If this one did, use --adopt."
        is_ours = deployment in (None, self.deployment)
        return None if is_ours else "It belongs to another [mltrain] deployment."


class Verdict(NamedTuple):
    task: Task
    folder: Folder
    part: Part
    why_kept: str | None

    @property
    def url(self) -> str:
        return str(self.folder.url / self.part.path)


class Survey:
    """`known` are entries that an earlier look saw, and that may have been withdrawn since."""

    def __init__(
        self, storages: Sequence[Storage], terms: Terms, known: Sequence[Pointer] = ()
    ) -> None:
        self._terms, self._services = terms, Services(terms.service)
        self.errors: list[str] = []
        self.pointers = list(known)
        self._staged: list[str] = []
        folders = defaultdict(list)
        for storage in storages:
            for folder in self._read(storage):
                folders[folder.key].append(folder)
        self._is_whole = not self.errors
        self.tasks = {key: Task(key, found) for key, found in folders.items()}
        self.busy = {key: why for key, it in self.tasks.items() if (why := self._why_busy(it))}

    def verdicts(self) -> Iterator[Verdict]:
        terms, tasks = self._terms, self.tasks.values()
        uses = Uses(tasks, self.busy, self.pointers, self._staged, terms.cutoff)
        no_outputs = self._why_no_outputs()
        for task in (each for each in tasks if each.written <= terms.cutoff):
            whole = self._why_not_ours(task) or self.busy.get(task.key)
            for folder in task.folders:
                for part in folder.parts:
                    why = whole or part.obstacle or uses.of(folder, part)
                    yield Verdict(
                        task, folder, part, why or (no_outputs if part.kind == "output" else None)
                    )

    def _read(self, storage: Storage) -> list[Folder]:
        def read(key: str) -> Folder | None:
            try:
                return Folder(storage, key)
            except PROBLEMS as error:
                self.errors.append(str(error))
            except (AttributeError, TypeError, ValueError) as error:
                self.errors.append(f"A record in {storage.url / key} is damaged: {error}.")
            return None

        top = []
        try:
            top = storage.top()
            self._staged += destinations(top)
            self.pointers += pointers_in(storage, top) if self._terms.outputs else []
        except PROBLEMS as error:
            self.errors.append(str(error))
        return list(filter(None, in_threads(read, (name for name in top if fullmatch(KEY, name)))))

    def _why_not_ours(self, task: Task) -> str | None:
        return self._terms.why_not_ours(task.note.deployment if task.note else None)

    def _why_busy(self, task: Task) -> str | None:
        if task.written > self._terms.cutoff:
            return "Its task has run again."
        if doubt := task.doubt:
            return doubt
        # Another Airflow's connections are not ours to use.
        if why := self._why_not_ours(task):
            return None if task.has_ended else why
        if task.has_ended and not any(self._may_go(it) for at in task.folders for it in at.parts):
            return None
        try:
            return self._services.objection(task) or task.may_be_waiting()
        except PROBLEMS as error:
            self.errors.append(why := f"A service cannot say which of its jobs are live. {error}")
            return why

    def _may_go(self, part: Part) -> bool:
        return self._terms.outputs or part.kind != "output"

    def _why_no_outputs(self) -> str | None:
        if not self._terms.outputs:
            return "Outputs go only with --outputs."
        if not self._is_whole:
            return "Not all of the storage could be read, so it may be in use."
        folders = [folder for task in self.tasks.values() for folder in task.folders]
        if any(it.is_of_a_later_release for it in folders) or any(
            it.is_of_a_later_release for it in self.pointers
        ):
            return "A later release uses this storage, and may need it. Clean with that release."
        return None
