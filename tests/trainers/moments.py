"""When a trainer is killed."""

import itertools
import random
from dataclasses import dataclass

FRESH = 10
"""A checkpoint that was finished this many seconds before a kill may not be lost."""
SLOW = 5.5


@dataclass(frozen=True)
class Moment:
    """The kill comes `delay` seconds after a mark, which is the end of a save unless said here."""

    delay: float
    saves: int
    """Which save of this start. With 0, the mark is the start of the process."""
    place: int | None = None
    """Which of the library's places that save stops at."""
    pause: float = 0
    """How long it stops there. With 0 it never goes on, and the stop is the mark."""
    rests: bool = False
    """Whether the trainer saves no more after the mark, as in a long evaluation."""

    @property
    def is_inside_slow_save(self):
        return self.place is not None and not self.pause and self.delay > 5


def ten_moments(seed, places):
    """The first demands the most, so that a shorter run may take only the first few."""
    dice = random.Random(seed)
    place = itertools.cycle(range(places) or [None])

    def inside(shortest, longest):
        delay, saves = dice.uniform(shortest, longest), dice.randint(2, 3)
        return Moment(delay, saves, next(place), rests=not places)

    first = [
        inside(FRESH + 0.5, FRESH + 2),
        Moment(dice.uniform(FRESH + 3, FRESH + 5), saves=1),
        inside(SLOW, 8),
    ]
    rest = [
        inside(SLOW, 8),
        inside(FRESH + 0.5, FRESH + 2),
        inside(0, 1),
        Moment(FRESH + 0.5, saves=1, place=next(place), pause=SLOW + 1, rests=True),
        Moment(dice.uniform(0, 1), saves=dice.randint(1, 2)),
        Moment(dice.uniform(1, 6), saves=1),
        Moment(dice.uniform(0, 3), saves=0),
    ]
    return first + dice.sample(rest, len(rest))
