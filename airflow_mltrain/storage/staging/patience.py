"""Keeps a stage from waiting in silence, or for long, on storage that has stopped answering."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator

from airflow_mltrain.model.errors import Refused, Unavailable

log = logging.getLogger(__name__)

REPORT_SECONDS = 10.0
TIDY_SECONDS = 10.0


@contextlib.contextmanager
def reporting(state: Callable[[], str]) -> Iterator[None]:
    """Log this now and then, from a thread that no request can hold up."""
    is_over = threading.Event()

    def report() -> None:
        while not is_over.wait(REPORT_SECONDS):
            log.info("%s", state())

    threading.Thread(target=report, daemon=True).start()
    try:
        yield
    finally:
        is_over.set()


def tidy_up(step: Callable[[], None]) -> None:
    """Take a step that the next stage can do without, if storage lets it be taken soon."""

    def attempt() -> None:
        with contextlib.suppress(Refused, Unavailable):
            step()

    (thread := threading.Thread(target=attempt, daemon=True)).start()
    thread.join(TIDY_SECONDS)
