"""Which run a task has, and how its script joins that."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self
from urllib.parse import quote

from msgspec import Struct

from airflow_mltrain import backends
from airflow_mltrain.config import settings
from airflow_mltrain.model.naming import Generation, TaskRef
from airflow_mltrain.model.secrets import SecretRef
from airflow_mltrain.model.spec import JobSpec
from airflow_mltrain.storage.mlflow import Mlflow

log = logging.getLogger(__name__)


class Tracked(Struct, frozen=True):
    """Enough to find the run or to make it. It goes into a trigger's row."""

    conn_id: str
    owner: str
    """The same over retries and moves, and another after a clear."""
    name: str
    dag_id: str
    experiment: str | None
    tags: dict[str, str]

    @classmethod
    def of(cls, task: TaskRef, generation: Generation, given: Mapping[str, Any]) -> Self:
        item = given.get("map_key") or (str(task.map_index) if task.map_index >= 0 else "")
        base = settings.airflow_option("api", "base_url").rstrip("/") or "http://localhost:8080"
        names = (quote(each, safe="") for each in (task.dag_id, task.run_id, task.task_id))
        page = "{}/dags/{}/runs/{}/tasks/{}".format(base, *names)
        page += f"/mapped/{task.map_index}" * (task.map_index >= 0)
        tags = {
            "airflow.dag_id": task.dag_id,
            "airflow.run_id": task.run_id,
            "airflow.task_id": task.task_id,
            "airflow.url": page,
            "mlflow.note.content": f"[The task in Airflow]({page})",
        }
        return cls(
            conn_id=given["tracking_conn_id"],
            owner=f"{task.key}/{generation.token}",
            name=f"{task.task_id}{f'[{item}]' * bool(item)} {task.run_id}"[:250],
            dag_id=task.dag_id,
            experiment=given.get("env", {}).get("MLFLOW_EXPERIMENT_NAME"),
            tags=tags,
        )


def joining(spec: JobSpec, server: Mlflow, run: dict[str, str]) -> JobSpec:
    """Give a script what MLflow's client reads. `run` has the run's variables, if it is known."""
    secret = "MLFLOW_TRACKING_PASSWORD" if server.login else "MLFLOW_TRACKING_TOKEN"
    users, secrets = {*spec.env, *spec.secrets}, {}
    if spec.env.get("MLFLOW_TRACKING_URI", server.url).rstrip("/") != server.url:
        return spec
    if server.has_password and secret not in users:
        if not (backend := backends.describe(spec.backend)).takes_airflows_secrets:
            log.info(
                "%s cannot take the password of %r, so a script that logs to MLflow itself does "
                "not join the task's run. To join it, give %s in secrets=.",
                *(backend.title, server.conn_id, secret),
            )
            return spec
        secrets[secret] = SecretRef("connection", f"{server.conn_id}.password")
    ours = run and {**run, "MLFLOW_TRACKING_URI": server.url}
    if ours and server.login:
        ours["MLFLOW_TRACKING_USERNAME"] = server.login
    if "MLFLOW_EXPERIMENT_NAME" in users:
        ours.pop("MLFLOW_EXPERIMENT_ID", None)
    env = {name: value for name, value in ours.items() if name not in users}
    return replace(spec, tracking_env=env, secrets={**spec.secrets, **secrets})
