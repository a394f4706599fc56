"""A sweep's decisions, in numbered pages that are each written once, so racing waiters collide.

As in a Fenwick tree, page 12 repeats pages 9 to 11, and page 8 all before it. So any waiter reads
the whole ledger in about 2 log2(pages) requests, with no listing and no memory.
"""

from collections.abc import Callable

from airflow_mltrain.model.errors import AskAgain, Refused
from airflow_mltrain.model.formats import SAME_RELEASE, Format, OtherVersion, Unreadable
from airflow_mltrain.storage.store import Objects

from .halving import Entry

_MOST_COLLISIONS = 8


class Page(Format, frozen=True):
    entries: list[Entry]


class Ledger:
    def __init__(self, store: Objects) -> None:
        self._store = store
        self._pages: dict[int, list[Entry]] = {0: []}
        """Those that together hold each entry once."""

    def add(self, decide: Callable[[list[Entry]], list[Entry]]) -> list[Entry]:
        """Add what follows from all entries so far, and give them all."""
        for _ in range(_MOST_COLLISIONS):
            self._catch_up()
            if not (new := decide(entries := self._entries_after(0))):
                return entries
            number = max(self._pages) + 1
            page = Page(self._entries_after(number - _span(number)) + new)
            if self._store.create(_name(number), page.to_text().encode()):
                return entries + new
        raise AskAgain("Many trials are being compared at once, and this one waits its turn.")

    def _entries_after(self, number: int) -> list[Entry]:
        return [each for at, page in self._pages.items() if at > number for each in page]

    def _catch_up(self) -> None:
        known = max(self._pages)
        step = 1
        while self._take(known + step):
            known += step
            step = _span(known)
        while step := step // 2:
            known += step * self._take(known + step)

    def _take(self, number: int) -> bool:
        if (stored := self._store.read(_name(number))) is None:
            return False
        try:
            page = Page.read(stored)
        except Unreadable as error:
            fix = f"Delete the folder {self._store.url}, and with it those decisions."
            raise Refused(
                f"{self._store.url / _name(number)} tells which trials were stopped, and {error}.",
                SAME_RELEASE if isinstance(error, OtherVersion) else fix,
            ) from None
        self._pages = {at: it for at, it in self._pages.items() if at <= number - _span(number)}
        self._pages[number] = page.entries
        return True


def _span(number: int) -> int:
    """How many pages this one stands for."""
    return number & -number


def _name(number: int) -> str:
    return f"{number:06d}.json"
