"""Turns what Batch says of a task, its job and its pool into a state and a reason."""

import re
from dataclasses import replace
from math import inf

from msgspec import structs

from airflow_mltrain.launcher.failure import PREEMPTED_STATUS
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import NEW_LEASE, Reason
from airflow_mltrain.model.status import INTERRUPTED, Failure, JobRef, JobStatus, State

from . import disks, healing
from .formula import MOST_REPLACEMENTS, is_ours_to_size
from .resources import BatchJob, Mark, Node, Pool, Task, words
from .view import PoolView

RELEASED = "Released"
"""Begins the reason for which a lease ended, if that was `ScaleToZero`."""

_MARKED = {
    Mark.CANCELLED: Failure(Reason.CANCELLED, "It was cancelled."),
    Mark.INTERRUPTED: INTERRUPTED,
}
_WALL_CLOCK = re.compile(r"wall.?clock", re.I)
_DISK_IS_FULL = re.compile(r"DiskFull|no space left", re.I)
# A pull that filled the disk has been seen to be reported as "no such image".
_ABOUT_THE_IMAGE = (
    "Check the image's name and tag, and registry_conn_id=. If those are right, it may not fit on "
    "the node: give ProvisionPool a larger disk=."
)


def task_status(ref: JobRef, task: Task, job: BatchJob, clock_skew: float = 0.0) -> JobStatus:
    """A task is live only while its job is: Batch leaves it `active` for ever in one that ended."""
    now = clock.now() + clock_skew
    ran = (task.ended or job.ended or now) - task.started if task.started else None
    status = JobStatus(
        ref,
        State.FAILED,
        task.created,
        run_seconds=ran,
        started=task.started,
        clock_skew=clock_skew,
    )
    if task.succeeded:
        return replace(status, state=State.SUCCEEDED)
    if job.state == "terminating":
        return replace(status, state=State.STOPPING, detail="Its lease is ending.")
    if task.state == "completed":
        return replace(status, failure=_task_failure(task, job))
    if job.end_reason.startswith(RELEASED):
        # With no mark, it came in just as the lease was ending.
        return replace(status, failure=_MARKED[task.mark or Mark.INTERRUPTED])
    if not job.is_live:
        return replace(status, failure=lease_failure(job))
    if task.requeues > task.max_requeues:
        message = f"It lost its node {task.requeues} times, which is over max_preemptions."
        status = replace(status, failure=Failure(Reason.PREEMPTED, message))
    if task.mark:
        if task.state != "active":
            return replace(status, state=State.STOPPING, detail="It is saving a last checkpoint.")
        status = replace(status, failure=_MARKED[task.mark])
    detail = (
        f"Batch has started it again after preemption {task.requeues}." if task.requeues else ""
    )
    if task.state == "active":
        return replace(status, state=State.QUEUED, queued_since=task.since, run_seconds=None)
    return replace(status, state=State.RUNNING, detail=detail)


def lease_failure(job: BatchJob | None) -> Failure:
    """Why nothing can run under a lease that is not live."""
    if job is None:
        return Failure(Reason.CANCELLED, "The pool's lease has been deleted.", False, NEW_LEASE)
    if error := job.execution.get("schedulingError"):
        reason = Reason.QUOTA if "quota" in error["code"].lower() else Reason.SETUP_FAILED
        return Failure(reason, f"Batch could not make the pool. {words(error)}")
    is_renewable = job.terms.taken_by == "tasks"
    advice = None if is_renewable else NEW_LEASE
    if not job.has_expired:
        return Failure(Reason.CANCELLED, "The pool's lease has been ended.", is_renewable, advice)
    if job.terms.ends_by_budget:
        advice = f"Raise the pool's max_cost=. {NEW_LEASE}"
        return Failure(Reason.BUDGET, "The pool's lease has used up its max_cost.", False, advice)
    message = f"The pool's lease ran out at {clock.show(job.terms.expires)}."
    return Failure(Reason.DEADLINE, message, is_renewable, advice)


