"""Adds, finds and stops the tasks of one scope."""

from dataclasses import replace
from math import inf

from msgspec import structs

from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import NEW_LEASE, AlreadyExists, BadArgument, Unavailable
from airflow_mltrain.model.launch import Launch
from airflow_mltrain.model.naming import fingerprint
from airflow_mltrain.model.spec import WRITTEN, Compute, Lease
from airflow_mltrain.model.status import Failure, JobRef, JobStatus, Scope, State
from airflow_mltrain.storage.store import Store

from . import bootstrap, deletions, diagnosis, fitting, logins, mounts, scaling, setup_logs
from .blobs import Signatures
from .client import OUT_OF_REACH, Client
from .labels import LeaseLabel
from .leases import JOB_HAS_ENDED, change_lease, create_lease
from .resources import BatchJob, Mark, Task, duration
from .task_request import KEPT_ON_NODE, TaskPlan
from .view import PoolView, family, get_lease, list_tasks

_SHORTEST_LEASE = 86400
_ROOM_TO_QUEUE = 43200
_SAME_MOMENT = 5.0
_LAUNCHERS_TURN = 5
"""Seconds past its limit in which a launcher stops by itself, and says why."""
_TASK_HAS_ENDED = ("TaskCompleted", "TaskNotFound", *JOB_HAS_ENDED)


def path_of(ref: JobRef) -> str:
    return "/jobs/{}/tasks/{}".format(*ref.id.split("/"))


Start = tuple[str, float | None]
"""A task's path, and when it began this time."""


def submit(client: Client, scope: Scope, launch: Launch[Compute]) -> JobStatus:
    compute, view = launch.spec.placement, PoolView(client, scope["pool"])
    job = _live_lease(client, compute) if isinstance(compute, Lease) else None
    if (pool := view.pool) is None or pool.state == "deleting":
        fix = NEW_LEASE if job else "Make it with ProvisionPool or `mltrain pools create`."
        raise no_such_pool(client, scope["pool"], fix)
    plan = TaskPlan(launch, 0, False, mounts.known_on(pool), pool)
    plan.check()
    fitting.check(plan, pool)
    if isinstance(compute, Lease):
        plan = replace(plan, registries=logins.for_a_task(client, pool, compute))
    job = job or _lease_for_tasks(client, scope, launch)
    plan = replace(plan, expires=job.label.expires, ends_by_budget=job.label.ends_by_budget)
    signatures = Signatures(plan.storage_conn_id, client.account, plan.expires)
    request = plan.request(signatures.sign)
    _prepare_storage(plan, signatures)
    action, name = f"add the task {request['id']!r}", launch.identity.name
    refusal = client.change(
        action, "POST", f"{job.path}/tasks", request, unless=("TaskExists", *JOB_HAS_ENDED)
    )
    if refusal == "TaskExists":
        raise AlreadyExists(name)
    if refusal and isinstance(compute, Lease):
        raise compute.ended()
    if refusal:
        raise Unavailable("The lease ended with its last task, so a new one is needed.", 1)
    end_with_its_tasks(client, job)
    scaling.fit(view)
    ref = JobRef(
        scope, f"{job.id}/{name}", launch.identity, _latest_end(job), notes=plan.notes.to_json()
    )
    return JobStatus(ref, State.QUEUED, clock.now(), queued_since=clock.now())


def repair(client: Client, ref: JobRef) -> None:
    if job := get_lease(client, ref.id.partition("/")[0]):
        end_with_its_tasks(client, job)
    scaling.fit(PoolView(client, ref.scope["pool"]))


def find(client: Client, scope: Scope, key: str) -> list[JobStatus]:
    where = f"startswith(id,'{key}-')"
    found = [
        (job, task)
        for job in family(client, scope["leases"])
        for task in list_tasks(client, job, where, Task.FIELDS_AND_NOTES)
        if task.identity.key == key
    ]
    return describe(PoolView(client, scope["pool"]), scope, found)


def status(client: Client, ref: JobRef) -> JobStatus | None:
    # The job first: if it has ended by then, what is then read of the task is final.
    job = get_lease(client, ref.id.partition("/")[0])
    task = client.get(f"read the task {ref.id!r}", path_of(ref), Task.FIELDS_AND_NOTES)
    if not (job and task):
        return None
    return describe(PoolView(client, ref.scope["pool"]), ref.scope, [(job, Task(task))])[0]


def statuses(client: Client, scope: Scope, told_to_stop: set[Start]) -> list[JobStatus]:
    """Whoever waits for tasks also keeps their pool at its size, and them to their limits."""
    view = PoolView(client, scope["pool"])
    own = [(job, task) for job, task in view.tasks if job.family == scope["leases"]]
    found = describe(view, scope, own)
    _stop_late_tasks(client, own, told_to_stop)
    # After the run's last task its node stays, for its log and for the next step or ScaleToZero.
    if own:
        scaling.fit(view)
    return found


def _stop_late_tasks(client: Client, tasks: list[tuple[BatchJob, Task]], told: set[Start]) -> None:
    """A launcher misses its limit where its folder does not show how long the pull took.

    Such a task is added to `told` once its node has heard.
    """
    now = clock.now() + client.skew.seconds
    for job, task in tasks:
        if task.state != "running" or now <= task.stop_by + _LAUNCHERS_TURN:
            continue
        path = f"{job.path}/tasks/{task.id}"
        is_told = task.mark or (path, task.started) in told
        if task.identity.unreadable is None and not is_told and _ask_to_stop(client, path):
            told.add((path, task.started))


