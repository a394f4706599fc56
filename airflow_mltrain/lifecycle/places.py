"""Opens a job's places on the worker, which may be unable to reach them."""

from airflow_mltrain import backends
from airflow_mltrain.backends.base import SignsInToStorage
from airflow_mltrain.config import settings
from airflow_mltrain.config.connections import LOCAL
from airflow_mltrain.model.spec import JobSpec
from airflow_mltrain.model.urls import Url, local_stand_in
from airflow_mltrain.storage.credentials import Credentials, choose_connection, storage_credentials
from airflow_mltrain.storage.staging.disk import Disk
from airflow_mltrain.storage.staging.ends import Destination


def as_on_node(spec: JobSpec, url: Url) -> Url:
    if spec.backend == LOCAL and url.kind != "http":
        return Url("file", str(local_stand_in(url, settings.local_root())))
    return url


def open_place(spec: JobSpec, url: Url, conn_id: str | None = None) -> Destination | None:
    """Give None for what is not a bucket, or a folder that the worker shares with the nodes."""
    url = as_on_node(spec, url)
    if url.kind == "file" and backends.installed()[spec.backend].shares_our_disk:
        return Disk(url)
    if not url.is_bucket:
        return None
    from airflow_mltrain.storage.staging.bucket import Bucket

    return Bucket(url, credentials_for(spec, url, conn_id))


def credentials_for(spec: JobSpec, url: Url, conn_id: str | None = None) -> Credentials:
    backend = backends.for_jobs(spec.backend, spec.conn_id)
    own = None
    if isinstance(backend, SignsInToStorage) and not conn_id:
        own = backend.storage_credentials(spec, url)
    return own or storage_credentials(url, choose_connection(url, conn_id, spec.storage_conn_id))
