"""The context of a first try, in a run of today that has not happened."""

import copy
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from functools import partial
from types import SimpleNamespace
from typing import Any

import pendulum
from airflow.sdk.execution_time import macros

from airflow_mltrain.model.errors import BadArgument

from .unknowns import Lookup, Unknowns

RUN_ID = "dry_run"
_OF_A_REAL_RUN = (
    *("inlet_events", "triggering_asset_events", "partition_key"),
    *("prev_start_date_success", "prev_end_date_success"),
    *("prev_data_interval_start_success", "prev_data_interval_end_success"),
)


def build(
    task: Any,
    map_index: int,
    conf: Mapping[str, Any],
    unknowns: Unknowns,
    xcom_pull: Callable[..., Any],
) -> Any:
    today = pendulum.today("UTC")
    dates = {
        **dict.fromkeys(("logical_date", "data_interval_end"), today),
        "data_interval_start": today - timedelta(days=1),
    }
    names = {"dag_id": task.dag_id, "run_id": RUN_ID, "start_date": datetime.now(UTC)}
    instance = SimpleNamespace(
        **names,
        task_id=task.task_id,
        map_index=map_index,
        try_number=1,
        max_tries=task.retries or 0,
        xcom_pull=xcom_pull,
    )
    return {
        **{name: unknowns.new(name) for name in _OF_A_REAL_RUN},
        **dates,
        "dag": task.dag,
        "task": task,
        "ti": instance,
        "task_instance": instance,
        "task_instance_key_str": f"{task.dag_id}__{task.task_id}__{today:%Y%m%d}",
        "dag_run": SimpleNamespace(**names, **dates, run_after=today, conf=conf, clear_number=0),
        "run_id": RUN_ID,
        "ds": today.strftime("%Y-%m-%d"),
        "ds_nodash": today.strftime("%Y%m%d"),
        "ts": today.isoformat(),
        "ts_nodash": today.strftime("%Y%m%dT%H%M%S"),
        "ts_nodash_with_tz": today.strftime("%Y%m%dT%H%M%S%z"),
        "inlets": task.inlets,
        "outlets": task.outlets,
        "macros": macros,
        "params": _params(task, conf, unknowns),
        "conn": Lookup(unknowns.connection),
        "var": {
            "value": Lookup(unknowns.variable),
            "json": Lookup(partial(unknowns.variable, deserialize_json=True)),
        },
    }


def _params(task: Any, conf: Mapping[str, Any], unknowns: Unknowns) -> dict[str, Any]:
    declared = {name: own.get_param(name) for own in (task.dag.params, task.params) for name in own}
    values = dict(conf)
    for name, param in declared.items():
        try:
            values[name] = copy.copy(param).resolve(*[conf[name]] if name in conf else [])
        except Exception as error:  # Its class has moved from one Airflow to the next.
            if name in conf:
                problem = str(error).splitlines()[0]
                raise BadArgument(
                    f"conf[{name!r}]", conf[name], f"is refused: {problem}."
                ) from None
            values[name] = unknowns.new(f"param:{name}")
        if param.schema.get("format") == "password":
            values[name] = unknowns.new(f"param:{name}")
    return values
