"""Opens, on the worker, the task's record, each target's storage, and the user's places."""

from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

from airflow_mltrain import backends
from airflow_mltrain.config.connections import LOCAL
from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.model.errors import Refused
from airflow_mltrain.model.route import Route, Target
from airflow_mltrain.model.spec import WRITTEN
from airflow_mltrain.model.urls import Url, parse_url
from airflow_mltrain.storage import containers
from airflow_mltrain.storage.credentials import Credentials, choose_connection, storage_credentials
from airflow_mltrain.storage.staging.bucket import Bucket
from airflow_mltrain.storage.staging.disk import Disk
from airflow_mltrain.storage.staging.ends import Destination
from airflow_mltrain.storage.store import Store

from ..places import as_on_node, credentials_for, is_within_reach
from .turns import Site

_PATIENCE = timedelta(seconds=10)


def open_record(route: Route) -> Store:
    url = route.record
    assert url
    return Store(url, _made(url, _credentials(route, url)) if url.is_bucket else None)


def open_target(target: Target) -> Destination | None:
    """Give the task's folder there, to write in, unless only the nodes can reach it."""
    spec = target.spec
    if not (spec.records and is_readable(target)):
        return None
    url = as_on_node(spec, spec.records)
    return _bucket(url, _made(url, credentials_for(spec, url))) if url.is_bucket else Disk(url)


def open_site(route: Route, site: Site) -> Destination:
    """A target may have a sign-in of its own, or a signature, which a `Site` does not hold."""
    assert site.record
    if not (url := parse_url("storage", site.record)).is_bucket:
        return Disk(url)
    for target in route.targets:
        spec = target.spec
        if spec.records and spec.records == url and site_of(target).conn_id == site.conn_id:
            return _bucket(url, credentials_for(spec, spec.records))
    return _bucket(url, storage_credentials(url, site.conn_id))


def open_users(route: Route, url: Url) -> Destination | None:
    """Give a place that the user named, to write in, unless only the nodes can reach it."""
    if not can_open(route, url):
        return None
    url = as_on_node(route.first, url) if is_all_local(route) else url
    return _bucket(url, _made(url, _credentials(route, url))) if url.is_bucket else Disk(url)


def can_open(route: Route, url: Url) -> bool:
    """A path is one on the nodes, and so on the worker only if some target runs there."""
    shares = (backends.describe(each.spec.backend).shares_our_disk for each in route.targets)
    return url.is_bucket or (url.kind == "file" and any(shares))


def is_all_local(route: Route) -> bool:
    """Only then may a folder play a bucket for the whole task."""
    return all(each.spec.backend == LOCAL for each in route.targets)


def is_readable(target: Target) -> bool:
    """Whether its storage is of a kind that a worker can open."""
    spec = target.spec
    return bool(spec.launcher and spec.records and is_within_reach(spec, spec.records))


def site_of(target: Target) -> Site:
    spec = target.spec
    if not (spec.records and is_readable(target)):
        return Site(target.id, None)
    url = as_on_node(spec, spec.records)
    if not url.is_bucket:
        return Site(target.id, str(url))
    # With none, the default connection would open a container of that name in another account.
    return Site(target.id, str(url), credentials_for(spec, url).conn_id or spec.conn_id)


def _credentials(route: Route, url: Url) -> Credentials:
    """With no `storage_conn_id` for its cloud, a bucket opens as for a target that writes there."""
    conn_id = choose_connection(url, None, route.storage_conn_id)
    if not (conn_id and conn_id == route.storage_conn_id):
        for spec in (each.spec for each in route.targets if each.spec.backend != LOCAL):
            written = filter(None, (getattr(spec, name) for name in WRITTEN))
            if any(url.is_within(replace(each, path="")) for each in written):
                return credentials_for(spec, url)
    return storage_credentials(url, conn_id)


def _made(url: Url, credentials: Credentials) -> Credentials:
    """Batch makes the containers that a job writes in, and the worker gets there before it."""
    # Whatever keeps us from it, the first read says more exactly.
    with suppress(Refused):
        containers.create_if_missing(url, credentials)
    return credentials


def _bucket(url: Url, credentials: Credentials) -> Bucket:
    """A copy bears with silence for minutes, so one short request goes first."""
    with suppress(Refused):
        Store(url, credentials, retries=1, patience=_PATIENCE).read(paths.TURNS_PROBE)
    return Bucket(url, credentials)
