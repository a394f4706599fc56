"""Opens a job's places on the worker, which may be unable to reach them."""

from airflow_mltrain import backends
from airflow_mltrain.backends.base import SignsInToStorage
from airflow_mltrain.config import settings
from airflow_mltrain.config.connections import LOCAL
from airflow_mltrain.model.spec import JobSpec
from airflow_mltrain.model.urls import Url, played_locally
from airflow_mltrain.storage.credentials import Credentials, choose_connection, storage_credentials
from airflow_mltrain.storage.staging.disk import Disk
from airflow_mltrain.storage.staging.ends import Destination


def as_on_node(spec: JobSpec, url: Url) -> Url:
    return played_locally(url, settings.local_root()) if spec.backend == LOCAL else url


def is_within_reach(spec: JobSpec, url: Url) -> bool:
    """Whether it is a bucket, or a folder that the worker shares with the nodes."""
    url = as_on_node(spec, url)
    return url.is_bucket or (url.kind == "file" and backends.describe(spec.backend).shares_our_disk)


def open_place(spec: JobSpec, url: Url, conn_id: str | None = None) -> Destination | None:
    if not is_within_reach(spec, url):
        return None
    if not (url := as_on_node(spec, url)).is_bucket:
        return Disk(url)
    from airflow_mltrain.storage.staging.bucket import Bucket

    return Bucket(url, credentials_for(spec, url, conn_id))


def credentials_for(spec: JobSpec, url: Url, conn_id: str | None = None) -> Credentials:
    backend = backends.for_jobs(spec.backend, spec.conn_id)
    own = None
    if isinstance(backend, SignsInToStorage) and not conn_id:
        own = backend.storage_credentials(spec, url)
    return own or storage_credentials(url, choose_connection(url, conn_id, spec.storage_conn_id))
