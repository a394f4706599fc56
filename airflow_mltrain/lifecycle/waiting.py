"""One poll step for every kind of wait, whether a worker, a sensor or a trigger takes it."""

import logging
import pkgutil
from collections.abc import Callable
from typing import Any, Self, TypeVar

import msgspec

from airflow_mltrain import backends
from airflow_mltrain.config.lookups import PATIENCE, NotFound, doubting
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import (
    AskAgain,
    BadArgument,
    Reason,
    Refused,
    SignInExpired,
    TimedOut,
    TrainingFailed,
    Unavailable,
)
from airflow_mltrain.model.formats import SAME_RELEASE, Handle, Json
from airflow_mltrain.model.status import Pending
from airflow_mltrain.model.units import show_duration
from airflow_mltrain.model.waits import Done, Wait

from .tracking.run import Tracked

log = logging.getLogger(__name__)
T = TypeVar("T")

LONGEST_OUTAGE = 3600.0
LONGEST_OUTAGE_ON_A_WORKER = 900.0
_LONGEST_BACKOFF = 60.0
_LONGEST_LOOKUP_BACKOFF = 15.0
_TIME_TO_STOP = 40.0  # Batch lets a pool be resized only once in 30 seconds.
_MAY_BE_AWAY = "Airflow also says so while its secrets backend is failing, so we will ask again."

# Stored triggers hold these names, so a class may move but its name here stays.
_KINDS = {
    "job": f"{__package__}.watch:JobWatch",
    "lease-end": f"{__package__}.failover.waits:LeaseEnd",
    "pause": f"{__package__}.failover.waits:Pause",
    "pool-ready": f"{__package__}.leases:PoolReady",
    "pool-release": f"{__package__}.leases:PoolRelease",
    "pool-vacant": f"{__package__}.leases:PoolVacant",
    "turn": f"{__package__}.failover.watch:TurnWatch",
}