def describe(view: PoolView, scope: Scope, tasks: list[tuple[BatchJob, Task]]) -> list[JobStatus]:
    described = []
    explained: dict[Failure, Failure] = {}
    for job, task in tasks:
        each = diagnosis.task_status(_ref(scope, job, task), task, job, view.client.skew.seconds)
        if each.state is State.QUEUED:
            each = diagnosis.explain_queue(each, task, view)
            if failure := each.failure:
                if failure not in explained:
                    explained[failure] = setup_logs.with_output(failure, view, job, view.nodes)
                each = replace(each, failure=explained[failure])
        described.append(each)
    return described


def under(client: Client, scope: Scope) -> list[JobStatus]:
    jobs = family(client, scope["leases"])
    found = [(job, task) for job in jobs for task in list_tasks(client, job, "", Task.FIELDS)]
    return as_listed(client, scope, found)


def as_listed(client: Client, scope: Scope, tasks: list[tuple[BatchJob, Task]]) -> list[JobStatus]:
    skew = client.skew.seconds
    return [diagnosis.task_status(_ref(scope, job, task), task, job, skew) for job, task in tasks]


def cancel(client: Client, ref: JobRef) -> None:
    if stop(client, ref, Mark.CANCELLED):
        scaling.fit(PoolView(client, ref.scope["pool"]))


def stop(client: Client, ref: JobRef, mark: Mark) -> bool:
    """Give a launcher its grace period, and have Batch end the task after that in any case.

    Say whether it was ended at once instead.
    """
    path = path_of(ref)
    found = client.get(f"read the task {ref.id!r}", path, Task.FIELDS)
    if found is None or (task := Task(found)).state == "completed":
        return False
    limit, has_grace = task.wall_clock, False
    if task.state == "running" and task.stopping_time is not None and task.started is not None:
        ran = clock.now() + client.skew.seconds - task.started
        limit, has_grace = min(limit, ran + task.stopping_time), True
    if task.mark is None and (has_grace or mark is Mark.INTERRUPTED):
        retention = min(task.retention, KEPT_ON_NODE) + mark
        limits = {"maxWallClockTime": duration(limit), "retentionTime": duration(retention)}
        body = {"constraints": {**limits, "maxTaskRetryCount": 0}}
        client.change("stop a task", "PUT", path, body, unless=_TASK_HAS_ENDED)
    if has_grace:
        is_heard = _ask_to_stop(client, path)
        if task.mark or is_heard:
            return False
    terminate(client, path)
    return True


def _ask_to_stop(client: Client, path: str) -> bool:
    """Say whether the node heard it."""
    file = f"{path}/files/wd/{bootstrap.KEEP_RUNNING}"
    return not client.change("stop a task", "DELETE", file, unless=OUT_OF_REACH)


def no_such_pool(client: Client, name: str, fix: str) -> BadArgument:
    deletions.check_is_for_good(client, name)
    fault = f"names no pool in {client.url}. {deletions.who(client, name)}"
    return BadArgument("compute", name, fault.strip(), fix)


def terminate(client: Client, path: str) -> None:
    client.change("stop a task", "POST", f"{path}/terminate", unless=_TASK_HAS_ENDED)


def end_with_its_tasks(client: Client, job: BatchJob) -> None:
    """Have Batch end a lease that no `ScaleToZero` knows of. It does so only once it is idle."""
    if job.terms.taken_by == "tasks":
        body = {"onAllTasksComplete": "terminatejob"}
        client.change(f"change the job {job.id!r}", "PATCH", job.path, body, unless=JOB_HAS_ENDED)


def _ref(scope: Scope, job: BatchJob, task: Task) -> JobRef:
    return JobRef(scope, f"{job.id}/{task.id}", task.identity, _latest_end(job), notes=task.notes)


def _latest_end(job: BatchJob) -> float:
    """The label is on its writer's clock, and Batch counts the lease's length on its own."""
    by_batch = job.created + job.wall_clock
    is_later = job.terms.expires + _SAME_MOMENT < by_batch < inf
    return by_batch if is_later else job.terms.expires


def _live_lease(client: Client, lease: Lease) -> BatchJob:
    job = get_lease(client, lease.id)
    if job is None or not job.is_live or job.label.expires <= clock.now():
        raise lease.ended()
    return job


def _lease_for_tasks(client: Client, scope: Scope, launch: Launch[Compute]) -> BatchJob:
    """A run that names a pool has a lease on it for as long as it has tasks there.

    Batch gives a priority only to a job, so the run has one for each priority.
    """
    needed, priority = launch.spec.max_queue_time + launch.hard_limit, launch.spec.job_priority or 0
    expires = int(clock.now() + max(_SHORTEST_LEASE, needed + _ROOM_TO_QUEUE))
    leases = family(client, scope["leases"])
    for job in reversed(leases):
        if job.is_live and job.priority == priority:
            if job.label.expires >= clock.now() + needed:
                return job
            return change_lease(client, job, structs.replace(job.label, expires=expires), priority)
    name = f"{scope['leases']}-{leases[-1].number + 1 if leases else 1}"
    deployment = fingerprint(launch.spec.task.deployment)
    label = LeaseLabel(taken_by="tasks", expires=expires, deployment=deployment)
    if (job := create_lease(client, name, scope["pool"], label, priority)).priority != priority:
        raise Unavailable("A task with another priority has just taken that lease.", retry_after=1)
    return job


def _prepare_storage(plan: TaskPlan, signatures: Signatures) -> None:
    spec = plan.launch.spec
    written = [getattr(spec, name) for name in WRITTEN]
    for container in {signatures.container(url) for url in written if url and url.kind == "azure"}:
        container.create_if_missing()
    for name, url in plan.uploads.items():
        Store(url, signatures.container(url).credentials).write("", plan.files[name])
