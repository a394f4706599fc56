"""Reads Airflow's database. It asks no cloud, so the API server needs no credentials."""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec
from airflow import settings
from airflow.models import DagModel, DagRun, TaskInstance
from airflow.models.serialized_dag import SerializedDagModel
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from sqlalchemy import Text, and_, case, cast, func, literal, or_, select, true

from airflow_mltrain import backends
from airflow_mltrain.lifecycle.progress import BRIEF_KEY, PROGRESS_KEY, Progress
from airflow_mltrain.model.choices import CHOICES_KEY, Choice, Choices
from airflow_mltrain.model.formats import Unreadable

from .tasks import Run, Task, TaskKey

# These show before they report a job, and if they never do. Subclasses show once they report.
_TRAINING_OPERATORS = [
    "Train",
    *(name for each in backends.installed().values() for name in each.operators),
]
_IS_TRAINING_OPERATOR = TaskInstance.operator.in_(_TRAINING_OPERATORS)
_IS_OF_THE_RUN = and_(TaskInstance.dag_id == DagRun.dag_id, TaskInstance.run_id == DagRun.run_id)
_RUNS = select(
    DagRun.id,
    DagRun.dag_id,
    DagRun.run_id,
    func.coalesce(DagModel.__table__.c.dag_display_name, DagRun.dag_id),
    DagRun.state,
    DagRun.logical_date,
    DagRun.run_after,
    DagRun.start_date,
    DagRun.end_date,
).outerjoin_from(DagRun, DagModel, DagModel.dag_id == DagRun.dag_id)
_TASK_NAME = func.coalesce(TaskInstance.__table__.c.task_display_name, TaskInstance.task_id)
_VALUE = cast(XComModel.value, Text)
_BRIEF = XComModel.__table__.alias("brief")


def recent_runs(since: datetime) -> list[Run]:
    """Give the runs that train, the unfinished first and then the newest."""
    has_operator = select(TaskInstance.task_id).where(_IS_OF_THE_RUN, _IS_TRAINING_OPERATOR)
    has_progress = select(XComModel.key).where(
        XComModel.dag_run_id == DagRun.id, XComModel.key == PROGRESS_KEY
    )
    query = _RUNS.where(_is_recent(since), or_(has_operator.exists(), has_progress.exists()))
    unfinished_first = case((DagRun.end_date.is_(None), 0), else_=1)
    return [Run(*row) for row in _rows(query.order_by(unfinished_first, DagRun.id.desc()))]


def find_run(dag_id: str, run_id: str) -> Run | None:
    rows = _rows(_RUNS.where(DagRun.dag_id == dag_id, DagRun.run_id == run_id))
    return Run(*rows[0]) if rows else None


def recent_tasks(dag_ids: Collection[str], since: datetime) -> dict[int, list[Task]]:
    """By run, with brief reports."""
    runs = and_(DagRun.dag_id.in_(dag_ids), _is_recent(since))
    return _tasks(runs, true(), _without_curves(XComModel.value))


def training_tasks(
    run: Run, since: datetime | None = None, opened: Collection[TaskKey] = ()
) -> list[Task]:
    """A trial's report is brief if it is older than `since`, unless it is `opened`."""
    is_opened = [
        and_(TaskInstance.task_id == task_id, TaskInstance.map_index == index)
        for task_id, index in opened
    ]
    is_new = _BRIEF.c.timestamp >= since if since else true()
    is_wanted = or_(TaskInstance.map_index < 0, is_new, *is_opened)
    return _tasks(DagRun.id == run.id, ~is_wanted, XComModel.value)[run.id]


def recent_choices(dag_ids: Collection[str], since: datetime) -> dict[int, list[Choice]]:
    return _choices(and_(DagRun.dag_id.in_(dag_ids), _is_recent(since)))


def choices(run: Run) -> list[Choice]:
    return _choices(DagRun.id == run.id)[run.id]


def failures_before(run: Run, task_ids: Collection[str]) -> dict[str, list[Task]]:
    """Give the failed tasks that are upstream of each of these, the earliest first."""
    if not task_ids:
        return {}
    query = select(TaskInstance.task_id, TaskInstance.map_index, _TASK_NAME)
    query = query.join(DagRun, _IS_OF_THE_RUN).where(DagRun.id == run.id)
    query = query.where(TaskInstance.state == "failed").order_by(TaskInstance.end_date)
    failed = [Task(task_id, index, name=name) for task_id, index, name in _rows(query)]
    with create_session() as session:
        dag = SerializedDagModel.get_dag(run.dag_id, session=session)

    def before(task_id: str) -> list[Task]:
        if dag is None or not dag.has_task(task_id):  # The DAG has changed since.
            return failed
        upstream = dag.get_task(task_id).get_flat_relative_ids(upstream=True)
        return [each for each in failed if each.task_id in upstream]

    return {task_id: before(task_id) for task_id in task_ids}


