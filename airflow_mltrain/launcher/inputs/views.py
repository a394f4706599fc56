"""Tells whether two copies of an input hold the same data, though each store has its versions."""

from __future__ import annotations

from typing import NamedTuple


class View(NamedTuple):
    """How one start saw one input."""

    common: str
    """A hash of the places of all its copies, and of its files' sizes."""
    place: str
    written: float
    """When its newest file was."""
    seen: float

    def is_a_copy_of(self, earlier: View) -> bool:
        """Sizes alone do not tell: new shards of a fixed shape have those of the old."""
        is_alike = self.common == earlier.common and self.place != earlier.place
        return is_alike and self.written <= earlier.seen
