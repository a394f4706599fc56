"""The services, each as one target. Nothing here reads what Airflow has written down."""

import os
import re
import time
import uuid

from airflow_mltrain import targets
from airflow_mltrain.backends.azure.batch import bootstrap
from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.launcher.protocol.escaping import unescaped
from airflow_mltrain.launcher.protocol.plan import Location, Plan
from airflow_mltrain.launcher.stores import open_store
from tests.standins.azure_batch.account import Timing
from tests.standins.azure_batch.scripted import Outcome, ScriptedAgent, exit_failure
from tests.standins.kubernetes.api import ApiError
from tests.standins.kubernetes.cluster import ADMITTED
from tests.standins.vertex.job import CANCELLED, CANCELLING
from tests.support.servers import eventually

TRY_FOR = 70


def _folder(path):
    return open_store(Location("path", str(path), str(path)), "")


class Job:
    """As its service has it. Each kind has `is_live`, `is_cancelled`, `exit` and `preempt`.

    `run` is something of its own for each start, and None between them.
    """

    instance = ""
    is_listed = True

    def __init__(self, target, job_id, plan, store):
        self.target, self.id, self.plan, self.store = target, job_id, plan, store
        self.sequence = int(plan.job.rpartition("-")[2])
        self.start = self.last_run = None
        self.has_trained = self.has_failed = self.was_turned_away = False
        self.seconds_run = 0.0

    def __repr__(self):
        doing = "training" if self.is_training else "live" if self.is_live else "over"
        return f"<job {self.sequence} on {self.target.name}: {doing}>"

    @property
    def is_training(self):
        return bool(self.start and self.start.is_training)

    @property
    def is_told_to_stop(self):
        return self.is_cancelled

    @property
    def is_shut_out(self):
        return bool(self.store.read(paths.gate(self.plan.generation, self.plan.job, "closed")))

    @property
    def billed_seconds(self):
        return self.seconds_run


class Target:
    """Each kind has `written`, `serves(call)`, `new_jobs()` and `set_room(has_room, has_quota)`."""

    def __init__(self, name, price):
        self.name, self.price = name, price
        self.dark_until = 0.0
        self._known = set()

    def advance(self, seconds):
        """Move a clock that is its own."""

    def settle(self):
        """Let a service that keeps real time catch up."""

    def before_a_call(self):
        pass

    def leftovers(self):
        """The nodes that bill, and the leases with and without a job that have not ended."""
        return 0, 0, 0

    def _unseen(self, natives, key=id):
        found = [each for each in natives if key(each) not in self._known]
        self._known.update(map(key, found))
        return found


class VertexJob(Job):
    def __init__(self, target, native, cloud):
        env = native.message.job_spec.worker_pool_specs[0].container_spec.env
        plan = Plan.from_json(next(each.value for each in env if each.name == "MLTRAIN_PLAN"))
        super().__init__(target, native.id, plan, _folder(cloud.storage.path(plan.records.uri)))
        self._native, self._clock, self.instance = native, cloud.clock, native.id

    @property
    def is_live(self):
        return self._native.is_live

    @property
    def is_listed(self):
        return self._native.listed_from <= self._clock.now()

    @property
    def is_cancelled(self):
        return self._native.message.state in (CANCELLING, CANCELLED)

    @property
    def run(self):
        is_stopping = self._native.message.state == CANCELLING and self.is_training
        return self._native.starts if self._native.is_running or is_stopping else None

    @property
    def billed_seconds(self):
        return max(self.seconds_run, self._native.node_seconds)

    def exit(self, code, report):
        if self._native.is_running:
            self._native.exit(code)

    def preempt(self):
        self._native.preempt()


class Vertex(Target):
    """One region. To its jobs it is their service, with a capacity of its own."""

    def __init__(self, region, price, cloud, **arguments):
        super().__init__(region, price)
        self._cloud, self._has_quota, self.no_capacity = cloud, True, False
        self.written = targets.Vertex(region=region, try_for=TRY_FOR, **arguments)

    def __getattr__(self, name):
        return getattr(self._cloud.jobs, name)

    def serves(self, call):
        return f"/locations/{self.name}/" in call

    def set_room(self, has_room, has_quota):
        for native in self._cloud.jobs.all if self.no_capacity else ():
            if native.region == self.name:
                native.wait_anew()
        self.no_capacity, self._has_quota = not has_room, has_quota

    def before_a_call(self):
        metrics = ("custom_model_training_cpus", "custom_model_training_preemptible_cpus")
        self._cloud.jobs.quotas = {} if self._has_quota else dict.fromkeys(metrics, 0)

    def new_jobs(self):
        for native in self._unseen([it for it in self._cloud.jobs.all if it.region == self.name]):
            native.service = self
            yield VertexJob(self, native, self._cloud)


class _Agent(ScriptedAgent):
    def __init__(self, account):
        files = {f"wd/{bootstrap.KEEP_RUNNING}": b""}
        super().__init__(account, lambda task: Outcome(files=files))
        self._endings = {}

    def run(self, task, ended):
        self._endings[task] = ended
        return super().run(task, ended)

    def is_told_to_stop(self, task):
        return self.read(task.nodes[0], f"{task.folder}/wd/{bootstrap.KEEP_RUNNING}") is None

    def exit(self, task, code, report):
        self._disks[task.nodes[0]][f"{task.folder}/wd/{bootstrap.REPORT}"] = report
        self._endings[task](code, exit_failure(code))


