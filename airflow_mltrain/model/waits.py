"""Something to wait for, one look at a time."""

from typing import Any, ClassVar, NamedTuple

from msgspec import Struct

from .formats import Json
from .status import Pending


class Done(NamedTuple):
    value: Any = None
    """Plain JSON."""


class Wait(Struct, dict=True):
    """Its fields go into a trigger's row, so they hold no secret.

    A wait may be restarted from its first state, and two copies of it may run at once.
    """

    KIND: ClassVar[str]
    """Its stored name, by which `lifecycle/waiting.py` or a backend's description finds it."""
    OUTLIVES_TRY: ClassVar[bool] = True
    """Whether later tries and tasks use what it waits for, as they do a pool."""
    is_in_triggerer = False
    """A worker may reach what a triggerer cannot. The trigger sets this, and it is not stored."""

    @property
    def has_untried_connection(self) -> bool:
        """Whether its `conn_id` may be mistyped, since nothing has been made with it yet."""
        return False

    def step(self, interval: float) -> Pending | Done:
        """Look once, and never sleep. The next look is about `interval` seconds away."""
        raise NotImplementedError

    def abandon(self) -> Pending | None:
        """Take a step toward stopping what is waited for, since nobody will wait any longer."""
        return None

    def progress(self) -> Json | None:
        """Give what the UI should show, if it has changed."""
        return None
