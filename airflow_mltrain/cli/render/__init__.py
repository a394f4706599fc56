"""`mltrain render`: what a task would send, with no database, connection or network."""

import json
import re
from argparse import Namespace
from typing import Any

from airflow_mltrain.config import connections
from airflow_mltrain.model.errors import BadArgument

from ..console import Console
from . import dag_file
from .dry_run import DryRun
from .unknowns import Unknowns

_CREDENTIAL_FIELD = re.compile(r"(password|accountKey|sasKey)$", re.IGNORECASE)


def run(options: Namespace, console: Console) -> None:
    unknowns = Unknowns(dict(options.var))
    outputs = {task_id: _json_or_text(text) for task_id, text in options.xcom}
    with unknowns.in_place_of_airflows():
        task = dag_file.find_task(options.dag_file, options.task_id, options.dag_id)
        for task_id in outputs.keys() - task.dag.task_dict.keys():
            raise BadArgument("xcom", task_id, f"is not a task of the DAG {task.dag_id!r}.")
        requests = DryRun(unknowns, options.conf, outputs).requests(task, options.map_index)
    shown = _presentable(requests, unknowns)
    console.answer(shown, json.dumps(shown, indent=2))


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _presentable(value: Any, unknowns: Unknowns, field: str = "") -> Any:
    if isinstance(value, dict):
        return {unknowns.named(k): _presentable(each, unknowns, k) for k, each in value.items()}
    if isinstance(value, list | tuple):
        return [_presentable(each, unknowns, field) for each in value]
    if not isinstance(value, str):
        return value
    text = unknowns.named(connections.without_masked(value))
    # `overrides` may put a credential of the user's own into the request.
    return "***" if _CREDENTIAL_FIELD.search(field) and not re.fullmatch("<.*>", text) else text
