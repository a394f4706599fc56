"""Offers one version to each destination."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from airflow_mltrain.model.errors import Unavailable

from .formats import Current, Version
from .rule import Rule, succeeding

_MOST_ROUNDS = 50


class Place(Protocol):
    def find(self, version_id: str) -> Version | None: ...

    def current(self) -> Current | None: ...

    def replace(self, new: Current) -> None:
        """It may do nothing, if another promotion has come since `current` was read."""

    def settle(self, own: Current) -> Current | None:
        """After a `replace`: if others made one unseen, make the best current, and give that.

        Until all have settled, `current` may name a loser, so it cannot tell who has won.
        """


class Declined(NamedTuple):
    why: str


def contest(offer: Current, rule: Rule, places: Sequence[Place]) -> Current | Declined:
    """It must win everywhere, so that all destinations serve one model."""
    for place in places:
        if declined := _objection(offer, rule, place.current()):
            return declined
    won = []
    for place in places:
        if isinstance(outcome := _take(offer, rule, place), Declined):
            return outcome
        if outcome.promoted_by == offer.promoted_by:
            won.append(outcome)
    return won[0] if won else Declined("It is the current version already.")


def _take(offer: Current, rule: Rule, place: Place) -> Current | Declined:
    claim = None
    for _ in range(_MOST_ROUNDS):
        current = place.current()
        if declined := _objection(offer, rule, current):
            winner = claim and place.settle(claim)
            return winner if winner and winner.id == offer.id else declined
        if current is None or current.id != offer.id:
            place.replace(claim := succeeding(offer, current))
        elif renewed := rule.renewal(offer, current):
            place.replace(renewed)
        elif current.promoted_by != offer.promoted_by:
            return current
        elif (winner := place.settle(current) or current).id == offer.id:
            return winner
        else:
            return Declined("Another promotion came at the same time, and won.")
    raise Unavailable(
        f"{place} has turned down {_MOST_ROUNDS} writes in a row. Unless so many promotions came "
        "together, see whether a proxy before it changes ETags."
    )


def _objection(offer: Current, rule: Rule, current: Current | None) -> Declined | None:
    why = None if current and current.id == offer.id else rule.objection(offer, current)
    return Declined(why) if why else None
