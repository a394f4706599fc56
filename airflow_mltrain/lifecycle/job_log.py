"""Reads a job's log from its service: in turn while the job runs, and at once when it ends."""

import logging
from dataclasses import dataclass

from airflow_mltrain.config import secrets, settings
from airflow_mltrain.launcher.log.redaction import Redactor
from airflow_mltrain.launcher.protocol.activity import Activity
from airflow_mltrain.launcher.protocol.report import ACTIVITY_PREFIX, PROGRESS_PREFIX
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import Refused, Unavailable
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.secrets import parse_reference
from airflow_mltrain.model.status import Pending
from airflow_mltrain.model.units import parse_size

from . import sharing
from .curves import Curves
from .handle import JobHandle
from .record import read_activity
from .relay import Relay

log = logging.getLogger(__name__)

_LAST_LOG_ALLOWANCE = 60.0
_READS_IN_ONE_STEP = 16


def new_relay() -> Relay:
    return Relay(parse_size("[mltrain] max_log_size", settings.get("max_log_size")))


@dataclass
class JobLog:
    """Its lines go to `relay` and the launcher's own to `curves` and `activity`.

    It changes all four in place, since they are the fields of a `JobWatch`. A read that fails fails
    no training.
    """

    cursor: Json
    relay: Relay
    curves: Curves
    activity: Activity

    def __post_init__(self) -> None:
        self.carries_the_curves = False
        """Whether they come no other way, so that a log past its limit is still read."""
        self._turn: float | None = None
        self._progressed = clock.now()
        self._problem_shown = False
        self._redactor: Redactor | None = None

    def read_in_turn(self, handle: JobHandle) -> None:
        for _ in range(_READS_IN_ONE_STEP):
            if self.relay.is_full and not self.carries_the_curves:
                return
            if self._turn is None:
                self._turn = sharing.log_turn(handle.open_backend())
            if clock.now() < self._turn:
                return
            self._turn = None
            try:
                if not self._read(handle, ended=False):
                    return
            except (Refused, Unavailable) as error:
                self._note_problem(error)
                return

    def read_now(self, handle: JobHandle) -> None:
        """Take a turn at once, for a log that is about to be deleted."""
        self._turn = clock.now()
        self.read_in_turn(handle)

    def expect_end(self) -> None:
        """Start the time that `drain` allows for the last lines."""
        self._progressed = clock.now()

    def drain(self, handle: JobHandle) -> Pending | None:
        """Read to the end at once: a result that waited for its turn would keep nodes billing."""
        if self.relay.is_full:
            self.read_now(handle)
        try:
            for _ in range(_READS_IN_ONE_STEP):
                before = self._progressed
                if self.relay.is_full:
                    return None
                sharing.log_turn(handle.open_backend())
                if not self._read(handle, ended=True):
                    return None
                if self._progressed == before:
                    break
        except Refused as error:
            self._note_problem(error)
            return None
        except Unavailable as error:
            self._note_problem(error)
        silent_for = clock.now() - self._progressed
        if silent_for < _LAST_LOG_ALLOWANCE:
            return Pending(after=max(1.0, silent_for / 2))
        log.warning("The end of the training's log did not arrive in time, and is left out here.")
        return None

    def flush(self) -> None:
        self._take(self.relay.flush())

    def tail(self, stored: str) -> str:
        """Give the last lines. `stored` is the launcher's own copy of them, if it left one."""
        relayed = "\n".join(self.relay.tail)
        return (stored or relayed) if self.relay.is_full else (relayed or stored)

    def _read(self, handle: JobHandle, ended: bool) -> bool:
        if self._redactor is None:
            self._redactor = _redactor_for(handle)
        chunk = handle.open_backend().read_log(handle.job, dict(self.cursor), ended)
        self.cursor.clear()
        self.cursor.update(chunk.cursor)
        if any(chunk.streams.values()):
            self._progressed = clock.now()
        self._take(self.relay.feed(chunk.streams, self._redactor.hide))
        return chunk.more

    def _take(self, lines: list[str]) -> None:
        for line in lines:
            take_progress(line, self.curves, self.activity)

    def _note_problem(self, error: Exception) -> None:
        if not self._problem_shown:
            log.warning("The training's log cannot be read now, which does it no harm. %s", error)
        self._problem_shown = True


def take_progress(line: str, curves: Curves, activity: Activity) -> None:
    if not line.startswith(ACTIVITY_PREFIX):
        curves.add(line.removeprefix(PROGRESS_PREFIX))
    elif new := read_activity(line.removeprefix(ACTIVITY_PREFIX)):
        activity.add(new)
        activity.written = clock.now()


def _redactor_for(handle: JobHandle) -> Redactor:
    """For a job that has no launcher to hide its secrets on the node."""
    redactor, bare = Redactor(), handle.bare_secrets
    references = {name: parse_reference(name, ref) for name, ref in bare.items()}
    for value in secrets.resolve_all(references).values():
        redactor.add(value)
    return redactor
