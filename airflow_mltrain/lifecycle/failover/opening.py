"""Begins a target's turn: sees that it answers, takes its lease, and brings it the work."""

import uuid
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from msgspec import UNSET, structs

from airflow_mltrain import backends
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import BadArgument, Reason, Refused, TrainingFailed, UnreadableJob
from airflow_mltrain.model.launch import Launch
from airflow_mltrain.model.naming import JobIdentity
from airflow_mltrain.model.route import Route, named
from airflow_mltrain.model.spec import JobSpec, Lease
from airflow_mltrain.model.status import JobRef, Pending

from ..handle import JobHandle
from ..submit import STOP_ALLOWANCE, check_limits, check_readable
from ..tally import count_passed_over
from ..timeline import GIVES_WAY
from ..waiting import persist, stop_quietly
from . import carrying
from .ledger import Ledger
from .placement import TRY_FOR, Go, Terms
from .sending import as_failure, patience_in
from .sites import site_of
from .telling import tell_of_the_end
from .turns import Standing, Turn, without_secrets
from .waits import LeaseEnd
from .watch import TIME_TO_SEND
from .whereabouts import home_of

_CLOCK_SKEW = 300.0


class _Overtaken(Exception):
    """Another worker has begun this turn."""


class Opening:
    """Nothing that it does can start a job."""

    def __init__(
        self, route: Route, terms: Terms, ledger: Ledger, number: int, standing: Standing, go: Go
    ) -> None:
        target = route.find(go.offer.id)
        assert target
        self._route, self._terms, self._ledger = route, terms, ledger
        self._number, self._standing, self._go, self._target = number, standing, go, target
        self._patience = patience_in(route, go.try_for)
        self._began = clock.now()
        self._lease: Lease | None = None
        self._spec = _limited(target.spec, terms, go)

    def open(self, check_is_wanted: Callable[[], None]) -> Turn | None:
        """Write the turn, and give it unless another worker was first."""
        check_limits(Launch(self._spec, self._identity(0)))
        try:
            turn = self._prepared()
            check_is_wanted()
            if self._ledger.begin(turn).author != turn.author:
                return None
        except _Overtaken:
            return None
        finally:
            self._end_unused_lease()
        if turn.passed_over:
            tell_of_the_end(turn.target, turn.passed_over, gives_way=True)
            count_passed_over(self._spec, turn.passed_over.reason)
        return turn

    def _end_unused_lease(self) -> None:
        """Workers that race for one target get the same lease, and the winner needs it."""
        if not self._lease:
            return
        kept = self._ledger.turn(self._number)
        if not (kept and kept.lease and kept.lease.id == self._lease.id):
            stop_quietly(LeaseEnd(self._number, self._lease, clock.now(), 0).abandon)

    def _prepared(self) -> Turn:
        route, target = self._route, self._target
        try:
            if target.pool:
                persist(self._take_lease, self._patience)
            job = persist(self._next_job, self._patience)
            start_over_at = self._terms.start_over_at(self._standing, clock.now())
            carry = partial(
                carrying.carry, route, self._standing, target, self._is_still_ours, start_over_at
            )
            persist(carry, self._patience)
            return persist(partial(self._turn_for, job), self._patience)
        except (BadArgument, UnreadableJob) as error:
            raise named(target.name, error) from None
        except (Refused, TrainingFailed) as error:
            # The winner of a race may even have used the lease up.
            if not self._is_still_ours():
                raise _Overtaken from None
            if (failure := as_failure(error)).reason not in GIVES_WAY:
                raise
            return structs.replace(self._turn(), passed_over=without_secrets(failure))

    def _is_still_ours(self) -> bool:
        return not self._ledger.has(self._number)

    def _take_lease(self) -> Pending | None:
        """With no job under it, a lease has no node."""
        pool, spec = self._target.pool, self._spec
        assert pool
        seconds = self._patience + TIME_TO_SEND + spec.max_queue_time + spec.max_runtime
        pool = replace(
            pool,
            task=replace(pool.task, run_id=f"{pool.task.run_id}/{self._number}/{self._target.id}"),
            lease=seconds + spec.time_to_stop,
            max_cost=None if pool.name else spec.max_cost,
        )
        backend = backends.for_pools(pool.conn_id)
        if not self._lease:
            if isinstance(answer := backend.acquire(pool), Pending):
                return self._for_a_while(answer)
            self._lease = answer
            self._spec = replace(spec, placement=answer, price=spec.price or answer.price)
        pending = backend.check_ready(self._lease)
        return pending and self._for_a_while(pending)

    def _next_job(self) -> JobRef | Pending:
        """Whatever is live there is from a turn that is over, or from another operator."""
        spec = self._spec
        backend = backends.for_jobs(spec.backend, spec.conn_id)
        jobs = backend.find(scope := backend.scope(spec), spec.task.key)
        if not self._is_still_ours():
            raise _Overtaken
        check_readable(jobs)
        if live := [each.job for each in jobs if each.state.is_live]:
            for job in live:
                backend.cancel(job)
            waiting = Pending(f"Waiting for the earlier job {live[0].identity.name} to stop.")
            return self._for_a_while(waiting, spec.grace_period + STOP_ALLOWANCE)
        last = max([self._standing.sequence, *(each.job.identity.sequence for each in jobs)])
        return JobRef(scope, "", self._identity(last + 1))

    def _for_a_while(self, pending: Pending, longest: float = 0.0) -> Pending:
        if clock.now() - self._began > (longest or self._go.try_for or TRY_FOR):
            raise TrainingFailed(Reason.NO_CAPACITY, f"It did not get ready. {pending.detail}")
        return pending

    def _identity(self, sequence: int) -> JobIdentity:
        spec = self._spec
        history = self._standing.history
        return JobIdentity(spec.task.key, sequence, spec.generation, spec.digest, history)

    def _turn(self) -> Turn:
        target = self._target
        return Turn(
            number=self._number,
            generation=self._spec.generation.label,
            began=self._began,
            target_id=target.id,
            target=target.name,
            standing=self._standing,
            author=uuid.uuid4().hex,
            lease=self._lease,
            pool_is_shared=bool(target.pool and target.pool.name),
        )

    def _turn_for(self, job: JobRef) -> Turn:
        route, spec, go = self._route, self._spec, self._go
        launch, send_by = Launch(spec, job.identity), clock.now() + self._patience + TIME_TO_SEND
        handle = JobHandle.of(launch, job)
        ends_by = send_by + spec.max_queue_time + launch.run_limit
        has_others = len(route.targets) > 1
        return structs.replace(
            self._turn(),
            handle=structs.replace(handle, is_on_lease=UNSET) if self._lease else handle,
            site=site_of(self._target),
            home=home_of(route),
            send_by=send_by,
            try_for=go.try_for,
            leave_at=go.leave_at,
            late_at=self._terms.late_at(self._standing) if route.finish_within else None,
            keeps_work=carrying.keeps_work(route, self._target),
            budget=spec.max_cost,
            has_reserve=bool(go.leave_at and spec.max_cost),
            ends_by=ends_by if has_others else None,
            live_until=ends_by + spec.time_to_stop + _CLOCK_SKEW if has_others else None,
        )


def _limited(spec: JobSpec, terms: Terms, go: Go) -> JobSpec:
    """A job's own queue limit stays long, since it also covers pulling the image."""
    return replace(
        spec,
        max_cost=go.budget if go.offer.per_hour else None,
        max_queue_time=max(terms.queue_limit, go.try_for or 0.0),
    )
