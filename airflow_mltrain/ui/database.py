"""Reads Airflow's database. It asks no cloud, so the API server needs no credentials."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from airflow.models import DagRun, TaskInstance
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from sqlalchemy import and_, case, or_, select

from airflow_mltrain import backends
from airflow_mltrain.lifecycle.progress import PROGRESS_KEY

from .jobs import Task

# These show before they report a job, and if they never do. Subclasses show once they report.
_TRAINING_OPERATORS = [name for each in backends.installed().values() for name in each.operators]

_IS_ITS_PROGRESS = and_(
    XComModel.dag_id == TaskInstance.dag_id,
    XComModel.task_id == TaskInstance.task_id,
    XComModel.run_id == TaskInstance.run_id,
    XComModel.map_index == TaskInstance.map_index,
    XComModel.key == PROGRESS_KEY,
)
_IS_TRAINING_OPERATOR = TaskInstance.operator.in_(_TRAINING_OPERATORS)
_RUNS = select(DagRun.dag_id, DagRun.run_id, DagRun.state, DagRun.start_date, DagRun.end_date)


class Run(NamedTuple):
    dag_id: str
    run_id: str
    state: str
    started: datetime | None
    ended: datetime | None


def training_dags(since: datetime) -> list[str]:
    query = select(DagRun.dag_id).where(_trained(since)).distinct()
    return sorted(dag_id for (dag_id,) in _rows(query))


def recent_runs(dag_ids: Sequence[str], since: datetime, offset: int, limit: int) -> list[Run]:
    unfinished_first = case((DagRun.end_date.is_(None), 0), else_=1)
    query = _RUNS.where(DagRun.dag_id.in_(dag_ids), _trained(since))
    query = query.order_by(unfinished_first, DagRun.id.desc()).offset(offset).limit(limit)
    return [Run(*row) for row in _rows(query)]


def find_run(dag_id: str, run_id: str) -> Run | None:
    rows = _rows(_RUNS.where(DagRun.dag_id == dag_id, DagRun.run_id == run_id))
    return Run(*rows[0]) if rows else None


def training_tasks(run: Run) -> list[Task]:
    query = (
        select(
            TaskInstance.task_id,
            TaskInstance.map_index,
            TaskInstance.state,
            TaskInstance.end_date,
            TaskInstance.next_method,
            XComModel.value,
        )
        .select_from(TaskInstance)
        .outerjoin(XComModel, _IS_ITS_PROGRESS)
        .where(TaskInstance.dag_id == run.dag_id, TaskInstance.run_id == run.run_id)
        .where(or_(_IS_TRAINING_OPERATOR, XComModel.key.is_not(None)))
        # By default a task weighs more than those after it.
        .order_by(TaskInstance.priority_weight.desc(), TaskInstance.task_id, TaskInstance.map_index)
    )
    return [
        Task(task_id, index, state, ended and ended.timestamp(), bool(next_method), progress)
        for task_id, index, state, ended, next_method, progress in _rows(query)
    ]


def _trained(since: datetime) -> Any:
    has_operator = select(TaskInstance.task_id).where(
        TaskInstance.dag_id == DagRun.dag_id,
        TaskInstance.run_id == DagRun.run_id,
        _IS_TRAINING_OPERATOR,
    )
    has_progress = select(XComModel.key).where(
        XComModel.dag_run_id == DagRun.id, XComModel.key == PROGRESS_KEY
    )
    return and_(
        or_(DagRun.end_date.is_(None), DagRun.end_date >= since),
        or_(has_operator.exists(), has_progress.exists()),
    )


def _rows(query: Any) -> Sequence[Any]:
    with create_session() as session:
        return session.execute(query).all()