def _task_failure(task: Task, job: BatchJob) -> Failure:
    error = task.execution.get("failureInfo") or {"code": "Failure", "message": "no reason given"}
    code, said = error["code"], words(error)
    exit_code = task.execution.get("exitCode")
    if task.mark:
        return _MARKED[task.mark]
    if code == "TaskEnded" and task.requeues > task.max_requeues:
        return Failure(Reason.PREEMPTED, f"It lost its node {task.requeues} times.")
    if out_of_time := _out_of_time(task, job, said):
        return out_of_time
    if code == "FailureExitCode":
        if "oom" in str(task.execution.get("containerInfo", {}).get("error")).lower():
            return Failure(Reason.OUT_OF_MEMORY, f"Its container ran out of memory. {said}")
        return Failure(Reason.EXIT_CODE, f"It exited with code {exit_code}.")
    if code == "TaskEnded":
        return Failure(Reason.CANCELLED, said)
    # Batch calls these two the user's errors, and neither is the task's.
    if code == "JobBeingTerminated":
        return lease_failure(job)
    if code == "MaxInternalRetryCountReached":
        return Failure(Reason.LOST, said)
    if _DISK_IS_FULL.search(said):
        return Failure(Reason.STORAGE, said, advice=disks.MORE_ROOM)
    if code.startswith("Container"):
        return Failure(Reason.IMAGE_PULL, said, advice=_ABOUT_THE_IMAGE)
    if code.startswith(("Blob", "Resource", "FileUpload", "Disk")):
        return Failure(Reason.STORAGE, said)
    if code.startswith("Command"):
        return Failure(Reason.EXIT_CODE, said, retryable=False)
    is_ours_to_fix = str(error.get("category")).lower() == "usererror"
    return Failure(Reason.SETUP_FAILED if is_ours_to_fix else Reason.LOST, said)


def _out_of_time(task: Task, job: BatchJob, said: str) -> Failure | None:
    """Batch's code for this has changed and is not published, so the times decide first."""
    ended = task.ended or task.since
    at_its_limit = Failure(Reason.DEADLINE, f"Batch ended it at its time limit. {said}")
    if task.started and ended - task.started >= task.wall_clock:
        return at_its_limit
    if job.has_expired and ended >= job.created + job.wall_clock:
        return lease_failure(job)
    if task.execution.get("exitCode") == PREEMPTED_STATUS and ended >= task.stop_by:
        return Failure(Reason.DEADLINE, "It was stopped at its time limit.")
    return at_its_limit if _WALL_CLOCK.search(said) else None


def pool_failure(view: PoolView, needed: int, since: float) -> Failure | None:
    """Why work that has wanted this many nodes since then will not get them."""
    if (pool := view.pool) is None or pool.state == "deleting":
        message = f"The pool has been deleted. {view.who_deleted_it}".strip()
        return Failure(Reason.LOST, message, False, NEW_LEASE)
    if sum(node.is_ready or node.is_coming for node in view.nodes) >= needed:
        return None
    repair, broken = healing.plan(view), [node for node in view.nodes if node.is_broken]
    if repair.shrink_to is not None:
        return None
    if broken:
        failure = node_failure(broken[0])
        return structs.replace(failure, message=f"{_so_far(repair)} {failure.message}".strip())
    if pool.allocation != "steady":
        return None
    if error := pool.json.get("autoScaleRun", {}).get("error") if pool.autoscales else None:
        return Failure(Reason.NO_CAPACITY, f"The pool's autoscale formula failed. {words(error)}")
    # An older error is from before this work, and the pool is about to try again.
    if pool.resize_errors and (pool.allocation_since > since or not pool.autoscales):
        return _resize_failure(pool)
    if not pool.autoscales and pool.target < needed:
        return Failure(
            Reason.NO_CAPACITY,
            f"The pool {pool.id} is fixed at {pool.target} nodes, and this needs {needed}.",
            retryable=False,
            advice="Resize that pool, or use ProvisionPool with a name of your own.",
        )
    return None


