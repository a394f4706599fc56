"""The numbered turns in a task's own storage. Each is written once, so racing workers collide."""

from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.model.errors import Refused
from airflow_mltrain.model.formats import SAME_RELEASE, Format, Json, OtherVersion, Unreadable
from airflow_mltrain.model.naming import Generation
from airflow_mltrain.model.status import Usage
from airflow_mltrain.storage.store import Objects, require_conditional_put

from ..progress import Progress
from ..task_note import TaskNote
from ..waiting import LONGEST_OUTAGE_ON_A_WORKER, persist
from .turns import Outcome, Turn

F = TypeVar("F", bound=Format)
T = TypeVar("T")


class Ledger:
    """Every call waits while the storage is away, since nothing may be decided without it."""

    def __init__(
        self, open_store: Callable[[], Objects], patience: float = LONGEST_OUTAGE_ON_A_WORKER
    ) -> None:
        self._patience = patience
        self._store = self._ask(open_store)

    def latest(self) -> Turn | None:
        """Numbers have no gaps, so a few reads find the last, and no listing has to be trusted."""
        beyond = 1
        while self.has(beyond):
            beyond *= 2
        known = beyond // 2
        last = known + bisect_left(range(known + 1, beyond), True, key=lambda n: not self.has(n))
        return self.turn(last) if last else None

    def turn(self, number: int) -> Turn | None:
        return self._read(Turn, paths.turn(number))

    def has(self, number: int) -> bool:
        return self._ask(lambda: self._store.read(paths.turn(number))) is not None

    def begin(self, turn: Turn) -> Turn:
        """Give the turn that has this number, which may be another worker's."""
        return self._first(turn, paths.turn(turn.number))

    def outcome(self, turn: Turn) -> Outcome | None:
        if turn.passed_over:
            return Outcome(ended=turn.began, sequel="move", failure=turn.passed_over)
        return self._read(Outcome, paths.turn(turn.number, "outcome"))

    def end(self, number: int, outcome: Outcome, progress: Json | None) -> None:
        name = paths.turn(number, "outcome")
        if progress and not self._read(Outcome, name):
            text = Progress.read(progress).to_text().encode()
            self._ask(lambda: self._store.write(paths.TURNS_PROGRESS, text))
        self._first(outcome, name)

    def lease_usage(self, turn: Turn) -> Usage | None:
        return self._read(Usage, paths.turn(turn.number, "lease"))

    def end_lease(self, number: int, usage: Usage) -> None:
        self._first(usage, paths.turn(number, "lease"))

    def progress(self) -> Progress | None:
        """What the page showed as the last job ended. Airflow empties its XComs for each try."""
        with suppress(Unreadable):
            return Progress.read(self._ask(lambda: self._store.read(paths.TURNS_PROGRESS)))
        return None

    def leave(self, generation: Generation, note: TaskNote) -> None:
        name = paths.task_note(generation.token)
        self._ask(lambda: self._store.write(name, note.to_text().encode()))

    def require_conditional_put(self) -> None:
        self._ask(lambda: require_conditional_put(self._store, paths.TURNS_PROBE))

    def _first(self, value: F, name: str) -> F:
        """A write whose reply was lost seems to collide with itself, so the content decides."""
        if self._ask(lambda: self._store.create(name, value.to_text().encode())):
            return value
        return self._read(type(value), name) or self._first(value, name)

    def _read(self, kind: type[F], name: str) -> F | None:
        if (stored := self._ask(lambda: self._store.read(name))) is None:
            return None
        try:
            return kind.read(stored)
        except Unreadable as error:
            fix = "See with `mltrain jobs list` that no job of this task is live. Then delete the "
            fix += f"folder {self._store.url / paths.TURNS}, and clear the task."
            raise Refused(
                f"{self._store.url / name} tells where the task's job is, and {error}.",
                SAME_RELEASE if isinstance(error, OtherVersion) else fix,
            ) from None

    def _ask(self, call: Callable[[], T]) -> T:
        return persist(call, self._patience)
