"""Takes a task's work from one target's storage to another's, and to where the user asked."""

from .fitting import fitted, keeps_work, say_what_stays_behind
from .output import deliver
from .work import carry, hand_back, is_away

__all__ = [
    "carry",
    "deliver",
    "fitted",
    "hand_back",
    "is_away",
    "keeps_work",
    "say_what_stays_behind",
]