def node_failure(node: Node) -> Failure:
    if node.state == "starttaskfailed":
        start = node.json.get("startTaskInfo", {})
        code = start.get("exitCode")
        how = f"with exit code {code}." if code else words(start.get("failureInfo", {}))
        return Failure(Reason.SETUP_FAILED, f"The pool's setup failed on the node {node.id} {how}")
    said = " ".join(map(words, node.json.get("errors", []))) or "Batch gives no reason."
    message = f"The node {node.id} is unusable. {said}"
    if _DISK_IS_FULL.search(said):
        return Failure(Reason.STORAGE, message, advice=disks.MORE_ROOM)
    if "mount" in said.lower():
        advice = "Check each of mounts=: its address, its credentials, and that the nodes reach it."
        return Failure(Reason.SETUP_FAILED, message, advice=advice)
    return Failure(Reason.IMAGE_PULL if "container" in said.lower() else Reason.LOST, message)


def fate_of_broken_nodes(repair: healing.Healing) -> str:
    if repair.shrink_to is None:
        return "A node is broken, and still bills."
    if not repair.unreplaced:
        return "A node is broken, and is being replaced."
    return f"A node is broken, and is being removed. A lease replaces {MOST_REPLACEMENTS} at most."


def explain_queue(status: JobStatus, task: Task, view: PoolView) -> JobStatus:
    """Say what a queued task is waiting for, and whether that will ever come."""
    failure = pool_failure(view, task.nodes, task.since)
    has_lost_node = task.requeues or any(it.is_preempted for it in view.nodes if it.id == task.node)
    # Spot capacity that was just taken away comes back, and the task has progress to keep.
    is_patient = has_lost_node and failure and failure.reason is Reason.NO_CAPACITY
    if view.pool is None or (failure and not is_patient):
        return replace(status, failure=status.failure or failure, detail="It cannot get a node.")
    ready = [node for node in view.nodes if node.is_ready]
    is_starting = any(node.is_coming for node in view.nodes)
    detail = "A node is starting." if is_starting else "It waits for a node."
    if has_lost_node and not ready:
        detail = "It lost its node, and waits for another."
    elif len(ready) >= task.nodes and any(node.state == "running" for node in ready):
        limit, reason = _what_limits(view.pool)
        detail = f"It waits behind other work. {detail if is_starting else limit}".strip()
        status = replace(status, waits_its_turn=view.pool.is_ours, queue_reason=reason)
    # A node is idle for a moment before it gets its task.
    free = sum(node.is_coming or node.state == "idle" for node in view.nodes)
    detail = f"{detail} {of_broken_nodes(view)}".strip()
    return replace(status, detail=detail, has_nodes_coming=free >= task.nodes)


def of_broken_nodes(view: PoolView) -> str:
    repair = healing.plan(view)
    if broken := next((node for node in view.nodes if node.is_broken), None):
        return f"{fate_of_broken_nodes(repair)} {node_failure(broken).message}"
    return _so_far(repair)


def _so_far(repair: healing.Healing) -> str:
    return f"Broken nodes removed in this lease: {repair.repairs.count}." if repair.repairs else ""


def _what_limits(pool: Pool) -> tuple[str, Reason]:
    """Why a busy pool does not grow."""
    if pool.nodes < pool.target and pool.resize_errors:
        refusal = _resize_failure(pool)
        return refusal.message, refusal.reason
    if pool.nodes < pool.target:
        return "Batch is trying to add nodes.", Reason.NO_CAPACITY
    if not is_ours_to_size(pool):
        return f"We do not size the pool {pool.id}.", Reason.NO_CAPACITY
    most = pool.label.settings["max_nodes"] if pool.label else inf
    return (
        f"The pool is at its max_nodes, {most}." if pool.nodes >= most else "",
        Reason.NO_CAPACITY,
    )


def _resize_failure(pool: Pool) -> Failure:
    said = " ".join(map(words, pool.resize_errors))
    reason = Reason.QUOTA if "quota" in said.lower() else Reason.NO_CAPACITY
    return Failure(reason, f"Batch could not add {pool.machine} nodes to {pool.id}. {said}")
