"""The routes of the Training page. All of them are behind Airflow's sign-in."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity, DagDetails
from airflow.api_fastapi.core_api.security import GetUserDep, get_user
from airflow.models import DagModel
from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.exception_handlers import http_exception_handler
from fastapi.responses import HTMLResponse
from pydantic import AwareDatetime, StringConstraints

from airflow_mltrain.model import clock
from airflow_mltrain.model.formats import answer

from . import database, period
from .jobs import jobs_of
from .rows import picks, rows
from .totals import totals

_TaskName = Annotated[str, StringConstraints(pattern=r"^.+:-?[0-9]{1,9}$")]
"""A task's id and its map index, as in `train:3`."""
_MOST_OPENED = 50
_SLOWEST_WRITE = timedelta(seconds=5)
_SIGNED_OUT = (
    '<!doctype html><meta name="color-scheme" content="light dark"><title>Training</title>'
    "<p>Your sign-in has ended. Reload Airflow to sign in again."
)
_NEEDED = (None, DagAccessEntity.RUN, DagAccessEntity.TASK_INSTANCE, DagAccessEntity.XCOM)
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_FILES = {
    file.name: file
    for file in Path(__file__).with_name("static").iterdir()
    if file.suffix in _MEDIA_TYPES
}
_HEADERS = {
    "Cache-Control": "private, no-cache",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'self'",
}


# Airflow leaves a plugin's routes open. A mount or a schema page would skip this dependency.
app = FastAPI(dependencies=[Depends(get_user)], openapi_url=None)


@app.exception_handler(HTTPException)
async def _refusal(request: Request, error: HTTPException) -> Response:
    """A frame that loads after the sign-in has ended would otherwise show raw JSON."""
    if error.status_code in (401, 403) and "text/html" in request.headers.get("accept", ""):
        return HTMLResponse(_SIGNED_OUT, error.status_code, _HEADERS)
    return await http_exception_handler(request, error)


@app.get("/api/runs")
def list_runs(
    user: GetUserDep,
    days: Annotated[int, Query(ge=1, le=366)] = 7,
    dag_id: str | None = None,
    page: Annotated[int, Query(ge=0, le=10**6)] = 0,
    label: str | None = None,
    metric: str | None = None,
) -> Response:
    """Give a page of the runs that train, and the figures of the whole period."""
    since = datetime.now(UTC) - timedelta(days=days)
    runs = database.recent_runs(since)
    names = dict(sorted({run.dag_id: run.dag_name for run in runs}.items()))
    readable = {each: name for each, name in names.items() if _may_read(user, each)}
    wanted = {each for each in readable if dag_id in (None, each)}
    tasks, choices = database.recent_tasks(wanted, since), database.recent_choices(wanted, since)
    now = clock.now()
    trained = [
        period.Trained(run, jobs_of(tasks[run.id], now, bool(run.ended)), choices[run.id])
        for run in runs
        if run.dag_id in wanted
    ]
    return _reply(
        "runs",
        dag_ids=list(readable),
        dag_names=readable,
        trend=period.trend(trained, metric) if len(wanted) == 1 else None,
        **period.overview(trained, page, label),
    )


@app.get("/api/run")
def show_run(
    user: GetUserDep,
    dag_id: str,
    run_id: str,
    since: AwareDatetime | None = None,
    opened: Annotated[list[_TaskName] | None, Query(max_length=_MOST_OPENED)] = None,
) -> Response:
    """Give a run's jobs. With an earlier reply's `since`, trials with no news are brief."""
    if not _may_read(user, dag_id):
        raise HTTPException(403, "You may not read this DAG's runs, task instances and XComs.")
    if (run := database.find_run(dag_id, run_id)) is None:
        raise HTTPException(404, f"The DAG {dag_id!r} has no run {run_id!r}.")
    next_since = datetime.now(UTC) - _SLOWEST_WRITE
    parts = (each.rpartition(":") for each in opened or ())
    keys = {(task_id, int(index)) for task_id, _, index in parts}
    jobs = jobs_of(database.training_tasks(run, since, keys), clock.now(), bool(run.ended))
    blocked = {job.task_id for job in jobs if job.state == "upstream_failed"}
    return _reply(
        "run",
        **run._asdict(),
        **totals(jobs),
        is_live=run.ended is None,
        since=next_since,
        jobs=rows(jobs, keys, database.failures_before(run, blocked)),
        picks=picks(jobs, database.choices(run)),
    )


@app.get("/{name:path}")
def static_file(name: str) -> Response:
    if (file := _FILES.get(name or "index.html")) is None:
        raise HTTPException(404)
    return Response(file.read_bytes(), media_type=_MEDIA_TYPES[file.suffix], headers=_HEADERS)


def _may_read(user: Any, dag_id: str) -> bool:
    details = DagDetails(id=dag_id, team_name=DagModel.get_team_name(dag_id))
    return bool(dag_id) and all(
        get_auth_manager().is_authorized_dag(
            method="GET", access_entity=entity, details=details, user=user
        )
        for entity in _NEEDED
    )


def _reply(kind: str, **fields: object) -> Response:
    """FastAPI's own encoder takes seconds over a sweep's curves."""
    content = json.dumps(answer(kind, fields), separators=(",", ":"), default=datetime.isoformat)
    return Response(content, media_type="application/json", headers=_HEADERS)
