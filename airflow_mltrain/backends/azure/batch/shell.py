"""The way into a task: SSH to its node and, if it has a container, `docker exec`."""

import shlex

from airflow_mltrain.backends.base import WayIn
from airflow_mltrain.launcher.protocol.shell import script_in
from airflow_mltrain.model.errors import Refused
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.status import JobRef

from . import admin, bootstrap
from .client import Client
from .resources import Task
from .tasks import path_of

_USUAL_NODE_DIR = "/mnt/batch/tasks/shared"
"""An SSH session has none of Batch's variables."""
_ANY_CONTAINER = "CONTAINER"


def way_in(client: Client, ref: JobRef, rank: int) -> WayIn | None:
    fields = f"{Task.FIELDS},containerSettings"
    found = client.get(f"read the task {ref.id!r}", path_of(ref), fields)
    if not found or (task := Task(found)).state != "running":
        return None
    part = _subtask(client, ref, rank) if rank else {**found, **task.execution}
    pool, node_id = ref.scope["pool"], part.get("nodeInfo", {}).get("nodeId")
    if not (node := next((it for it in admin.nodes(client, pool) if it.id == node_id), None)):
        return None
    if not (node.user and node.address):
        raise Refused(
            f"The pool {pool} has no SSH login, so there is no way onto its node {node.id}.",
            "For the next job, give ProvisionPool a login in ssh=.",
        )
    needs = ["the pool's SSH key or password", "an address that may reach its SSH port"]
    work_dir = f"{bootstrap.WORK_DIR_PREFIX}{ref.identity.key}"
    script = script_in(work_dir, None if rank else 0) if ref.notes.get("launcher") else None
    if "containerSettings" in found:
        container = part.get("containerInfo", {}).get("containerId") or _ANY_CONTAINER
        if container == _ANY_CONTAINER:
            needs.append(f"the task's {container}, from `sudo docker ps`")
        inside = ["sh", "-c", f'sh "{script}"'] if script else ["sh"]
        enter = [shlex.join(["sudo", "docker", "exec", "-it", container, *inside])]
    else:
        enter = [f"sudo sh {script.replace(bootstrap.NODE_DIR, _USUAL_NODE_DIR)}"] if script else []
    ssh = shlex.join(["ssh", "-p", str(node.port), f"{node.user}@{node.address}"])
    return WayIn([ssh, *enter], ", and ".join(needs))


def _subtask(client: Client, ref: JobRef, number: int) -> Json:
    subtasks = client.all("list the task's nodes", f"{path_of(ref)}/subtasksinfo")
    return next((each for each in subtasks if each["id"] == number), {})
