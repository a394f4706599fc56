"""Takes one waiter's trial to the ledger: at each rung, and at its job's end."""

import logging
from collections.abc import Callable
from functools import partial

from airflow_mltrain.launcher.protocol.activity import Activity
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import AskAgain, Reason, Refused, Unavailable
from airflow_mltrain.model.status import Failure

from ..handle import JobHandle
from . import halving
from .halving import Entry, Trial
from .ledger import Ledger
from .sweep import NOT_COMPARED, Sweep

log = logging.getLogger(__name__)

_PAUSE_AFTER_A_FAULT = 30.0


class Referee:
    """It remembers only what spares requests. Each method gives the reason to stop, if any."""

    def __init__(self, sweep: Sweep, handle: JobHandle) -> None:
        self._sweep, self._rule = sweep, sweep.rule
        self._trial = Trial(handle.map_index, handle.job.identity.generation)
        self._decided: int | None = None
        """On how many rungs. None until the ledger is first read."""
        self._next_try = 0.0

    def while_live(
        self, handle: JobHandle, activity: Activity, is_in_triggerer: bool
    ) -> Failure | None:
        """A ledger that is out of reach costs money, and no training."""
        rungs = activity.rungs.get(self._rule.metric, [])
        if len(rungs) == self._decided or clock.now() < self._next_try:
            return None
        decide = partial(halving.at_rungs, self._rule, trial=self._trial, rungs=rungs)
        try:
            stop = self._add(handle, decide)
        except AskAgain:
            return None
        except (Refused, Unavailable) as error:
            if is_in_triggerer and isinstance(error, Refused):
                raise  # A worker may be let in.
            if not self._next_try:
                log.warning("early_stop cannot compare the trial now, so it goes on. %s", error)
            self._next_try = clock.now() + _PAUSE_AFTER_A_FAULT
            return None
        self._decided = len(rungs)
        return stop

    def after_a_success(self, handle: JobHandle, activity: Activity) -> None:
        decide = partial(halving.at_a_success, self._rule, trial=self._trial, reached=activity)
        try:
            self._add(handle, decide)
        except AskAgain:
            raise
        except (Refused, Unavailable) as error:
            log.warning("%s %s", NOT_COMPARED, error)

    def after_a_failure(
        self, handle: JobHandle, reason: Reason, is_in_triggerer: bool
    ) -> Failure | None:
        """Only the ledger tells whether another waiter has stopped it, so that is waited for."""

        def decide(entries: list[Entry]) -> list[Entry]:
            goes_on = reason is Reason.PREEMPTED
            return [] if goes_on else halving.at_the_end(self._rule, entries, self._trial, None)

        try:
            return self._add(handle, decide)
        except Refused as error:
            if is_in_triggerer:
                raise
            log.warning("early_stop cannot tell whether it has stopped this trial. %s", error)
            return None

    def _add(
        self, handle: JobHandle, decide: Callable[[list[Entry]], list[Entry]]
    ) -> Failure | None:
        new: list[Entry] = []

        def noted(entries: list[Entry]) -> list[Entry]:
            new[:] = decide(entries)
            return new

        stop = self._trial.stop_in(Ledger(self._sweep.open(handle)).add(noted))
        for entry in new:
            if entry.event == "went_on":
                log.info("early_stop lets the trial go on. %s", entry)
        if stop is None:
            return None
        return Failure(Reason.STOPPED, f"early_stop has ended this trial. {stop}", False)
