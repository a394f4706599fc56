"""What the waiters of one process share, so that more jobs do not mean more requests."""

import threading
from collections import defaultdict
from weakref import WeakKeyDictionary

from airflow_mltrain.backends.base import JobBackend
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import Unavailable
from airflow_mltrain.model.status import JobStatus, Scope


class Listing:
    """The live jobs of one scope, from one list request."""

    def __init__(self) -> None:
        self._refreshing = threading.Lock()
        self._latest: tuple[float, dict[str, list[JobStatus]] | Unavailable] = (float("-inf"), {})
        self._answered = float("-inf")

    def jobs(
        self, backend: JobBackend, scope: Scope, key: str, max_age: float
    ) -> tuple[float, list[JobStatus]] | None:
        """Give the time of the request and this key's jobs, or None while another thread asks."""
        # Aged from its request, a slow list would be too old on arrival, and never be shared.
        if not 0 <= clock.now() - self._answered < max_age:
            # Waiting for a request that hangs would tie up every thread of the triggerer.
            if not self._refreshing.acquire(blocking=False):
                return None
            try:
                self._refresh(backend, scope)
            finally:
                self._refreshing.release()
        asked, answer = self._latest
        if isinstance(answer, Unavailable):
            raise Unavailable(str(answer), answer.retry_after)
        return asked, answer.get(key, [])

    def _refresh(self, backend: JobBackend, scope: Scope) -> None:
        asked, by_key = clock.now(), defaultdict(list)
        try:
            for status in backend.statuses(scope):
                by_key[status.job.identity.key].append(status)
        except Unavailable as error:
            self._latest, self._answered = (asked, error), clock.now()
            raise
        self._latest, self._answered = (asked, by_key), clock.now()


_lock = threading.Lock()
_listings: WeakKeyDictionary[JobBackend, dict[object, Listing]] = WeakKeyDictionary()
_next_log_turn: WeakKeyDictionary[JobBackend, float] = WeakKeyDictionary()
_MOST_SCOPES = 1024
record_outages: WeakKeyDictionary[JobBackend, dict[str | None, float]] = WeakKeyDictionary()
"""When each bucket or folder last did not answer. All waiters together would fill the threads."""


def listing(backend: JobBackend, scope: Scope) -> Listing:
    with _lock:
        by_scope = _listings.setdefault(backend, {})
        # Each run's lease is a scope, and a triggerer lives for months.
        if len(by_scope) > _MOST_SCOPES:
            del by_scope[next(iter(by_scope))]
        return by_scope.setdefault(frozenset(scope.items()), Listing())


def log_turn(backend: JobBackend) -> float:
    """Hand out evenly spaced times at which to read a log, first come, first served."""
    with _lock:
        turn = max(_next_log_turn.get(backend, 0.0), clock.now())
        _next_log_turn[backend] = turn + 60 / backend.log_reads_per_minute
        return turn
