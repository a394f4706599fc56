"""The waits between two jobs."""

import logging

from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import Refused, TrainingFailed, Unavailable
from airflow_mltrain.model.spec import Lease
from airflow_mltrain.model.status import Pending, Usage
from airflow_mltrain.model.waits import Done, Wait

from ..leases import PoolRelease
from ..waiting import Outage

log = logging.getLogger(__name__)

_LONGEST_RELEASE = 900.0


class Pause(Wait):
    """Ends with `{}`."""

    KIND = "pause"
    OUTLIVES_TRY = False

    until: float

    def step(self, interval: float) -> Pending | Done:
        left = self.until - clock.now()
        return Pending(after=left) if left > 0 else Done({})


class LeaseEnd(Wait):
    """Ends with `{"turn", "usage"}`. It fails no training, since a lease also ends by itself."""

    KIND = "lease-end"
    OUTLIVES_TRY = False

    turn: int
    lease: Lease
    began: float
    patience: float
    """For a service that does not answer."""

    def __post_init__(self) -> None:
        self._release = release_of(self.lease, self.began + _LONGEST_RELEASE)
        self._outage = Outage(self.patience)

    def step(self, interval: float) -> Pending | Done:
        try:
            answer = self._step(interval)
        except (Refused, TrainingFailed) as error:
            log.warning(
                "The lease on pool %s may not have ended. Its idle nodes leave by themselves, and "
                "it ends at %s in any case. %s",
                *(self.lease.pool, clock.show(self.lease.expires), error),
            )
            answer = Done(Usage(None).to_json())
        if isinstance(answer, Pending):
            return answer
        return Done({"turn": self.turn, "usage": answer.value})

    def abandon(self) -> Pending | None:
        answer = self.step(1.0)
        return answer if isinstance(answer, Pending) else None

    def _step(self, interval: float) -> Pending | Done:
        try:
            answer = self._release.step(interval)
        except Unavailable as error:
            return Pending(after=self._outage.delay_after(error))
        self._outage.end()
        return answer


def release_of(lease: Lease, give_up_at: float) -> PoolRelease:
    return PoolRelease(lease.conn_id, lease, delete=False, force=False, give_up_at=give_up_at)
