"""Brings a target the work of the task's earlier jobs. It deletes none of it."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from math import inf

from airflow_mltrain.launcher.checkpoints.lineage import is_of_task
from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.launcher.protocol.plan import Plan
from airflow_mltrain.launcher.protocol.selection import OURS
from airflow_mltrain.launcher.records import Records
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import BadArgument, Refused, TrainingFailed, Unavailable
from airflow_mltrain.model.route import Route, Target
from airflow_mltrain.model.units import show_duration
from airflow_mltrain.model.urls import Url
from airflow_mltrain.storage.staging.ends import Destination, save

from ...entries import since_the_last_success
from ...record import read_activity
from ...waiting import persist
from ..sites import open_record, open_site, open_target, open_users, site_of
from ..turns import Site, Standing
from .as_launcher import LOG, NO_LOG, as_store, launchers_errors
from .checkpoints import Stock, bring, stock_of
from .copying import Copying, Overtaken, is_same
from .fitting import checkpoint_copy

log = logging.getLogger(__name__)

_SHORTEST_WAIT = 30.0
"""For a storage that holds only curves."""
_PATIENCE_AFTER_A_FAILURE = 60.0


def carry(
    route: Route,
    standing: Standing,
    to: Target,
    is_wanted: Callable[[], bool],
    start_over_at: float = inf,
) -> None:
    """Give the target the newest whole checkpoint, and the curves. Idempotent."""
    holder, here = standing.holder, site_of(to)
    has_moved = holder and (holder.record, holder.conn_id) != (here.record, here.conn_id)
    if has_moved or _is_scattered(route, standing) or _left_to_us(route, to):
        with suppress(Overtaken), launchers_errors():
            _Move(route, standing, to, Copying(is_wanted)).make(start_over_at)


def is_away(route: Route, holder: Site | None) -> bool:
    """Whether the storage with the newest work cannot be read now."""
    try:
        if holder and holder.record != str(route.record):
            open_site(route, holder).load(paths.ACTIVITY)
    except (Refused, Unavailable):
        return True
    return False


def hand_back(route: Route, holder: Site | None, is_wanted: Callable[[], bool]) -> None:
    """After a failure, leave the last checkpoint where the next run looks for it."""
    if not (holder and route.checkpoint_uri):
        return

    def step() -> None:
        with suppress(Overtaken), launchers_errors():
            to_checkpoint_uri(route, open_site(route, holder), Copying(is_wanted))

    try:
        persist(step, _PATIENCE_AFTER_A_FAILURE)
    except (Refused, TrainingFailed) as error:
        log.warning(
            "checkpoint_uri may lack the last checkpoint, which is in %s. %s", holder.record, error
        )


def to_checkpoint_uri(route: Route, record: Destination, copying: Copying) -> None:
    """Copy there what a job that could not reach it has kept in this folder of its task."""
    if not (url := route.checkpoint_uri):
        return
    plan = replace(_plan(route), resume_mode="always")
    stock = stock_of(record / checkpoint_copy(url), plan, None, NO_LOG)
    own = [each for each in stock.choices if is_of_task(each.series, plan.task)]
    if own and (place := open_users(route, url)):
        bring(stock._replace(choices=own), place, plan.task, copying)


def _left_to_us(route: Route, target: Target) -> dict[str, Url]:
    """By argument, the user's places that the target cannot reach."""
    named = {name: getattr(route, name) for name in ("output_uri", "checkpoint_uri")}
    return {name: url for name, url in named.items() if url != getattr(target.spec, name)}


def _plan(route: Route) -> Plan:
    """All that the launcher's choice of a snapshot depends on, but for the data."""
    spec = route.first
    return Plan(
        job=f"{spec.task.key}-0",
        generation=spec.generation.token,
        digest=spec.digest,
        command=[],
        resume_mode=spec.resume_mode,
        checkpoints_are_users=bool(route.checkpoint_uri),
    )


def _is_scattered(route: Route, standing: Standing) -> bool:
    """After a clear, what was set aside and left in any storage may be wanted again."""
    storages = {each.spec.records for each in route.targets}
    return bool(standing.holder) and not standing.history.attempts and len(storages) > 1


