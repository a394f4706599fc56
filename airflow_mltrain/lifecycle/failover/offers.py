"""What each target costs, and whether all of them can have the job. Nothing here starts one."""

import logging
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import inf

from airflow_mltrain import backends
from airflow_mltrain.backends.base import ChecksPools, ListsPrices
from airflow_mltrain.config import secrets
from airflow_mltrain.model.errors import BadArgument, TrainingFailed, Unavailable
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.money import Price
from airflow_mltrain.model.route import Route, Target, naming

from ..submit import look_at_inputs, render
from ..waiting import looked_up, persist
from .placement import Offer, Terms
from .watch import patience

log = logging.getLogger(__name__)


def requests_of(target: Target) -> Json:
    """Give the native requests for a first job there, with no connection and no secret."""
    with naming(target.name):
        pool = target.pool and backends.backend_class(target.spec.backend).render_pool(target.pool)
        return {**({"lease": pool} if pool else {}), "job": render(target.spec)}


def check_targets(route: Route, terms: Terms) -> None:
    """Refuse what would otherwise show only when a later target's turn has come."""
    for target in route.targets:
        spec = target.spec
        with naming(target.name), suppress(Unavailable):
            looked_up(partial(secrets.resolve_all, spec.secrets))
            look_at_inputs(spec, spec.generation)
            backend = looked_up(partial(backends.for_jobs, spec.backend, spec.conn_id))
            if isinstance(backend, ChecksPools):
                backend.check_pool(spec, target.pool)
    if terms.sure and route.max_cost:
        least = terms.sure.cost_of(route.expected_runtime or 0.0)
        if route.max_cost < least:
            fault = f"does not pay for expected_runtime on {route.targets[-1].name}, the sure one."
            fix = f"Raise it above {least:.4g}, or leave out finish_within=."
            raise BadArgument("max_cost", route.max_cost, fault, fix)


def terms_of(route: Route) -> Terms:
    return Terms(
        offers=tuple(_offer(route, each) for each in route.targets),
        finish_within=route.finish_within,
        expected_runtime=route.expected_runtime,
        max_queue_time=route.max_queue_time,
        max_preemptions=route.first.max_preemptions,
        max_cost=route.max_cost,
    )


def _offer(route: Route, target: Target) -> Offer:
    spec = target.spec
    price = spec.price or (_listed_price(route, target, route.max_cost) if route.max_cost else None)
    per_hour = price.most(spec.nodes, 3600) if price else 0.0
    # A pool of its own bills until it is deleted.
    time_to_stop = spec.time_to_stop * (2 if target.pool else 1)
    return Offer(target.id, target.try_for, per_hour, time_to_stop)


def _listed_price(route: Route, target: Target, max_cost: float) -> Price:
    def ask() -> Price | None:
        backend = backends.for_jobs(target.spec.backend, target.spec.conn_id)
        if not (target.pool and isinstance(backend, ListsPrices)):
            return None
        return backend.price(replace(target.pool, max_cost=max_cost))

    fix = "Add price_per_hour=."
    with naming(target.name):
        try:
            price = persist(ask, patience(target.try_for))
        except TrainingFailed as error:
            message = f"max_cost needs the price of {target.name}. {error.message}"
            is_spare = not (route.finish_within and target is route.targets[-1])
            if not (is_spare and any(each.spec.price for each in route.targets)):
                raise TrainingFailed(error.reason, message, fix=fix) from None
            log.warning("%s It is left out of this round.", message)
            return Price.fixed(inf)
        if not price:
            raise BadArgument("max_cost", max_cost, "needs a price, and none is known.", fix)
        return price