def _tasks(runs: Any, may_be_brief: Any, otherwise: Any) -> dict[int, list[Task]]:
    """Where no brief is taken, `otherwise` is selected from the whole report."""
    # The brief is written second, which can fail, and an earlier release writes none.
    is_up_to_date = and_(_is_its(_BRIEF.c, BRIEF_KEY), _BRIEF.c.timestamp >= XComModel.timestamp)
    has_brief = _BRIEF.c.key.is_not(None)
    is_brief = case((and_(has_brief, may_be_brief), literal(1)), else_=literal(0))
    query = (
        select(
            DagRun.id,
            TaskInstance.task_id,
            TaskInstance.map_index,
            TaskInstance.state,
            TaskInstance.end_date,
            TaskInstance.next_method,
            cast(case((is_brief == 1, _BRIEF.c.value), else_=otherwise), Text),
            is_brief,
            _TASK_NAME,
        )
        .join_from(DagRun, TaskInstance, _IS_OF_THE_RUN)
        .outerjoin(XComModel, _is_its(XComModel, PROGRESS_KEY))
        .outerjoin(_BRIEF, is_up_to_date)
        .where(runs, or_(_IS_TRAINING_OPERATOR, XComModel.key.is_not(None)))
        # By default a task weighs more than those after it.
        .order_by(TaskInstance.priority_weight.desc(), TaskInstance.task_id, TaskInstance.map_index)
    )
    found = defaultdict(list)
    for run, task_id, index, state, ended, method, text, brief, name in _rows(query):
        end, progress = ended and ended.timestamp(), text and _report(text)
        found[run].append(
            Task(task_id, index, state, end, bool(method), progress, bool(brief), name)
        )
    _add_results(found)
    return found


def _without_curves(report: Any) -> Any:
    """Thousands of whole reports would fill the API server's memory."""
    if settings.engine and settings.engine.dialect.name == "postgresql":
        is_object = func.jsonb_typeof(report) == "object"
        less = report.op("-")(cast("curves", Text)).op("-")(cast("hardware", Text))
        return case((is_object, less), else_=report)
    less = func.json_remove(report, "$.curves", "$.hardware")
    return case((func.json_valid(report) == 1, less), else_=report)


def _report(text: str) -> object:
    """Straight to a `Progress` where it is one, which is several times as fast."""
    try:
        return msgspec.json.decode(text, type=Progress)
    except (msgspec.DecodeError, RecursionError):
        return _decoded(text)


def _decoded(text: str | None) -> object:
    """The driver would fail the whole query over one value that it cannot decode."""
    try:
        return text and json.loads(text)
    except (ValueError, RecursionError):
        return text


def _add_results(found: dict[int, list[Task]]) -> None:
    """A task's result stands in for a last report that never came."""
    unsure = {
        (run, *task.key): place
        for run, tasks in found.items()
        for place, task in enumerate(tasks)
        if task.state == "success"
        and isinstance(task.progress, Progress)
        and task.progress.state in ("queued", "running", "stopping")
    }
    if not unsure:
        return
    query = select(XComModel.dag_run_id, XComModel.task_id, XComModel.map_index, _VALUE)
    query = query.where(
        XComModel.key == "return_value",
        XComModel.dag_run_id.in_({run for run, _, _ in unsure}),
        XComModel.task_id.in_({task_id for _, task_id, _ in unsure}),
    )
    for run, task_id, index, value in _rows(query):
        if (place := unsure.get((run, task_id, index))) is not None:
            found[run][place] = found[run][place]._replace(returned=_decoded(value))


def _choices(runs: Any) -> dict[int, list[Choice]]:
    query = select(DagRun.id, _VALUE).join(XComModel, XComModel.dag_run_id == DagRun.id)
    query = query.where(runs, XComModel.key == CHOICES_KEY).order_by(XComModel.timestamp)
    found: dict[int, list[Choice]] = defaultdict(list)
    for run, value in _rows(query):
        with suppress(Unreadable):
            found[run] += Choices.read(_decoded(value)).choices
    return found


def _is_its(xcom: Any, key: str) -> Any:
    return and_(
        xcom.dag_run_id == DagRun.id,
        xcom.task_id == TaskInstance.task_id,
        xcom.map_index == TaskInstance.map_index,
        xcom.key == key,
    )


def _is_recent(since: datetime) -> Any:
    return or_(DagRun.end_date.is_(None), DagRun.end_date >= since)


def _rows(query: Any) -> Sequence[Any]:
    with create_session() as session:
        return session.execute(query).all()
