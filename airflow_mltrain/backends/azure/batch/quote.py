"""What a run's own pool can cost, told before it exists."""

from airflow_mltrain.model.money import Price
from airflow_mltrain.model.status import Usage

from . import lookups
from .client import Client
from .pool_request import DELETION_TIME, PoolPlan
from .view import PoolView


def price(client: Client, plan: PoolPlan) -> Price | None:
    spec = plan.spec
    named = PoolView(client, spec.name).pool if spec.name and not spec.update else None
    machine, is_spot = (named.machine, named.is_spot) if named else (plan.machine, spec.spot)
    return lookups.price(client, spec, machine, is_spot)


def most(client: Client, plan: PoolPlan) -> Usage:
    spec = plan.spec
    each, seconds = price(client, plan), spec.lease + DELETION_TIME
    return Usage(spec.max_nodes * seconds, each.most(spec.max_nodes, seconds) if each else None)
