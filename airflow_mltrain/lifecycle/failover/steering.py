"""Reads a task's turns, and does what comes next. It keeps nothing between two calls."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace as replace_fields
from functools import cache, cached_property, partial
from typing import NamedTuple

from msgspec.structs import replace

from airflow_mltrain.config.connections import without_masked
from airflow_mltrain.config.lookups import doubting
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import BadArgument, Reason, Refused, TrainingFailed, Unavailable
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.route import Route
from airflow_mltrain.model.status import Failure, Usage
from airflow_mltrain.model.waits import Wait

from ..entries import spent_on
from ..progress import starred
from ..submit import readable
from ..tally import count_giving_up
from ..task_note import TaskNote
from ..verdict import with_advice
from ..waiting import persist, stop_quietly
from . import carrying, offers, page, sending, settling, telling
from .ledger import Ledger
from .opening import Opening
from .placement import Go, Rest, Terms, choose
from .sites import open_record
from .turns import Outcome, Standing, Stray, Turn, without_secrets
from .waits import LeaseEnd, Pause, release_of
from .watch import patience

log = logging.getLogger(__name__)

_PATIENCE_OF_A_DYING_TASK = 15.0
_CLEARED = Failure(Reason.CANCELLED, "Its task was cleared.")


class Finished(NamedTuple):
    ending: Json | TrainingFailed
    """The result, or what to raise."""
    progress: Json | None


class Steering:
    def __init__(
        self,
        route: Route,
        try_began: float,
        show: Callable[[Json], None] = lambda _: None,
        is_killed: Callable[[], bool] = lambda: False,
    ) -> None:
        """`show` tells the page. A task runs on after `on_kill`, and must then start nothing."""
        self._route, self._try_began = route, try_began
        self._show, self._is_killed = show, is_killed
        self._generation = route.first.generation
        self._ledger = Ledger(partial(open_record, route))

    def next(self) -> Wait | Finished:
        while True:
            turn = self._ledger.latest()
            if turn is None:
                answer = self._move(1, self._fresh_start(None), None)
            else:
                answer = self._go_on_from(turn)
            if answer:
                return answer

    def take(self, value: Json, error: TrainingFailed | None, lost_lines: str = "") -> None:
        """Write down what a wait ended with. `error` is its job's failure, with secrets starred.

        `lost_lines` are that job's last, where the task's log will not keep them if it goes on.
        """
        if "usage" in value:
            self._ledger.end_lease(value["turn"], Usage.read(value["usage"]))
        if "outcome" not in value:
            return
        outcome = Outcome.read(value["outcome"])
        if error and outcome.failure:
            told = {
                "args": error.args,
                "fix": without_masked(error.fix),
                "log_tail": error.log_tail,
            }
            outcome = replace(outcome, failure=without_secrets(outcome.failure), error=told)
        self._ledger.end(value["turn"], outcome, value["progress"] and starred(value["progress"]))
        goes_on = outcome.sequel != "stop"
        if goes_on and outcome.failure and (turn := self._ledger.turn(value["turn"])):
            if lost_lines and outcome.history is not None:
                telling.tell_last_lines(turn, lost_lines)
            telling.tell_of_the_end(turn.target, outcome.failure, outcome.sequel == "move")

    @cached_property
    def _terms(self) -> Terms:
        return offers.terms_of(self._route)

    def _go_on_from(self, turn: Turn) -> Wait | Finished | None:
        if self._generation.precedes(turn.of_generation):
            raise Refused(
                "This task was cleared, and its job now belongs to a later try. This try stops "
                "here, and leaves that job alone."
            )
        is_cleared = turn.of_generation.precedes(self._generation)
        if not (outcome := self._ledger.outcome(turn)):
            if not is_cleared:
                return sending.attach(self._route, turn)
            log.info("Stopping the job from before the clear, on %s.", turn.target)
            return sending.watch_of(
                self._route, turn, cancel_reason=_CLEARED, cancelled_at=clock.now()
            )
        if turn.lease:
            if not (usage := self._ledger.lease_usage(turn)):
                waits = 0.0 if outcome.is_stray else patience(turn.try_for)
                return LeaseEnd(turn.number, turn.lease, clock.now(), waits)
            outcome = settling.with_lease(turn, outcome, usage)
        standing = turn.standing_after(outcome)
        if is_cleared:
            return self._move(turn.number + 1, self._fresh_start(standing), None)
        if outcome.result and outcome.failure:  # It is a trial that `early_stop` has ended.
            self._hand_back(turn.number + 1, standing)
            _stop_strays(standing)
            return Finished(
                outcome.result, page.ended(self._route.first, self._ledger.progress(), standing)
            )
        if outcome.result:
            return self._succeed(turn, outcome, standing)
        begun_by, this_try = turn.of_generation.try_number, self._generation.try_number
        if outcome.sequel == "stop" and max(begun_by, outcome.try_number) >= this_try:
            self._hand_back(turn.number + 1, standing)
            return self._fail(_error_of(outcome), standing, None)
        if begun_by < this_try:
            return self._move(turn.number + 1, standing.for_a_new_try(clock.now()), None)
        return self._move(turn.number + 1, standing, outcome)

    def _check_is_wanted(self) -> None:
        if self._is_killed():
            raise TrainingFailed(Reason.CANCELLED, "The task was stopped.")

    def _fresh_start(self, earlier: Standing | None) -> Standing:
        now = clock.now()
        blank = Standing(began=self._try_began, waiting_since=now)
        return earlier.for_a_clear(self._try_began, now) if earlier else blank

    def _move(
        self, number: int, standing: Standing, last: Outcome | None
    ) -> Wait | Finished | None:
        """`last` is None for the first turn of Airflow's try."""
        self._check_is_wanted()
        route, terms = self._route, self._terms
        if last is None:
            offers.check_targets(route, terms)
            if len(route.targets) > 1:
                self._ledger.require_conditional_put()
            self._ledger.leave(self._generation, TaskNote.of(route.first, None, route))
        if terms.sure and standing.saved and carrying.is_away(route, standing.holder):
            terms = replace_fields(terms, is_work_away=True)
        choice = choose(terms, standing, clock.now())
        if isinstance(choice, Rest):
            log.info("No target has room. The next round begins at %s.", clock.show(choice.until))
            self._show(page.resting(route.first, self._ledger.progress(), standing, choice.until))
            return Pause(choice.until)
        if not isinstance(choice, Go):
            self._hand_back(number, standing)
            return self._give_up(choice, standing, last)
        telling.tell_of_the_next(route, terms, standing, choice)
        turn = Opening(route, terms, self._ledger, number, standing, choice).open(
            self._check_is_wanted
        )
        return self._send(turn) if turn and turn.handle else None

    def _send(self, turn: Turn) -> Wait | None:
        try:
            watch = sending.send(self._route, turn)
        except BadArgument:
            watch = sending.watch_of(self._route, turn)
            # Only we know that no request is on its way, and a later try would wait for one.
            if stop_quietly(watch.abandon) and not watch.handle.job.id:
                self._ledger.end(turn.number, Outcome(ended=clock.now(), sequel="stay"), None)
            raise
        if self._is_killed() or self._ledger.outcome(turn):
            # While the request was on its way, the task has ended or gone on without this job.
            stop_quietly(watch.abandon)
            return None
        return watch

    def _is_free(self, number: int) -> bool:
        return not self._ledger.has(number)

    def _hand_back(self, number: int, standing: Standing) -> None:
        carrying.hand_back(self._route, standing.holder, partial(self._is_free, number))

    def _succeed(self, turn: Turn, outcome: Outcome, standing: Standing) -> Finished:
        assert outcome.result
        assert turn.site
        is_wanted = partial(self._is_free, turn.number + 1)
        deliver = partial(carrying.deliver, self._route, turn.site, outcome.result, is_wanted)
        result = persist(deliver)
        warnings = result["warnings"] + telling.lateness(self._route, standing, outcome.ended)
        result = {**result, "warnings": warnings}
        _stop_strays(standing)
        if not (last := self._ledger.progress()):
            return Finished(result, None)
        last = replace(last, output_uri=result["output_uri"], warnings=warnings)
        return Finished(result, page.ended(self._route.first, last, standing))

    def _give_up(self, failure: Failure, standing: Standing, last: Outcome | None) -> Finished:
        target = self._route.find(standing.last_target or "") or self._route.targets[0]
        count_giving_up(target.spec, failure.reason)
        message, log_tail = failure.message, ""
        if last and last.history and last.error:
            ended = _error_of(last)
            message, log_tail = f"{message}\n{ended.message}", ended.log_tail
        error = with_advice(
            TrainingFailed(failure.reason, message, failure.retryable, failure.advice)
        )
        error.log_tail = log_tail
        return self._fail(error, standing, failure)

    def _fail(self, error: TrainingFailed, standing: Standing, why: Failure | None) -> Finished:
        """`why` is None where the page has the reason already, since it is the last job's."""
        _stop_strays(standing)
        token = self._generation.token
        error.cost = spent_on([each for each in standing.jobs if each.generation == token]).cost
        last = self._ledger.progress()
        if not why and not (last and last.state == "failed"):
            why = Failure(error.reason, error.message, advice=error.fix)
        return Finished(error, page.ended(self._route.first, last, standing, why))


