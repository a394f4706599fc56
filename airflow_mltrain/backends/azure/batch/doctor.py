"""Checks an account and its storage, and starts no compute."""

import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from airflow_mltrain.backends.base import Check
from airflow_mltrain.config import settings
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import Refused, Unavailable
from airflow_mltrain.model.urls import parse_url
from airflow_mltrain.storage.store import Store, probe

from .. import quotas
from ..quotas import Nodes
from . import images
from .blobs import Container
from .client import Client
from .pool_request import DEFAULT_MACHINE, check_writable
from .resources import Pool, words

_SIGN_IN = (
    "Give the connection the account's name and key, or an identity, and account_url in its extra."
)
_ROLE = "Give the identity the role 'Azure Batch Data Contributor' on the account."
_STORAGE = "Check storage_conn_id. An identity needs the role 'Storage Blob Data Contributor'."


def checks(connect: Callable[[], Client], where: Mapping[str, str]) -> Iterator[Check]:
    yield (signed_in := Check.of("credentials", lambda: _sign_in(connect()), _SIGN_IN))
    if signed_in.passed:
        client = connect()
        yield Check.of("permissions", lambda: _permissions(client), _ROLE)
        fix = "Give ProvisionPool one of those as os_image=."
        yield Check.of("image", lambda: _image(client), fix)
        yield _quota(client, where)
    if storage := where.get("storage") or settings.get("storage"):
        conn_id = where.get("storage_conn_id") or settings.get("storage_conn_id") or None
        yield Check.of("storage", lambda: _storage(storage, conn_id), _STORAGE)


def _sign_in(client: Client) -> str:
    client.get("sign in", f"/pools/{_unused_name()}")
    return f"Signed in to {client.url}."


def _permissions(client: Client) -> str:
    """Batch checks the right to change a thing before it looks for it, so nothing has to exist."""
    name, absent = _unused_name(), ("PoolNotFound", "JobNotFound")
    client.change("resize a pool", "POST", f"/pools/{name}/stopresize", unless=absent)
    client.change("change a job", "PATCH", f"/jobs/{name}", {}, unless=absent)
    return "It may change pools and jobs."


def _image(client: Client) -> str:
    image = images.parse(None, DEFAULT_MACHINE)
    supported = client.all("list the supported images", "/supportedimages")
    return f"{images.DEFAULT} runs with {images.agent_for(image, supported, containers=True)}."


def _quota(client: Client, where: Mapping[str, str]) -> Check:
    """`where` has a `machine` and `spot` if the check is of a target that makes its own pool."""
    fix = "Free what is not needed with `mltrain reap`, or have the quota raised in the portal."
    if not (use := Check.of("quota", lambda: _use(client), fix)).passed:
        return use
    try:
        found = quotas.read(client.conn_id, client.url)
    except (Refused, Unavailable) as error:
        return replace(use, detail=f"{use.detail} The limits are not known. {error}")
    least, usual = Nodes(None, None), Nodes(DEFAULT_MACHINE, "spot" in where)
    if "machine" in where:
        least = usual = usual._replace(machine=where["machine"])
    if shortage := found.shortage(least):
        return Check("quota", False, f"{found} {use.detail} {shortage}", found.advice(least))
    if shortage := found.shortage(usual):
        detail = f"{found} {use.detail} A pool needs another machine than the default. {shortage}"
        return Check("quota", True, detail, found.advice(usual))
    return Check("quota", True, f"{found} {use.detail}")


def _use(client: Client) -> str:
    pools = list(map(Pool, client.all("list the account's pools", "/pools")))
    jobs = client.all("list the account's jobs", "/jobs", "state ne 'completed'", "id")
    for pool in pools:
        said = " ".join(map(words, pool.resize_errors))
        if "quota" in said.lower() and pool.nodes < pool.target:
            raise Refused(f"The pool {pool.id} has {pool.nodes} of its {pool.target} nodes. {said}")
    use = f"{len(pools)} pools, {sum(pool.nodes for pool in pools)} nodes and {len(jobs)} jobs"
    return f"No pool has met a limit. In use: {use}."


def _storage(storage: str, conn_id: str | None) -> str:
    if (url := parse_url("storage", storage)).kind == "file":
        return f"Not checked: {url} must be on one of the pool's mounts."
    check_writable("storage", url, {})
    container = Container(url, conn_id, None)
    container.create_if_missing()
    probe(Store(url, container.credentials))
    container.sign("r", clock.now() + 86400)
    return f"It may write to {url}, and sign for a lease of a day."


def _unused_name() -> str:
    return f"mltrain-doctor-{uuid.uuid4().hex}"
