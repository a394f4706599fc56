"""What one rank needs of the others. A job of one node is a team too."""

from __future__ import annotations

from typing import Any, Callable, Mapping, Sequence, TypeVar

from ..failure import PREEMPTED_STATUS, Failure
from ..protocol.report import Report
from ..records import Start

T = TypeVar("T")


class RankGone(Failure):
    def __init__(self, rank: int) -> None:
        super().__init__("preempted", f"Rank {rank} does not answer.", status=PREEMPTED_STATUS)


class Team:
    """As it stands, that of one node. `Leader` and `Follower` add the other ranks."""

    rank = 0

    def __init__(self, master: str) -> None:
        self.hosts = [master]
        """The address of each rank, once they have met."""
        self._handlers: dict[str, Callable[..., object]] = {}
        self._own: dict[str, object] = {}

    @property
    def has_leader(self) -> bool:
        """Whether rank 0 is still there."""
        return True

    def meet(self, start: Start) -> Start:
        """Wait for every rank, and return rank 0's `start`."""
        return start

    def agree(self, topic: str, value: T) -> T:
        """Return rank 0's `value`, which is JSON."""
        return value

    def serve(self, what: str, handler: Callable[..., object]) -> None:
        """Have `handler` answer when rank 0 asks for `what`. It takes JSON and gives JSON."""
        self._handlers[what] = handler

    def ask(
        self, what: str, arguments: Mapping[int, Sequence[object]], patience: float = float("inf")
    ) -> dict[int, Any]:
        """On rank 0, call these ranks' handlers side by side. One that is silent is `RankGone`."""
        assert self.rank == 0, "Only rank 0 asks."
        return {0: self._handlers[what](*arguments[0])} if 0 in arguments else {}

    def share(self, topic: str, value: object) -> None:
        """Tell rank 0 this rank's latest `value`, which is JSON. Any thread may."""
        self._own[topic] = value

    def shared(self, topic: str) -> dict[int, Any]:
        """On rank 0, the latest from each rank that has shared any."""
        return {0: self._own[topic]} if topic in self._own else {}

    def wait_for_all(self, stage: str) -> None:
        """Return when every rank has come to this `stage`."""

    def announce(self, failure: Failure) -> None:
        """Make the other ranks stop."""

    def gather(self, failure: Failure | None) -> Failure | None:
        """Say that this rank has ended. Rank 0 waits for all, and learns the first failure."""
        return failure

    def conclude(self, report: Report, status: int) -> tuple[Report, int]:
        """Return rank 0's report and exit code."""
        return report, status
