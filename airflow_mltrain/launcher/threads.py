"""Background work. Every thread is a daemon, so that none can keep a paid node alive."""

from __future__ import annotations

import threading
from contextvars import ContextVar, copy_context
from typing import Callable, Iterable, TypeVar

T = TypeVar("T")

_abandoned: ContextVar[threading.Event] = ContextVar("abandoned")


class Abandoned(Exception):
    """Nobody waits for this work any more."""


def check_wanted() -> None:
    """Call it between the steps of a long work, so that one which was abandoned ends."""
    if (abandoned := _abandoned.get(None)) and abandoned.is_set():
        raise Abandoned


def start_abandonable(work: Callable[[], None]) -> Callable[[], None]:
    """Give the function that abandons it, with all that it does `in_parallel`."""
    abandoned = threading.Event()

    def run() -> None:
        _abandoned.set(abandoned)
        work()

    threading.Thread(target=run, daemon=True).start()
    return abandoned.set


class Periodic:
    """Calls `step` until stopped. A step that fails is reported, and tried again next time."""

    def __init__(
        self,
        step: Callable[[], None],
        interval: float,
        on_error: Callable[[Exception], None],
        delay: float | None = None,
    ) -> None:
        """The first step comes after `delay`, which is by default the interval."""

        def repeat() -> None:
            failures, pause = 0, interval if delay is None else delay
            while not self._stopped.wait(pause):
                try:
                    step()
                    failures = 0
                except Exception as error:
                    if not failures:
                        on_error(error)
                    failures += 1
                pause = min(interval * 2 ** min(failures, 10), max(interval, 30))

        self._stopped = threading.Event()
        self._thread = threading.Thread(target=repeat, daemon=True)
        self._thread.start()

    def stop(self, patience: float | None = None) -> None:
        """Returns when no step is under way, or after `patience`."""
        self._stopped.set()
        self._thread.join(patience)


def in_background(
    work: Callable[[], None], on_error: Callable[[Exception], None]
) -> threading.Thread:
    """Start work that may hang, so that the caller decides how long to wait for it."""

    def run() -> None:
        try:
            work()
        except Exception as error:
            on_error(error)

    (thread := threading.Thread(target=run, daemon=True)).start()
    return thread


def in_parallel(work: Callable[[T], object], items: Iterable[T], width: int = 16) -> None:
    """Do `work` on each item. After an error, start no more and raise it."""
    waiting = list(items)[::-1]
    errors: list[Exception] = []

    def drain() -> None:
        while not errors:
            try:
                item = waiting.pop()
            except IndexError:
                return
            try:
                check_wanted()
                work(item)
            except Exception as error:
                errors.append(error)

    count = min(width, len(waiting)) - 1
    threads = [
        threading.Thread(target=copy_context().run, args=[drain], daemon=True) for _ in range(count)
    ]
    for thread in threads:
        thread.start()
    drain()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]
