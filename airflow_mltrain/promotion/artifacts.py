"""Gives a model a lasting source that MLflow's own client can read."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import urlsplit

from airflow_mltrain.model.urls import Url, parse_url
from airflow_mltrain.storage.credentials import AzureCredentials, storage_credentials
from airflow_mltrain.storage.mlflow import Mlflow
from airflow_mltrain.storage.staging.ends import File, Source
from airflow_mltrain.storage.staging.survey import open_place

from .formats import Version
from .output import Output

log = logging.getLogger(__name__)


def source_for(
    server: Mlflow, version: Version, output: Output, storage_conn_id: str | None
) -> dict[str, str]:
    """Give a new version's `source` and `run_id`.

    A training's own output may be cleaned away or overwritten, and MLflow refuses a path outside a
    run. So all but a version's folder in a bucket is copied to a run's artifacts.
    """
    source, files = output.listed()
    if all(each.name != "MLmodel" for each in files):
        log.warning(
            "The model has no MLmodel file at its top, so MLflow can download it and not load it. "
            "For load_model, write it with a flavor's save_model, such as mlflow.sklearn's."
        )
    run = server.run(version.mlflow_run_id) if version.mlflow_run_id else None
    if uri := output.is_kept and _as_mlflow_reads(output):
        return {"source": uri, **({"run_id": run["info"]["run_id"]} if run else {})}
    run = run or server.run_for(f"model {version.id}", version.dag_id, version.id, {})
    run_id, uri = run["info"]["run_id"], f"{run['info']['artifact_uri']}/mltrain-{version.id}"
    log.info("Copying %s to %s.", output.url, uri)
    if uri.startswith("mlflow-artifacts:"):
        for file in files:
            server.upload(f"{urlsplit(uri).path}/{file.name}", _Body(source, file))
    else:
        url = parse_url("The run's artifact_uri", uri)
        output.copy_to(open_place(url, storage_conn_id, "storage_conn_id"))
    if run_id != version.mlflow_run_id:
        server.send("runs/update", run_id=run_id, status="FINISHED")
    return {"source": uri, "run_id": run_id}


def _as_mlflow_reads(output: Output) -> str | None:
    url: Url = output.url
    if url.kind in ("s3", "gs"):
        return f"{url.kind}://{url.bucket}/{url.path}"
    found = storage_credentials(url, output.conn_id) if url.is_bucket else None
    if isinstance(found, AzureCredentials) and ".blob.core." in found.endpoint:
        return f"wasbs://{url.bucket}@{urlsplit(found.endpoint).hostname}/{url.path}"
    return None


@dataclass
class _Body:
    """With a length, it is streamed in one piece and not in chunks, which proxies may refuse."""

    source: Source
    file: File

    def __len__(self) -> int:
        return self.file.size or 0

    def __iter__(self) -> Iterator[bytes]:
        return map(bytes, self.source.read(self.file))
