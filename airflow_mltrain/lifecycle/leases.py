"""Waits for a pool to be vacant, to be ready, and to be freed."""

import logging
from collections.abc import Sequence

from airflow_mltrain import backends
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import NEW_LEASE, Reason, TrainingFailed
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.spec import Compute, Lease
from airflow_mltrain.model.status import (
    INTERRUPTED,
    JobStatus,
    Pending,
    State,
    Usage,
    latest_by_key,
)
from airflow_mltrain.model.units import show_duration
from airflow_mltrain.model.waits import Done, Wait

from .verdict import with_advice

log = logging.getLogger(__name__)

RELEASE_ALLOWANCE = 1800.0

_MOST_NAMES = 10


class PoolVacant(Wait):
    """Ends once `update` can change the pool. It holds no lease, so two cannot block each other."""

    KIND = "pool-vacant"

    conn_id: str
    pool: str
    account: Json | None
    give_up_at: float

    def step(self, interval: float) -> Pending | Done:
        pending = backends.for_pools(self.conn_id).check_vacant(self.pool, self.account)
        if pending is None:
            return Done({"give_up_at": self.give_up_at})
        if clock.now() > self.give_up_at:
            raise TrainingFailed(
                Reason.NO_CAPACITY,
                f"The pool {self.pool} was not free within max_queue_time, so it is as it was. "
                f"{pending.detail}",
                fix="Raise max_queue_time=, or clear this task once that work has ended.",
            )
        return pending


class PoolReady(Wait):
    """Ends with the pool handle. Airflow runs no teardown for a failed setup, so this does."""

    KIND = "pool-ready"

    lease: Lease
    give_up_at: float
    failure: tuple[str, str, bool] | None = None
    fix: str | None = None

    def step(self, interval: float) -> Pending | Done:
        if self.failure is None:
            try:
                return self._check()
            except TrainingFailed as error:
                log.warning("Giving the pool up. %s", error)
                error = with_advice(error)
                self.failure, self.fix = error.args, error.fix
                self.give_up_at = clock.now() + RELEASE_ALLOWANCE
        released = self.abandon()
        if released and clock.now() < self.give_up_at:
            return released
        raise TrainingFailed(*self.failure, fix=self.fix)

    def _check(self) -> Pending | Done:
        pending = backends.for_pools(self.lease.conn_id).check_ready(self.lease)
        if pending is None:
            return Done(self.lease.to_json())
        if clock.now() > self.give_up_at:
            raise TrainingFailed(
                Reason.NO_CAPACITY,
                f"The pool was not ready within max_queue_time. {pending.detail}",
            )
        return pending

    def abandon(self) -> Pending | None:
        backend = backends.for_pools(self.lease.conn_id)
        # The task was cleared while its run was training.
        if live := [each for each in backend.jobs_under(self.lease) if each.state.is_live]:
            log.warning("The lease stays, for %s.", _names(live))
            return None
        answer = backend.release(self.lease, delete=False, force=False, by="")
        return answer if isinstance(answer, Pending) else None


class PoolRelease(Wait):
    """Ends with what the run used. It stops a live job as a cancel does, and then fails."""

    KIND = "pool-release"

    conn_id: str
    compute: Compute
    delete: bool
    force: bool
    give_up_at: float
    by: str = ""

    def __post_init__(self) -> None:
        self._asked: set[str] = set()

    @property
    def has_untried_connection(self) -> bool:
        return not (isinstance(self.compute, Lease) and self.compute.conn_id == self.conn_id)

    def step(self, interval: float) -> Pending | Done:
        backend = backends.for_pools(self.conn_id)
        if isinstance(self.compute, Lease):
            self._stop_jobs(self.compute)
        answer = backend.release(self.compute, delete=self.delete, force=self.force, by=self.by)
        if not isinstance(answer, Pending):
            if isinstance(self.compute, Lease):
                self._tell_of_stopped_jobs(self.compute, answer)
            return Done(answer.to_json())
        if clock.now() > self.give_up_at:
            raise TrainingFailed(
                Reason.DEADLINE,
                f"The pool was not freed within {show_duration(RELEASE_ALLOWANCE)}, and may still "
                f"be billing. {answer.detail}",
                fix="See `mltrain pools show`, then clear this task.",
            )
        return answer

    def _stop_jobs(self, lease: Lease) -> None:
        backend = backends.for_pools(self.conn_id)
        live = [each for each in backend.jobs_under(lease) if each.state.is_live]
        if running := [each for each in live if not each.is_cancelled]:
            log.warning("Stopping %s, since the lease is to end.", _names(running))
        # The queued first, or they would start on the nodes that the others leave. And once
        # those that are stopping too, since the service may have heard only half of that order.
        for each in sorted(live, key=lambda each: each.state is not State.QUEUED):
            if not (each.state is State.STOPPING and each.job.id in self._asked):
                backend.interrupt(each.job)
                self._asked.add(each.job.id)
        if live:
            # A grace period may be longer than our allowance.
            self.give_up_at = max(
                self.give_up_at, min(clock.now(), lease.expires) + RELEASE_ALLOWANCE
            )

    def _tell_of_stopped_jobs(self, lease: Lease, usage: Usage) -> None:
        """The jobs hold the mark, so only training again can turn this task green."""
        latest = latest_by_key(backends.for_pools(self.conn_id).jobs_under(lease))
        if not (stopped := [each for each in latest.values() if each.failure == INTERRUPTED]):
            return
        message = (
            f"The lease has ended and its nodes are freed, but that stopped {_names(stopped)} "
            "before the training had finished. Its stored checkpoints are kept."
        )
        if self.force:
            log.warning("%s", message)
            return
        fix = (
            "Have this task come after one that waits for the job, such as WaitForTask. "
            f"{NEW_LEASE} To stop jobs here on purpose, give force=True, which also "
            "empties a pool that someone else made."
        )
        raise TrainingFailed(Reason.CANCELLED, message, False, fix, cost=usage.cost)


def _names(jobs: Sequence[JobStatus]) -> str:
    names = ", ".join(each.job.identity.name for each in jobs[:_MOST_NAMES])
    more = f" and {len(jobs) - _MOST_NAMES} more" if len(jobs) > _MOST_NAMES else ""
    return f"the job{'s' * (len(jobs) > 1)} {names}{more}"
