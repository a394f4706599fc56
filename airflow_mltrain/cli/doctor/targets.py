"""`mltrain doctor DAG_FILE TASK_ID`: checks each place where that training may run."""

import secrets
import shutil
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

from airflow_mltrain import backends
from airflow_mltrain.backends.base import Check, ChecksPools
from airflow_mltrain.config.secrets import resolve_all
from airflow_mltrain.lifecycle.failover.sites import open_record
from airflow_mltrain.lifecycle.service import Service
from airflow_mltrain.model.errors import BadArgument, Refused, Unavailable
from airflow_mltrain.model.route import Route
from airflow_mltrain.model.spec import JobSpec, PoolSpec
from airflow_mltrain.offline.unknowns import GIVE_IT, LookedUp, Unknowns, words_in
from airflow_mltrain.operators.train import Train
from airflow_mltrain.operators.training import TrainingOperator
from airflow_mltrain.storage.store import probe, require_conditional_put

from .. import dag_file


@dataclass(frozen=True)
class Place:
    spec: JobSpec
    pool: PoolSpec | None = None


def findings(options: Namespace) -> Iterator[tuple[str, Iterable[Check]]]:
    """Give each place's name and checks. The task's own are last."""
    unknowns = LookedUp(dict(options.var))
    task, dry_run = dag_file.dry_run(options, unknowns)
    if not issubclass(task.operator_class, TrainingOperator):
        raise BadArgument("task_id", task.task_id, "is not a training.", "Name a task that trains.")
    dry_run.run_id = f"mltrain-doctor-{secrets.token_hex(6)}"
    route, places = dry_run.ask(task, _places)
    for place in places:
        name = unknowns.named(str(place.spec.target or backends.describe(place.spec.backend).title))
        yield name, _of_a_place(place, unknowns)
    if route and route.record:
        yield "the task", [Check.of("storage", partial(_record, route, unknowns))]


def _places(task: TrainingOperator, context: Any) -> tuple[Route | None, list[Place]]:
    """Raises what the task would before it sends anything."""
    route = task.route(context) if isinstance(task, Train) else None
    task.native_requests(context)
    if route:
        return route, [Place(each.spec, each.pool) for each in route.targets]
    return None, [Place(task.job_spec(context))]


def _of_a_place(place: Place, unknowns: Unknowns) -> Iterator[Check]:
    spec, where = place.spec, dict[str, str]()

    def connect() -> str:
        _require_known(unknowns, spec.conn_id, spec.storage, spec.storage_conn_id)
        scope = backends.for_jobs(spec.backend, spec.conn_id).scope(spec)
        where.update(backends.options_for(spec.backend, scope))
        _require_known(unknowns, *where.values())
        return f"{spec.conn_id!r} leads to the {spec.backend} backend."

    yield (connection := Check.of("connection", connect))
    if not connection.passed:
        return
    own = {"storage": spec.storage, "storage_conn_id": spec.storage_conn_id}
    if pool := place.pool:
        own |= {"machine": pool.machine, "spot": "true" if pool.spot else None}
    where |= {name: str(value) for name, value in own.items() if value}
    backend = Service(spec.backend, spec.conn_id).jobs
    try:
        yield from backend.checks(where)
    except (Refused, Unavailable) as error:  # The next target is still checked.
        yield Check.failed("credentials", error)
        return
    if isinstance(backend, ChecksPools):
        yield Check.of("pool", partial(_pool, backend, place))
    if spec.secrets:
        yield Check.of("secrets", partial(_secrets, spec))


def _pool(backend: ChecksPools, place: Place) -> str:
    backend.check_pool(place.spec, place.pool)
    return "No pool that is there contradicts the target."


def _secrets(spec: JobSpec) -> str:
    resolve_all(spec.secrets)
    return "Those that Airflow holds can be read."


def _record(route: Route, unknowns: Unknowns) -> str:
    """The folder is that of a made-up run, so no task's record is touched."""
    _require_known(unknowns, route.record, route.storage_conn_id)
    store = open_record(route)
    found = f"Airflow can note in {store.url.parent} where the job is"
    with ExitStack() as cleanup:
        if store.url.kind == "file":
            cleanup.callback(shutil.rmtree, store.url.path, ignore_errors=True)
        probe(store)
        if len(route.targets) == 1:
            return f"{found}."
        cleanup.callback(store.delete, "probe")
        require_conditional_put(store, "probe")
    return f"{found}, with a conditional put."


def _require_known(unknowns: Unknowns, *values: object) -> None:
    """A stand-in must not be sent to a service, where it could be somebody's bucket."""
    for value in filter(words_in, values):
        raise Refused(f"{unknowns.named(str(value))} is known only in a real run.", GIVE_IT)