def abandon(route: Route) -> None:
    """Stop the latest turn's job and lease, unless they are a later generation's."""

    def find() -> Wait | None:
        ledger = Ledger(partial(open_record, route), _PATIENCE_OF_A_DYING_TASK)
        if not (turn := ledger.latest()) or route.first.generation.precedes(turn.of_generation):
            return None
        if turn.handle and not ledger.outcome(turn):
            return sending.watch_of(route, turn)
        return LeaseEnd(turn.number, turn.lease, clock.now(), 0) if turn.lease else None

    found = cache(find)
    stop_quietly(lambda: (wait := found()) and wait.abandon())


def _error_of(outcome: Outcome) -> TrainingFailed:
    told = outcome.error
    reason, message, retryable = told["args"]
    return TrainingFailed(reason, message, retryable, told["fix"], log_tail=told["log_tail"])


def _stop_strays(standing: Standing) -> None:
    """One try for each. Such a job gives up if it ever gets a node, so this only tidies."""
    for stray in standing.strays:
        with suppress(Refused, TrainingFailed, Unavailable), doubting():
            _stop(stray)


def _stop(stray: Stray) -> None:
    backend, job = stray.handle.open_backend(), stray.handle.job
    for each in readable(backend.find(job.scope, job.identity.key)):
        if each.state.is_live and each.job.identity.name == job.identity.name:
            backend.cancel(each.job)
    if stray.lease:
        release_of(stray.lease, clock.now()).step(1.0)