class BatchJob(Job):
    def __init__(self, target, task, batch, share):
        plan = Plan.from_json(task.env["MLTRAIN_PLAN"])
        if plan.records.kind == "blob":
            name = plan.records.query_env
            os.environ[name] = {**task.env, **unescaped(task.env)}[name]
        store = open_store(plan.records, "") if plan.records.kind == "blob" else _folder(share)
        super().__init__(target, f"{task.job.id}/{task.id}", plan, store)
        self._task, self._batch = task, batch

    @property
    def is_live(self):
        task = self._task
        return task.state == "running" or task.state == task.job.state == "active"

    @property
    def is_cancelled(self):
        return self._batch.count(f"PUT .*/{self._task.id}$|/{self._task.id}/terminate") > 0

    @property
    def is_told_to_stop(self):
        return self._batch.agent.is_told_to_stop(self._task)

    @property
    def run(self):
        return self._task.requeues + 1 if self._task.state == "running" else None

    @property
    def billed_seconds(self):
        nodes = self._batch.all_nodes
        return sum(each.billed_seconds for each in nodes if each.pool.id == self._task.job.pool_id)

    def exit(self, code, report):
        with self._batch.lock:
            self._batch.agent.exit(self._task, code, report.to_json().encode())
            self._batch.advance()

    def preempt(self):
        self._batch.preempt(self._task)


class Batch(Target):
    """It takes a lease for each job. With no `storage`, only its nodes reach what they store."""

    def __init__(self, price, batch, share, storage=None, **arguments):
        super().__init__("batch", price)
        self._batch, self._share = batch, share
        batch.agent = _Agent(batch)
        batch.timing = Timing(allocate=10, boot=15, leave=20, spot_return=20)
        mounts = {"/mnt/share": "nfs://192.0.2.9/share"}
        places = storage or {"storage": "/mnt/share/runs", "mounts": mounts}
        self.written = targets.AzureBatch(
            machine="Standard_D2s_v3", try_for=TRY_FOR, **places, **arguments
        )
        self.advance = batch.advance

    def serves(self, call):
        return re.match(r"\w+ /(jobs|pools|supportedimages)", call)

    def set_room(self, has_room, has_quota):
        self._batch.capacity = 100 * has_room
        self._batch.node_quota = 100 * has_quota

    def new_jobs(self):
        tasks = self._unseen(self._batch.tasks)
        return [BatchJob(self, task, self._batch, self._share) for task in tasks]

    def leftovers(self):
        leases = [job for job in self._batch.jobs.values() if job.state == "active"]
        used = sum(bool(each.tasks) for each in leases)
        return self._batch.billing_nodes, used, len(leases) - used


class KubernetesJob(Job):
    def __init__(self, target, name, plan, cluster, cloud):
        super().__init__(target, name, plan, _folder(cloud.storage.path(plan.records.uri)))
        self._cluster, self._evicted = cluster, set()

    @property
    def _object(self):
        return self._cluster.api.get("jobs", self.id)

    @property
    def _pod(self):
        return next(iter(self._cluster.node.running(self.id)), None)

    @property
    def is_live(self):
        if not (found := self._object):
            return bool(self._pod)
        conditions = {each["type"] for each in found["status"].get("conditions", ())}
        # A pod that exits by itself ends its Job, a second before the Job says so.
        ends = [it.main.state for it in self._cluster.node.pods(self.id) if it.main]
        has_exited = any(each.get("terminated", {}).get("reason") == "Finished" for each in ends)
        is_withdrawn = found["spec"]["parallelism"] == 0
        is_over = has_exited or is_withdrawn or conditions & {"Complete", "Failed"}
        return bool(self._pod) or not is_over

    @property
    def is_cancelled(self):
        """The cluster deletes a Job that gave way, once the next is sent."""
        return not (found := self._object) or found["spec"]["parallelism"] == 0

    @property
    def run(self):
        if pod := self._pod:
            pod.main.exit_code_on_sigterm = None
        return pod

    def exit(self, code, report):
        if pod := self._pod:
            reason = None if pod in self._evicted else "Finished"
            pod.main.finish(code, report.to_short_json(), reason)

    def preempt(self):
        self._evicted.add(pod := self._pod)
        try:
            self._cluster.api.evict(pod.name)
        except ApiError as error:
            if error.status != 404:
                raise
        pod.main.kill()


class Kubernetes(Target):
    """The real control plane. It counts a job's wait in real seconds."""

    def __init__(self, price, cluster, cloud):
        super().__init__("kubernetes", price)
        self._cluster, self._cloud, self._has_room = cluster, cloud, True
        cluster.node.scripted = True
        storage = f"{cloud.bucket}/{uuid.uuid4().hex}"
        self.written = targets.Kubernetes(try_for=3, storage=storage, **ADMITTED)
        self._jobs = []

    def serves(self, call):
        return re.match(r"\w+ /api", call)

    def set_room(self, has_room, has_quota):
        self._has_room = has_room and has_quota
        self._cluster.api.patch("nodes", "node", {"spec": {"unschedulable": not self._has_room}})

    def new_jobs(self):
        """A Job can start only once its plan is there."""
        api = self._cluster.api
        plans = [it for it in api.list("configmaps") if "plan.json" in it.get("data", {})]
        names = {each["metadata"]["name"] for each in api.list("jobs")}
        for each in self._unseen(plans, key=lambda each: each["metadata"]["uid"]):
            if (plan := Plan.from_json(each["data"]["plan.json"])).job in names:
                self._jobs.append(KubernetesJob(self, plan.job, plan, self._cluster, self._cloud))
                yield self._jobs[-1]

    def settle(self):
        def is_starting():
            waits = (job.is_live and not (job.run or job.is_cancelled) for job in self._jobs)
            return self._has_room and any(waits)

        if self._cluster.api.list("jobs"):
            eventually(lambda: not is_starting(), what="the pods to start")
            time.sleep(1.2)
