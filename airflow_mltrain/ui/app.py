"""The routes of the Training page. All of them are behind Airflow's sign-in."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity, DagDetails
from airflow.api_fastapi.core_api.security import GetUserDep, get_user
from airflow.models import DagModel
from fastapi import Depends, FastAPI, HTTPException, Query, Response

from airflow_mltrain.model import clock
from airflow_mltrain.model.formats import Json, answer

from . import database
from .jobs import JobRow, jobs_of, thin_curves

RUNS_ON_A_PAGE = 20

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


def _add_headers(response: Response) -> None:
    response.headers.update(_HEADERS)


# Airflow leaves a plugin's routes open. A mount or a schema page would skip these dependencies.
app = FastAPI(dependencies=[Depends(get_user), Depends(_add_headers)], openapi_url=None)


@app.get("/api/runs")
def list_runs(
    user: GetUserDep,
    days: Annotated[int, Query(ge=1, le=366)] = 7,
    dag_id: str | None = None,
    page: Annotated[int, Query(ge=0, le=10**6)] = 0,
) -> Json:
    """Give the runs that train, the unfinished first and then the newest."""
    since = datetime.now(UTC) - timedelta(days=days)
    readable = [each for each in database.training_dags(since) if _may_read(user, each)]
    chosen = [each for each in readable if dag_id in (None, each)]
    runs = database.recent_runs(chosen, since, page * RUNS_ON_A_PAGE, RUNS_ON_A_PAGE + 1)
    shown = [_summary(run, _jobs(run)) for run in runs[:RUNS_ON_A_PAGE]]
    more = len(runs) > RUNS_ON_A_PAGE
    return answer("runs", {"dag_ids": readable, "runs": shown, "more": more})


@app.get("/api/run")
def show_run(user: GetUserDep, dag_id: str, run_id: str) -> Json:
    if not _may_read(user, dag_id):
        raise HTTPException(403, "You may not read this DAG's runs, task instances and XComs.")
    if (run := database.find_run(dag_id, run_id)) is None:
        raise HTTPException(404, f"The DAG {dag_id!r} has no run {run_id!r}.")
    jobs = _jobs(run)
    thin_curves(jobs)
    return answer("run", {**_summary(run, jobs), "jobs": jobs})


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


def _jobs(run: database.Run) -> list[JobRow]:
    return jobs_of(database.training_tasks(run), clock.now())


def _summary(run: database.Run, jobs: list[JobRow]) -> Json:
    costs = [job.cost for job in jobs if job.cost is not None]
    return {
        **run._asdict(),
        "states": Counter(job.state for job in jobs),
        "reasons": sorted({job.reason for job in jobs if job.reason}),
        "backends": sorted({job.backend for job in jobs if job.backend}),
        "node_seconds": sum(job.node_seconds or 0 for job in jobs),
        "cost": sum(costs) if costs else None,
        "unpriced": sum(job.cost is None and bool(job.node_seconds) for job in jobs),
    }
