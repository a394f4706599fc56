"""What the Training page is told of the trial that `best_trial` chose."""

from typing import Literal

from msgspec import Struct

from .directions import Direction
from .formats import Finite, Format

CHOICES_KEY = "mltrain_choices"


class Choice(Struct, frozen=True, kw_only=True):
    """A result names no task, so its index, its output and its `last` value tell whose it is."""

    metric: str
    mode: Direction
    at: Literal["last", "best"]
    score: Finite
    last: float | None
    map_index: int
    output_uri: str | None


class Choices(Format, frozen=True):
    """The XCom `mltrain_choices`, of the task that called `best_trial`."""

    choices: list[Choice]
