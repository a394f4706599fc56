"""Opens, on the worker, the task's record and the storage of each target."""

from airflow_mltrain import backends
from airflow_mltrain.model.route import Route, Target
from airflow_mltrain.storage.credentials import choose_connection
from airflow_mltrain.storage.store import Store

from ..places import as_on_node, credentials_for
from .turns import Site


def open_record(route: Route) -> Store:
    """With no `storage_conn_id`, it opens as it does for the first target that stores there."""
    url = route.record
    assert url
    if not url.is_bucket:
        return Store(url, None)
    for spec in (each.spec for each in route.targets if not route.storage_conn_id):
        if spec.records and as_on_node(spec, spec.records) == url:
            return Store(url, credentials_for(spec, url))
    return Store(url, choose_connection(url, None, route.storage_conn_id))


def is_readable(target: Target) -> bool:
    """Whether its storage is of a kind that a worker can open."""
    spec = target.spec
    if not (spec.launcher and spec.records):
        return False
    url = as_on_node(spec, spec.records)
    return url.is_bucket or (url.kind == "file" and backends.describe(spec.backend).shares_our_disk)


def site_of(target: Target) -> Site:
    spec = target.spec
    if not (spec.records and is_readable(target)):
        return Site(target.id, None)
    url = as_on_node(spec, spec.records)
    conn_id = credentials_for(spec, url).conn_id if url.is_bucket else None
    return Site(target.id, str(url), conn_id or None)
