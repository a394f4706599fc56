"""Pools and jobs as the command line sees and changes them."""

from collections import defaultdict

from airflow_mltrain.backends.base import NodeStatus, PoolStatus
from airflow_mltrain.config import settings
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.naming import fingerprint
from airflow_mltrain.model.status import JobStatus, Pending

from . import foreign_work, release, scaling, ssh, tasks
from .client import Client
from .images import Image
from .labels import LeaseLabel, UnreadableLabel
from .leases import change_lease, create_lease, end_lease
from .resources import BatchJob, Node, Pool, Task, words
from .view import PoolView, family, list_leases, list_tasks, unfinished_tasks

# A hold is asked for again and again until it is in force, each time with a later end.
_SAME_END = 120


def pools(client: Client) -> list[PoolStatus]:
    leases = defaultdict(list)
    for job in list_leases(client, "state ne 'completed'"):
        if job.is_live:
            leases[(job.pool_id or "").lower()].append(job)
    found = map(Pool, client.all("list the account's pools", "/pools"))
    return [_pool_status(client, pool, leases[pool.id.lower()]) for pool in found]


def nodes(client: Client, name: str) -> list[NodeStatus]:
    pool = _existing(PoolView(client, name))
    users = [user["name"] for user in pool.json.get("userAccounts", [])]
    found = map(Node, client.all(f"list the nodes of {name!r}", f"{pool.path}/nodes"))
    return [NodeStatus(n.id, n.state, *_way_in(n), users[0] if users else None) for n in found]


def hold(client: Client, name: str, count: int, seconds: float) -> Pending | None:
    """A hold is a lease like any other, and so Batch ends it by itself."""
    view = PoolView(client, name)
    pool = _existing(view)
    if not (pool.label and pool.autoscales):
        fault = "is fixed in size, or someone else's, so a hold on it could not end by itself."
        raise BadArgument("pool", name, fault, "Use `az batch pool resize`.")
    if count > (most := pool.label.settings["max_nodes"]):
        fix = f"Ask for {most} or fewer."
        raise BadArgument("nodes", count, "is more than the pool's max_nodes.", fix)
    holds = family(client, prefix := f"mltrain-hold-{fingerprint(pool.id.lower())}")
    live = holds[-1] if holds and holds[-1].is_live else None
    expires, deployment = int(clock.now() + seconds), fingerprint(settings.deployment())
    label = LeaseLabel(taken_by="hold", expires=expires, floor=count, deployment=deployment)
    if live and not count:
        end_lease(client, live, "Released")
    elif live and (
        live.label.floor != count or abs(live.label.expires - label.expires) > _SAME_END
    ):
        change_lease(client, live, label)
    elif count and not live:
        create_lease(client, f"{prefix}-{holds[-1].number + 1 if holds else 1}", pool.id, label)
    resizing = scaling.fit(view, linger=0)
    return resizing or (
        Pending("Waiting for nodes to leave.") if not count and pool.nodes > pool.target else None
    )


def delete_pool(client: Client, name: str) -> Pending | None:
    view = PoolView(client, name)
    for job in view.leases:
        end_lease(client, job, "PoolDeleted")
    return release.delete_pool(client, view.pool, "`mltrain pools delete`") if view.pool else None


def jobs(client: Client) -> list[JobStatus]:
    found = []
    for job in list_leases(client):
        if job.pool_id and job.terms.taken_by != "hold":
            own = [(job, task) for task in list_tasks(client, job, "", Task.FIELDS_AND_NOTES)]
            scope = {"pool": job.pool_id, "leases": job.family}
            found += tasks.describe(PoolView(client, job.pool_id), scope, own)
    return found


def _existing(view: PoolView) -> Pool:
    if view.pool is None:
        raise BadArgument("pool", view.name, "does not exist.", "See `mltrain pools list`.")
    return view.pool


def _pool_status(client: Client, pool: Pool, leases: list[BatchJob]) -> PoolStatus:
    try:
        label = pool.label
        made_with = {**(label.settings if label else {}), "is_named": not pool.is_a_runs_own}
    except UnreadableLabel as error:
        # Like someone else's, it is then shown and never reaped.
        label, made_with = None, {"unreadable": error.why, "is_named": True}
    theirs = foreign_work.on_pool(client, pool.id) if label else []
    details = {
        **made_with,
        "os_image": str(Image(pool.image)),
        "target_nodes": pool.target,
        "leases": [job.id for job in leases],
        "resize_errors": list(map(words, pool.resize_errors)),
        **({"foreign_jobs": theirs} if theirs else {}),
    }
    return PoolStatus(
        name=pool.id,
        is_ours=label is not None,
        machine=pool.machine,
        state=pool.allocation if pool.state == "active" else pool.state,
        nodes=pool.nodes,
        live_leases=len(leases),
        live_jobs=sum(len(unfinished_tasks(client, job)) for job in leases) + len(theirs),
        expires=max((job.terms.expires for job in leases), default=None),
        details=details,
    )


def _way_in(node: Node) -> tuple[str | None, int | None]:
    for endpoint in node.json.get("endpointConfiguration", {}).get("inboundEndpoints", []):
        if endpoint["backendPort"] == ssh.PORT:
            return endpoint["publicIPAddress"], endpoint["frontendPort"]
    return node.json.get("ipAddress"), ssh.PORT if "ipAddress" in node.json else None
