"""Finds one of our tasks in a DAG file, which is loaded as Airflow loads it."""

import json
import re
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from airflow_mltrain.config import settings
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.offline.dry_run import DryRun
from airflow_mltrain.offline.resolving import is_ours
from airflow_mltrain.offline.unknowns import Unknowns

from .exits import Exit, Stop


def dry_run(options: Namespace, unknowns: Unknowns) -> tuple[Any, DryRun]:
    """Give the task that the options name, and a run with the values that they give."""
    task = find_task(options.dag_file, options.task_id, options.dag_id)
    outputs = {task_id: _json_or_text(text) for task_id, text in options.xcom}
    for task_id in outputs.keys() - task.dag.task_dict.keys():
        raise BadArgument("xcom", task_id, f"is not a task of the DAG {task.dag_id!r}.")
    return task, DryRun(unknowns, options.conf, outputs, options.map_index)


def find_task(file: Path, task_id: str, dag_id: str | None) -> Any:
    """Give the operator, which may be a mapped one."""
    dags = _load(file)
    if dag_id and dag_id not in dags:
        raise Stop(Exit.NOT_FOUND, f"{file} has no DAG {dag_id!r}. It has: {', '.join(dags)}.")
    tasks = [task for dag in dags.values() if dag_id in (None, dag.dag_id) for task in dag.tasks]
    ours = sorted({task.task_id for task in tasks if is_ours(task)})
    choices = f"These can be rendered: {', '.join(ours)}." if ours else "It has no task of ours."
    found = [task for task in tasks if task.task_id == task_id]
    if not found:
        raise Stop(Exit.NOT_FOUND, f"{file} has no task {task_id!r}. {choices}")
    if len(found) > 1:
        names = ", ".join(task.dag_id for task in found)
        raise BadArgument("task_id", task_id, f"is in several DAGs: {names}.", "Add --dag-id.")
    if not is_ours(found[0]):
        raise BadArgument("task_id", task_id, f"is not a task of airflow-mltrain. {choices}")
    return found[0]


def _load(file: Path) -> dict[str, Any]:
    if not file.is_file():
        raise BadArgument("dag_file", str(file), "is not a file.", "Give the path of a .py file.")
    # Where a DAG file finds the modules that lie beside it.
    for folder in (str(file.absolute().parent), settings.airflow_option("core", "dags_folder")):
        if folder not in sys.path:
            sys.path.append(folder)
    try:
        from airflow.dag_processing.dagbag import DagBag
    except ImportError:  # Airflow 3.1
        from airflow.models.dagbag import DagBag  # type: ignore
    bag = DagBag(collect_dags=False)
    dags = bag.process_file(str(file.absolute()), safe_mode=False)
    for trace in bag.import_errors.values():
        raise BadArgument("dag_file", str(file), f"cannot be loaded: {_gist(trace, file)}")
    if not dags:
        raise BadArgument("dag_file", str(file), "defines no DAG.")
    return {dag.dag_id: dag for dag in dags}


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _gist(trace: str, file: Path) -> str:
    """Give a traceback's last error, and where in the DAG file it came from."""
    lines = re.findall(rf'{re.escape(file.name)}", line (\d+)', trace)
    error = re.split(r'(?m)^ +File ".*\n(?: +.*\n)*', trace)[-1].strip()
    error = re.sub(r"^airflow_mltrain\S+: ", "", error)
    return f"line {lines[-1]}: {error}" if lines else error
