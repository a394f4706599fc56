"""Only the worker that has written a turn submits its job. Any other looks for that job."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from msgspec import structs

from airflow_mltrain.model.errors import BadArgument, Reason, Refused, TrainingFailed, Unavailable
from airflow_mltrain.model.route import Route, Target, named
from airflow_mltrain.model.status import Failure
from airflow_mltrain.model.urls import parse_url

from ..early_stop.sweep import Sweep
from ..submit import submit_as
from ..waiting import LONGEST_OUTAGE_ON_A_WORKER
from .turns import Turn
from .watch import TurnWatch, patience


def send(route: Route, turn: Turn) -> TurnWatch:
    target = route.find(turn.target_id)
    assert target
    try:
        return _submitted(route, turn, target, turn.send_by)
    except BadArgument as error:
        raise named(target.name, error) from None
    except (Refused, TrainingFailed) as error:
        is_refused = not isinstance(error.__cause__, Unavailable)
        return watch_of(route, turn, unsent=as_failure(error), is_refused=is_refused)


def attach(route: Route, turn: Turn) -> TurnWatch:
    """Finish a submit that died halfway, if that can be done."""
    if target := route.find(turn.target_id):
        with suppress(Refused, TrainingFailed):
            return _submitted(route, turn, target, send_by=0.0)
    return watch_of(route, turn)


def watch_of(route: Route, turn: Turn, **known: Any) -> TurnWatch:
    """`known` are further fields, since msgspec 0.19's `replace` skips `__post_init__`."""
    known.setdefault("handle", turn.handle)
    spec, home = route.first, turn.home
    try_number = spec.generation.try_number
    if spec.early_stop and home and not turn.of_generation.precedes(spec.generation):
        known["sweep"] = Sweep.of(spec, parse_url("storage", home.record).parent, home.conn_id)
    return TurnWatch(
        turn=turn,
        patience=patience_in(route, turn.try_for),
        try_number=try_number,
        answers_for_it=turn.of_generation.try_number >= try_number,
        is_wanted=route.find(turn.target_id) is not None,
        **known,
    )


def patience_in(route: Route, try_for: float | None) -> float:
    return patience(try_for) if len(route.targets) > 1 else LONGEST_OUTAGE_ON_A_WORKER


def as_failure(error: Refused | TrainingFailed) -> Failure:
    if isinstance(error, Refused):
        return Failure(Reason.UNREACHABLE, error.problem, False, error.fix)
    if isinstance(error.__cause__, Unavailable):
        return Failure(Reason.UNREACHABLE, error.message)
    return Failure(error.reason, error.message, error.retryable, error.fix)


def _submitted(route: Route, turn: Turn, target: Target, send_by: float) -> TurnWatch:
    watch = watch_of(route, turn)
    spec = replace(
        target.spec,
        placement=turn.lease or target.spec.placement,
        price=watch.handle.price,
        max_cost=turn.budget,
        max_queue_time=watch.handle.max_queue_time,
        has_gate=True,
        ends_by=turn.ends_by,
    )
    if not (found := submit_as(route, spec, watch.handle.job.identity, send_by, watch.patience)):
        return watch
    submitted, is_live = found
    handle = structs.replace(watch.handle, stored_job=submitted.stored_job)
    return watch_of(route, turn, handle=handle, was_seen_live=is_live)
