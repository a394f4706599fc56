"""Chooses the next target, as a pure function of the record and the time."""

from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from airflow_mltrain.model.errors import Reason
from airflow_mltrain.model.status import Failure
from airflow_mltrain.model.units import show_duration

from .turns import Standing

TRY_FOR = 600.0
MAX_QUEUE_TIME = 3600.0
_LONGEST_MARGIN = 3600.0
_SHORTEST_ROUND = 300.0


class Offer(NamedTuple):
    """What the choice needs to know of a target."""

    id: str
    try_for: float | None = None
    per_hour: float = 0.0
    """The most that all its nodes cost."""
    time_to_stop: float = 0.0

    def cost_of(self, seconds: float) -> float:
        return self.per_hour * (seconds + self.time_to_stop) / 3600

    def fits(self, seconds: float, money: float) -> bool:
        return not self.per_hour or self.cost_of(seconds) < money


class Go(NamedTuple):
    offer: Offer
    try_for: float | None
    """None where it has nobody to give way to, and so keeps its place in the queue."""
    budget: float | None
    leave_at: float | None
    """When the sure target's time comes, if that is being held back."""


class Rest(NamedTuple):
    until: float


@dataclass(frozen=True, kw_only=True)
class Terms:
    """A limit is None where the user gave none."""

    offers: tuple[Offer, ...]
    finish_within: float | None = None
    expected_runtime: float | None = None
    max_queue_time: float | None = None
    max_preemptions: float = inf
    max_cost: float | None = None
    is_work_away: bool = False
    """Whether the storage with the newest checkpoint cannot be read now."""

    @property
    def sure(self) -> Offer | None:
        return self.offers[-1] if self.finish_within and len(self.offers) > 1 else None

    @property
    def margin(self) -> float:
        """For stopping one job, and for the sure target to find nodes and restore the work."""
        slack = (self.finish_within or 0.0) - (self.expected_runtime or 0.0)
        return min(_LONGEST_MARGIN, max(0.0, slack) / 2)

    @property
    def queue_limit(self) -> float:
        return self.max_queue_time or MAX_QUEUE_TIME

    def work_left(self, standing: Standing) -> float:
        return max(0.0, (self.expected_runtime or 0.0) - standing.saved)

    def due(self, standing: Standing) -> float:
        return standing.began + (self.finish_within or inf)

    def late_at(self, standing: Standing) -> float:
        """A job that starts after this misses the deadline."""
        return self.due(standing) - self.work_left(standing)

    def start_over_at(self, standing: Standing, now: float) -> float:
        """When to do without the saved work. Never, if that would be late or too dear anyway."""
        work = self.expected_runtime or 0.0
        late_at = self.due(standing) - work
        can_help = now < late_at and self.offers[-1].fits(work, self.money_left(standing))
        return late_at - self.margin if can_help else inf

    def money_left(self, standing: Standing) -> float:
        return (self.max_cost or inf) - standing.spent


def choose(terms: Terms, standing: Standing, now: float) -> Go | Rest | Failure:
    if (lost := standing.history.preemptions) > terms.max_preemptions:
        message = f"It lost its nodes {lost} time(s), which is more than max_preemptions allows."
        return Failure(Reason.PREEMPTED, message)
    offers, money, leave_at = open_offers(terms, standing, now)
    if not offers:
        message = f"What is left of max_cost, {max(0.0, money):.2f}, pays for no further job."
        return Failure(Reason.BUDGET, message, retryable=False)
    give_up_at = _give_up_at(terms, standing)
    if not leave_at and (failure := _refused_by_all(offers, standing)):
        return failure
    is_round_over = all(each.id in standing.misses for each in offers)
    if standing.misses and now >= give_up_at and (is_round_over or terms.max_queue_time):
        waited = show_duration(now - standing.waiting_since)
        return _no_target(standing, f"No target took the job within max_queue_time ({waited}).")
    offer = _next(terms, offers, standing, now)
    if now < (again_at := _again_at(offer, standing)):
        return Rest(min(again_at, give_up_at, leave_at or inf))
    try_for = offer.try_for or (TRY_FOR if len(offers) > 1 else None)
    if terms.max_queue_time and (try_for or standing.misses):
        try_for = min(try_for or inf, max(1.0, give_up_at - now))
    return Go(offer, try_for, money if terms.max_cost else None, leave_at)


def open_offers(
    terms: Terms, standing: Standing, now: float
) -> tuple[list[Offer], float, float | None]:
    """Give those that may have the job now, what they may spend, and until when that holds."""
    money, work = terms.money_left(standing), terms.work_left(standing)
    leave_at = terms.late_at(standing) - terms.margin
    if terms.is_work_away:
        leave_at = min(leave_at, terms.start_over_at(standing, now))
    if terms.sure and now < leave_at:
        spare = money - terms.sure.cost_of(work + terms.margin)
        worth_a_start = min(terms.margin, work)
        if others := [it for it in terms.offers[:-1] if it.fits(worth_a_start, spare)]:
            return others, spare, leave_at
    # A second is less than any job needs, and leaves room for rounding.
    return [it for it in terms.offers if it.fits(1, money)], money, None


def _give_up_at(terms: Terms, standing: Standing) -> float:
    """With a deadline, the default limit begins only once that has passed."""
    waits_for_deadline = terms.finish_within and not terms.max_queue_time
    since = max(standing.waiting_since, terms.due(standing) if waits_for_deadline else -inf)
    return since + terms.queue_limit


def _again_at(offer: Offer, standing: Standing) -> float:
    """Targets that say no at once would be asked without a pause."""
    miss = standing.misses.get(offer.id)
    return miss.began + min(offer.try_for or TRY_FOR, _SHORTEST_ROUND) if miss else -inf


def _next(terms: Terms, offers: list[Offer], standing: Standing, now: float) -> Offer:
    if (sure := terms.sure) and sure in offers:
        # It has every other turn, since a round of a long list would use up the margin.
        has_just_missed = standing.last_target == sure.id and standing.moves_on
        if not has_just_missed and now >= _again_at(sure, standing):
            return sure
        began = {name: miss.began for name, miss in standing.misses.items()}
        return min(offers, key=lambda each: began.get(each.id, -inf))
    ids = [each.id for each in terms.offers]
    last = standing.last_target
    start = ids.index(last) + standing.moves_on if last and last in ids else 0
    return min(offers, key=lambda each: (ids.index(each.id) - start) % len(ids))


def _refused_by_all(offers: list[Offer], standing: Standing) -> Failure | None:
    misses = [standing.misses.get(each.id) for each in offers]
    if all(miss and not miss.failure.retryable for miss in misses):
        return _no_target(standing, "No target can take the job.", retryable=False)
    return None


def _no_target(standing: Standing, start: str, retryable: bool = True) -> Failure:
    misses = sorted(standing.misses.values(), key=lambda each: each.target.index)
    lines = [f"  {it.target}: {it.failure.reason}: {it.failure.message}" for it in misses]
    reasons, advice = {it.failure.reason for it in misses}, {it.failure.advice for it in misses}
    return Failure(
        reasons.pop() if len(reasons) == 1 else Reason.NO_CAPACITY,
        "\n".join([start, *lines]),
        retryable,
        advice.pop() if len(advice) == 1 else None,
    )
