"""What `early_stop` needs of a task's DAG, and of the states of its other trials."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from airflow.sdk import Context

from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.spec import JobSpec

from .base import task_states
from .map_keys import NOT_STARTED

if TYPE_CHECKING:
    from airflow_mltrain.launcher.protocol.activity import Activity
    from airflow_mltrain.model.route import Route
    from airflow_mltrain.storage.store import Store

_PASS_ON_A_SKIP = ("all_success", "none_skipped", "all_done_min_one_success")


def join(spec: JobSpec, context: Context, route: "Route | None" = None) -> bool:
    """Before any job is sent. Tell whether an earlier try has stopped this trial."""
    if not spec.early_stop:
        return False
    from airflow_mltrain.lifecycle.early_stop import sweep

    check(spec, context, route)
    storage = partial(_storage_of, route) if route else partial(sweep.open_storage, spec)
    return sweep.join(spec, storage, partial(_waiting, context))


def enter_cached(route: "Route", reached: "Activity") -> None:
    if route.first.early_stop:
        from airflow_mltrain.lifecycle.early_stop import sweep

        sweep.enter_cached(route.first, partial(_storage_of, route), reached)


def check(spec: JobSpec, context: Context, route: "Route | None" = None) -> None:
    """Refuse a DAG in which trials cannot be compared, or a stop would leave no winner."""
    if not spec.early_stop:
        return
    from airflow_mltrain.lifecycle.early_stop.sweep import readable_storage

    metric = spec.early_stop.metric
    task: Any = context["task"]
    if not (route and route.record):
        readable_storage(spec)
    if spec.task.map_index < 0:
        fault = "compares the trials of a mapped task, and this task is not mapped."
        raise BadArgument("early_stop", metric, fault, "Use .partial().expand(), or leave it out.")
    if not (dag := task.get_dag()):
        return
    task = dag.task_dict.get(task.task_id, task)
    expanded = getattr(getattr(task, "expand_input", None), "value", None)
    items = expanded if isinstance(expanded, list) else [expanded]
    if any(isinstance(each, dict) and "storage" in each for each in items):
        fault = "compares the trials in their storage, and each has another."
        raise BadArgument("early_stop", metric, fault, "Move storage= to .partial().")
    for other in _skipped_with(task, task.get_closest_mapped_task_group(), set()):
        fault = (
            f"skips each trial that it stops, and that would skip {other.task_id!r} too, which "
            f"has trigger_rule={_rule_of(other)!r}. The run would be green, with no winner."
        )
        fix = f"Give {other.task_id!r} trigger_rule='none_failed', or 'all_done'."
        raise BadArgument("early_stop", metric, fault, fix)


def _storage_of(route: "Route") -> "Store":
    from airflow_mltrain.lifecycle.failover.sites import open_record

    return (record := open_record(route)).at(record.url.parent)


def _waiting(context: Context, trials: set[int]) -> list[int]:
    """Those that are cleared or gone. One that is only between two steps may be among them."""
    own: Any = context["ti"]
    states = task_states(own, [own.task_id])
    cleared = (*NOT_STARTED, "restarting")
    return [at for at in trials if states.get(f"{own.task_id}_{at}") in cleared]


def _skipped_with(task: Any, group: Any, seen: set[str]) -> Iterator[Any]:
    """In the trials' own mapped group a skip stays with its item, which is as it should be."""
    for other in sorted(task.downstream_list, key=lambda each: each.task_id):
        if other.task_id in seen or _rule_of(other) not in _PASS_ON_A_SKIP:
            continue
        seen.add(other.task_id)
        if group and other.get_closest_mapped_task_group() is group:
            yield from _skipped_with(other, group, seen)
        else:
            yield other


def _rule_of(task: Any) -> str:
    return str(getattr(task.trigger_rule, "value", task.trigger_rule))
