"""Decides whether a model takes the place of the current one."""

import math
from dataclasses import dataclass

from msgspec.structs import replace

from airflow_mltrain.model.directions import Direction
from airflow_mltrain.model.errors import BadArgument

from .formats import Current

_MOST_WITHDRAWN = 100


@dataclass(frozen=True)
class Rule:
    """With no metric, the later run wins."""

    metric: str | None = None
    mode: Direction = "max"
    min_improvement: float = 0

    def objection(self, offer: Current, current: Current | None) -> str | None:
        if current is None or offer.is_forced:
            return None
        if offer.id in current.withdrawn:
            return "force=True has displaced it before, and only that brings it back."
        if self.metric is None:
            is_later = offer.order >= current.order
            return None if is_later else f"The current version, {current.id}, is of a later run."
        if self.metric not in current.metrics:
            fault = (
                f"is not a metric of the current version, {current.id}, "
                f"which has {sorted(current.metrics)}."
            )
            fix = "To change the metric, promote once with force=True."
            raise BadArgument("metric", self.metric, fault, fix)
        new, old = offer.metrics[self.metric], current.metrics[self.metric]
        gain = new - old if self.mode == "max" else old - new
        if gain > 0 and (gain > self.min_improvement or math.isclose(gain, self.min_improvement)):
            return None
        figures = f"Its {self.metric} is {new!r}, and that of version {current.id} is {old!r}."
        if gain > 0:
            return f"{figures} That is less than min_improvement, {self.min_improvement!r}."
        return f"{figures} {'Higher' if self.mode == 'max' else 'Lower'} is better."

    def renewal(self, offer: Current, current: Current) -> Current | None:
        """Give the current version anew, if offering it again has told what it is judged by."""
        if self.metric is None:
            # Or a backfill would displace a model that a later run took from the cache.
            return replace(current, order=offer.order) if offer.order > current.order else None
        is_known = offer.metrics.keys() <= current.metrics.keys()
        return None if is_known else replace(current, metrics=offer.metrics | current.metrics)


def succeeding(offer: Current, current: Current | None) -> Current:
    """Give the offer as it is stored in the place of `current`."""
    if current is None:
        return replace(offer, number=1)
    withdrawn = [each for each in current.withdrawn if each != offer.id]
    if offer.is_forced:
        withdrawn.append(current.id)
    withdrawn = withdrawn[-_MOST_WITHDRAWN:]
    return replace(offer, number=current.number + 1, previous=current.id, withdrawn=withdrawn)