class _Move:
    def __init__(self, route: Route, standing: Standing, to: Target, copying: Copying) -> None:
        self._route, self._standing, self._to, self._copying = route, standing, to, copying
        self._plan = _plan(route)
        self._record = open_target(to)
        """The task's folder in the storage of the target whose turn it is."""

    def make(self, start_over_at: float) -> None:
        route, standing = self._route, self._standing
        self._try_the_users_places()
        stocks, fault = [], None
        if standing.holder and (self._record or route.checkpoint_uri):
            try:
                source = open_site(route, standing.holder)
                activity = source.load(paths.ACTIVITY) or b""
                stocks = self._look_in(source, is_holder=True)
            except (Refused, Unavailable) as error:
                fault = error
            else:
                self._take_from(source, activity)
        if fault or _is_scattered(route, standing):
            stocks += self._look_elsewhere()
        place = self._bring_the_newest(stocks)
        if fault:
            held = stock_of(place, self._plan, self._record, NO_LOG).trained if place else inf
            self._wait_or_go_on(fault, held, start_over_at)

    def _try_the_users_places(self) -> None:
        """As a launcher would, since afterwards the training has been paid for."""
        for name, url in _left_to_us(self._route, self._to).items():
            place = open_users(self._route, url)
            assert place
            if name == "checkpoint_uri" and not place.is_folder() and place.stat(""):
                fix = "Name a folder. To start from that file, pass it in inputs=."
                raise BadArgument(name, url, "is a file, and it must be a folder.", fix)
            save(place, probe := f"{OURS}probe-{self._plan.task}", b"1")
            with suppress(Refused):  # A place for outputs need not let us delete.
                place.delete([probe])

    def _is_here(self, record: Destination) -> bool:
        return bool(self._record and is_same(record, self._record))

    def _look_in(self, record: Destination, is_holder: bool) -> list[Stock]:
        if self._route.checkpoint_uri or not self._record or self._is_here(record):
            return []
        results, said = (record, LOG) if is_holder else (self._record, NO_LOG)
        return [stock_of(record / paths.CHECKPOINTS, self._plan, results, said)]

    def _look_elsewhere(self) -> list[Stock]:
        """Each earlier turn left a copy of what was the newest then."""
        stocks, holder = [], self._standing.holder
        seen = {self._to.spec.records}
        for target in self._route.targets:
            if holder and target.id != holder.target_id and target.spec.records not in seen:
                seen.add(target.spec.records)
                with suppress(Refused, Unavailable):
                    record = open_target(target)
                    stocks += self._look_in(record, is_holder=False) if record else []
        return stocks

    def _take_from(self, source: Destination, activity: bytes) -> None:
        """All but the snapshots in the storage's own place, of which only the newest is wanted."""
        route, is_here = self._route, self._is_here(source)
        if not is_here or self._to.spec.checkpoint_uri == route.checkpoint_uri:
            to_checkpoint_uri(route, source, self._copying)
        if not is_here:
            open_record(route).delete(self._away)
            if self._record:
                self._copy_records(source, self._record, activity)
                if not route.checkpoint_uri:
                    notes = Stock(source / paths.CHECKPOINTS, [])
                    bring(notes, self._record / paths.CHECKPOINTS, self._plan.task, self._copying)

    def _copy_records(self, source: Destination, to: Destination, activity: bytes) -> None:
        own, copying = self._plan.generation, self._copying
        copying.add_missing(source / paths.starts(own), to / paths.starts(own))
        for generation in self._with_curves(source, to):
            chunks = paths.metric_chunks(generation)
            copying.add_missing(source / chunks, to / chunks)
        theirs, ours = read_activity(activity), read_activity(to.load(paths.ACTIVITY) or b"")
        if theirs and not (ours and ours.written >= theirs.written):
            copying.confirm()
            save(to, paths.ACTIVITY, activity)

    def _with_curves(self, source: Destination, to: Destination) -> Iterator[str]:
        """Give the generations whose curves a start may go on from, and note their successes."""
        plan, jobs = self._plan, self._standing.jobs
        yield plan.generation
        records = Records(as_store(source), plan, "")
        resumes_a_success = plan.resume_mode == "always" or plan.checkpoints_are_users
        for generation in {each.generation for each in jobs if each.attempts} - {plan.generation}:
            if success := records.success_of(generation):
                save(to, paths.result(generation), success.to_json().encode())
            if resumes_a_success or not success:
                yield generation

    def _bring_the_newest(self, stocks: list[Stock]) -> Destination | None:
        """Give the place in which the target's job will look, if we can open it."""
        route, folder = self._route, paths.CHECKPOINTS
        if url := route.checkpoint_uri:
            place = open_users(route, url)
            if not place or self._to.spec.checkpoint_uri == url:
                return place
            stocks, folder = [stock_of(place, self._plan, None, NO_LOG)], checkpoint_copy(url)
        to = self._record and self._record / folder
        if to and stocks:
            bring(max(stocks, key=lambda each: each.time), to, self._plan.task, self._copying)
        return to

    @property
    def _away(self) -> str:
        return paths.away(self._plan.generation, self._standing.history.attempts)

    def _wait_or_go_on(self, fault: Exception, held: float, start_over_at: float) -> None:
        """Wait as long as it would take to do the work again. That costs at most twice the best."""
        holder, store = self._standing.holder, open_record(self._route)
        assert holder
        store.create(self._away, str(clock.now()).encode())
        lost = max(0.0, self._at_stake() - held)
        since = float(store.read(self._away) or clock.now())
        until = since + max(min(lost, start_over_at - since), _SHORTEST_WAIT)
        about = f"The task's newest work is in {holder.record}, which cannot be read. {fault}"
        if clock.now() < until:
            raise Unavailable(
                f"{about} It is waited for until {clock.show(until)}. To start from nothing at "
                'once, set resume_mode="never".'
            )
        log.warning(
            "%s The job goes on without it, and so does up to %s of training again. Its curves "
            "will have a gap. Nothing there is deleted.",
            *(about, show_duration(lost)),
        )

    def _at_stake(self) -> float:
        """The seconds of training that the holder has."""
        standing = self._standing
        if self._plan.resume_mode == "never":
            return 0.0
        if standing.history.attempts:
            return standing.saved
        unfinished = since_the_last_success(standing.jobs, self._plan.generation)
        return sum(each.run_seconds for each in unfinished)
