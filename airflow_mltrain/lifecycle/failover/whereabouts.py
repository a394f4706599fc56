"""Stops a job that a change to the task would hide, since its turn is in no record of ours."""

import logging
from contextlib import suppress
from functools import partial

from airflow_mltrain import backends
from airflow_mltrain.config.lookups import doubting
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import Reason, Refused, TrainingFailed, Unavailable
from airflow_mltrain.model.formats import Format
from airflow_mltrain.model.route import Route
from airflow_mltrain.model.spec import JobSpec
from airflow_mltrain.model.status import Failure, Pending, Scope
from airflow_mltrain.model.urls import parse_url
from airflow_mltrain.model.waits import Done
from airflow_mltrain.storage.store import Store

from ..submit import STOP_ALLOWANCE, readable
from ..tally import Memory
from ..waiting import Poller, persist, stop_quietly
from .ledger import Ledger
from .sending import watch_of
from .sites import open_record, site_of
from .turns import Site

log = logging.getLogger(__name__)

_KEY = "mltrain_whereabouts"
_MOVED = Failure(Reason.CANCELLED, "Its task now has another storage, or other targets.")
_POLL_INTERVAL = 10.0


class Place(Format, frozen=True):
    """Where a target's jobs can be found by their name."""

    backend: str
    conn_id: str
    scope: Scope

    @classmethod
    def of(cls, spec: JobSpec) -> "Place":
        scope = backends.for_jobs(spec.backend, spec.conn_id).scope(spec)
        return cls(spec.backend, spec.conn_id, scope)


class Whereabouts(Format, frozen=True):
    """The record of the latest try, or else the one place where it had its jobs."""

    home: Site | None = None
    place: Place | None = None


def stop_hidden_jobs(route: Route, memory: Memory | None) -> None:
    """Airflow has a `memory` from 3.3 on. Without one, only today's targets can be asked."""
    stored = None if memory is None else memory.get(_KEY)
    if not stored and route.record and route.first.generation.try_number > 1:
        _look_at_every_target(route)
    if memory is None:
        return
    now = persist(partial(_whereabouts, route))
    if stored and (before := Whereabouts.read(stored)) != now:
        try:
            _stop(route, before)
        except Refused as error:
            log.warning("A job of the try before may still be live, out of our reach. %s", error)
    memory.set(_KEY, now.to_json())


def home_of(route: Route) -> Site:
    """The task's own folder, for a process that does not have the route."""
    sites = (site_of(each) for each in route.targets if each.spec.records == route.record)
    site = None if route.storage_conn_id else next(sites, None)
    return Site("", str(route.record), site.conn_id if site else route.storage_conn_id)


def _whereabouts(route: Route) -> Whereabouts:
    return Whereabouts(home_of(route)) if route.record else Whereabouts(place=Place.of(route.first))


def _stop(route: Route, before: Whereabouts) -> None:
    if before.place:
        _stop_jobs_at(before.place, route.first)
    elif before.home and before.home.record and before.home.record != str(route.record):
        url = parse_url("storage", before.home.record)
        _end_last_turn(route, Ledger(partial(Store, url, before.home.conn_id)))


def _look_at_every_target(route: Route) -> None:
    """One that does not answer is asked again when its turn comes."""
    if Ledger(partial(open_record, route)).has(1):
        return
    for spec in (each.spec for each in route.targets if not each.pool):
        with suppress(Refused, Unavailable), doubting():
            if _cancel_jobs_at(place := Place.of(spec), spec):
                _stop_jobs_at(place, spec)


def _end_last_turn(route: Route, ledger: Ledger) -> None:
    turn = ledger.latest()
    if not turn or ledger.outcome(turn) or route.first.generation.precedes(turn.of_generation):
        return
    log.warning("Stopping the earlier job, on %s. %s", turn.target, _MOVED.message)
    watch = watch_of(route, turn, cancel_reason=_MOVED, cancelled_at=clock.now())
    poller = Poller(watch, _POLL_INTERVAL)
    while not isinstance(pause := poller.poll(), Done):
        clock.sleep(pause)
    if turn.lease:
        stop_quietly(watch.abandon)


def _stop_jobs_at(place: Place, spec: JobSpec) -> None:
    give_up_at = clock.now() + spec.grace_period + STOP_ALLOWANCE

    def step() -> Pending | None:
        if not (names := _cancel_jobs_at(place, spec)):
            return None
        if clock.now() > give_up_at:
            message = f"The earlier job {names} does not stop, and no other is started beside it."
            raise TrainingFailed(Reason.LOST, message, fix="Delete it by hand, and clear the task.")
        return Pending(f"Waiting for the earlier job {names} to stop. {_MOVED.message}")

    persist(step)


def _cancel_jobs_at(place: Place, spec: JobSpec) -> str:
    """Give the names of those that were live."""
    backend = backends.for_jobs(place.backend, place.conn_id)
    live = [it.job for it in readable(backend.find(place.scope, spec.task.key)) if it.state.is_live]
    for job in live:
        if not spec.generation.precedes(job.identity.generation):
            backend.cancel(job)
    return ", ".join(job.identity.name for job in live)