class Outage:
    """Backs off while a service cannot answer, and gives up in the end."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self.began: float | None = None
        self.not_found_since: float | None = None
        self.believes_not_found = True
        """Whether a name that stays missing for a short while is taken for a mistake."""

    def delay_after(self, error: Unavailable) -> float:
        if isinstance(error, AskAgain):
            log.info("%s", error)
            return 1.0
        if isinstance(error, SignInExpired):
            backends.forget()
        if isinstance(error, NotFound):
            self._doubt(error)
        else:
            self.not_found_since = None
            if self.began is None:
                log.warning("The service cannot answer now, so we will ask again. %s", error)
        if self.began is None:
            self.began = clock.now()
        lasted = clock.now() - self.began
        if lasted > self._limit:
            raise TrainingFailed(
                Reason.LOST,
                f"The service has not answered for {show_duration(lasted)}: {error}",
                fix="Check the connection and the service's status page. A retry attaches "
                "to whatever is still running, and that stops at its own time limit in any case.",
            ) from error
        longest = _LONGEST_BACKOFF if self.not_found_since is None else _LONGEST_LOOKUP_BACKOFF
        return max(error.retry_after or 0, min(max(1.0, lasted / 2), longest))

    def _doubt(self, error: NotFound) -> None:
        if self.not_found_since is None:
            self.not_found_since = clock.now()
            log.warning("%s %s", error, _MAY_BE_AWAY)
        if self.believes_not_found and clock.now() - self.not_found_since >= PATIENCE:
            raise error

    def end(self) -> None:
        if self.began is not None:
            log.info("The service answers again.")
        self.began = self.not_found_since = None


def persist(step: Callable[[], T | Pending], limit: float = LONGEST_OUTAGE_ON_A_WORKER) -> T:
    """Repeat a short, idempotent step in this process until it gives a value."""
    outage, shown = Outage(limit), ""
    while True:
        try:
            with doubting():
                answer = step()
        except Unavailable as error:
            clock.sleep(outage.delay_after(error))
            continue
        outage.end()
        if not isinstance(answer, Pending):
            return answer
        if answer.detail and answer.detail != shown:
            log.info("%s", shown := answer.detail)
        clock.sleep(1.0 if answer.after is None else answer.after)


def looked_up(read: Callable[[], T], was_found: bool = False) -> T:
    """Give what `read` makes of connections or Variables, once Airflow finds them."""
    outage = Outage(LONGEST_OUTAGE_ON_A_WORKER)
    outage.believes_not_found = not was_found
    while True:
        try:
            with doubting():
                return read()
        except NotFound as error:
            clock.sleep(outage.delay_after(error))


class _StoredPoller(Handle, frozen=True, tag="wait"):
    FIX = "Clear the task."

    wait_kind: str = msgspec.field(name="for")
    state: Any
    """The fields of a `Wait` of that kind."""
    poll_interval: float
    deadline: float | None
    began: float
    outage_began: float | None
    shown: str
    tracked: Tracked | msgspec.UnsetType = msgspec.UNSET


class Poller:
    """Paces a wait, sits out outages, and ends it at `deadline`."""

    def __init__(self, wait: Wait, poll_interval: float, deadline: float | None = None) -> None:
        self.wait = wait
        self.deadline = deadline
        self._poll_interval = poll_interval
        self._began = clock.now()
        self.outage = Outage(LONGEST_OUTAGE)
        self.outage.believes_not_found = wait.has_untried_connection
        self.could_not_stop = False
        self.tracked: Tracked | None = None
        """The MLflow run that whoever polls is to keep in step."""
        self._shown = ""

    def poll(self) -> float | Done:
        """Take one step. A number is the seconds until the next."""
        try:
            return self.look()
        except Refused:
            self.abandon()
            raise

    def look(self) -> float | Done:
        """As `poll`, for a process whose refusal stops nothing, since another may be let in."""
        answer = self._step()
        if isinstance(answer, Done) or self.deadline is None:
            return answer
        if (left := self.deadline - clock.now()) <= 0:
            self.abandon()
            raise TimedOut(f"The task's time ran out at {clock.show(self.deadline)}.")
        return min(answer, left)

    def abandon(self) -> None:
        self.could_not_stop = not stop_quietly(self.wait.abandon)

    def _step(self) -> float | Done:
        # What has lasted long is unlikely to end within the second, so polls start fast and slow.
        interval = min(max(1.0, (clock.now() - self._began) / 60), self._poll_interval)
        try:
            with doubting():
                answer = self.wait.step(interval)
        except Unavailable as error:
            return self.outage.delay_after(error)
        self.outage.end()
        self.outage.believes_not_found = False
        if isinstance(answer, Done):
            return answer
        if answer.detail and answer.detail != self._shown:
            self._shown = answer.detail
            log.info("%s", answer.detail)
        return interval if answer.after is None else answer.after

    def to_json(self) -> Json:
        times = self._poll_interval, self.deadline, self._began, self.outage.began
        tracked = self.tracked or msgspec.UNSET
        return _StoredPoller(self.wait.KIND, self.wait, *times, self._shown, tracked).to_json()

    @classmethod
    def from_json(cls, fields: Json) -> Self:
        stored = _StoredPoller.from_json("trigger", fields)
        kind = pkgutil.resolve_name(_KINDS.get(stored.wait_kind) or backends.wait(stored.wait_kind))
        try:
            poller = cls(msgspec.convert(stored.state, kind), stored.poll_interval, stored.deadline)
        except msgspec.ValidationError as error:
            raise BadArgument("trigger", "…", f"cannot be read: {error}.", SAME_RELEASE) from None
        poller._began, poller._shown = stored.began, stored.shown
        poller.tracked = stored.tracked or None
        poller.outage.began, poller.outage.believes_not_found = stored.outage_began, False
        return poller


def stop_quietly(stop: Callable[[], object]) -> bool:
    """Try for the few seconds that a dying task has, and tell whether the service took it."""
    give_up_at = clock.now() + _TIME_TO_STOP

    def step() -> Pending | None:
        answer = stop()
        return answer if isinstance(answer, Pending) and clock.now() < give_up_at else None

    try:
        persist(step, limit=15)
    except (Refused, TrainingFailed) as error:
        log.error("The compute could not be stopped, so it runs until its time limit. %s", error)
        return False
    return True
