"""What each target costs, and whether all of them can have the job. Nothing here starts one."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from math import inf

from airflow_mltrain import backends
from airflow_mltrain.backends.base import ChecksPools, ListsPrices
from airflow_mltrain.config import secrets
from airflow_mltrain.config.connections import get_connection
from airflow_mltrain.config.lookups import NotFound
from airflow_mltrain.model.errors import BadArgument, Refused, TrainingFailed, Unavailable
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.inputs import argument_of
from airflow_mltrain.model.money import Price
from airflow_mltrain.model.route import Route, Target, naming
from airflow_mltrain.model.spec import WRITTEN
from airflow_mltrain.model.urls import Url

from ..places import as_on_node, credentials_for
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
        for check in (_look_up_names, _check_buckets, _check_inputs, _check_service):
            try:
                with naming(target.name):
                    looked_up(partial(check, target))
            except NotFound as error:
                raise NotFound(f"On {target.name}: {error}") from None
            except Unavailable:
                continue  # It may be back by its turn, and otherwise gives way.
    if terms.sure and route.max_cost:
        least = terms.sure.cost_of(route.expected_runtime or 0.0)
        if route.max_cost < least:
            fault = f"does not pay for expected_runtime on {route.targets[-1].name}, the sure one."
            fix = f"Raise it above {least:.4g}, or leave out finish_within=."
            raise BadArgument("max_cost", route.max_cost, fault, fix)


def _look_up_names(target: Target) -> None:
    spec = target.spec
    secrets.resolve_all(spec.secrets)
    if backends.describe(spec.backend).connection_types:
        get_connection(spec.conn_id)


def _check_buckets(target: Target) -> None:
    """Read the connection of each that the worker or the nodes open with one."""
    spec = target.spec
    places = {"storage": spec.storage}
    if backends.describe(spec.backend).nodes_use_connections:
        places |= {name: getattr(spec, name) for name in (*WRITTEN, "code")}
        places |= {argument_of(name): url for name, url in spec.inputs.items()}
    for name, url in places.items():
        if isinstance(url, Url) and as_on_node(spec, url).is_bucket:
            with _leaving_a_refusal(target):
                credentials_for(spec, url, spec.own_conn_id(name))


def _check_inputs(target: Target) -> None:
    look_at_inputs(target.spec, target.spec.generation)


def _check_service(target: Target) -> None:
    spec = target.spec
    backend = backends.for_jobs(spec.backend, spec.conn_id)
    with _leaving_a_refusal(target):
        backend.scope(spec)
    if isinstance(backend, ChecksPools):
        backend.check_pool(spec, target.pool)


@contextmanager
def _leaving_a_refusal(target: Target) -> Iterator[None]:
    """A cloud that turns us away is no mistake in the task, and the other targets may do."""
    try:
        yield
    except BadArgument:
        raise
    except Refused as error:
        log.warning("%s refuses us now, and gives way if it still does. %s", target.name, error)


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
