"""The stand-in for Azure Batch: an account for each schedule, with no processes."""

import contextlib
import json

from airflow_mltrain import ProvisionPool, SubmitBatchTask, backends
from airflow_mltrain.backends.azure.batch import bootstrap
from tests.properties.referee import LEAK, require
from tests.properties.worlds import LIMITS, Job, World, launcher_report
from tests.standins.azure_batch.account import Timing
from tests.standins.azure_batch.scripted import Outcome, ScriptedAgent, exit_failure
from tests.standins.azure_batch.server import AzureBatch
from tests.support.tasks import TaskInstance

_LEASE = 3 * 3600
_STOPPING_TIME = 2


class Service:
    lanes = 1

    def __init__(self, request, monkeypatch):
        self._folder, self._monkeypatch = request.getfixturevalue("tmp_path"), monkeypatch

    @contextlib.contextmanager
    def world(self, schedule):
        with contextlib.closing(AzureBatch(self._folder)) as batch:
            self._monkeypatch.setenv("AIRFLOW_CONN_AZURE_BATCH_DEFAULT", batch.connection())
            try:
                yield Batch(schedule, batch)
            finally:
                backends.forget()


class _Agent(ScriptedAgent):
    """Each task runs until it is told how to end. A launcher also stops when its file goes."""

    def __init__(self, account):
        files = {f"wd/{bootstrap.KEEP_RUNNING}": b""}
        super().__init__(account, lambda task: Outcome(files=files))
        self.endings, self.stopping = {}, set()

    def run(self, task, ended):
        self.endings[task] = ended
        self.stopping.discard(task)
        return super().run(task, ended)

    def delete(self, node, path):
        super().delete(node, path)
        (task,) = (each for each in self.endings if path.startswith(f"{each.folder}/"))
        self.stopping.add(task)
        attempt = task.requeues
        self.account.clock.after(
            _STOPPING_TIME, lambda: task.requeues == attempt and self.exit(task, 143)
        )

    def exit(self, task, code):
        if task.state == "running" and (plan := task.env.get("MLTRAIN_PLAN")):
            report = launcher_report(json.loads(plan), _id(task), code)
            self._disks[task.nodes[0]][f"{task.folder}/wd/{bootstrap.REPORT}"] = report.encode()
        self.endings[task](code, exit_failure(code))


class Batch(World):
    def __init__(self, schedule, batch):
        super().__init__(schedule)
        self._batch, self._trained = batch, set()
        batch.script()
        batch.agent = self._agent = _Agent(batch)
        batch.timing = Timing(allocate=1, boot=1, leave=1, spot_return=2)
        self.now, self.skip = batch.clock.now, batch.advance

    def prepare(self):
        name = "shared" if "named" in self.traits else None
        pool = ProvisionPool(
            task_id="pool",
            machine="Standard_D2s_v3",
            max_nodes=2,
            spot=True,
            lease=_LEASE,
            name=name,
        )
        lease = TaskInstance(self.run_id).run(pool)
        self._compute = name or lease

    def training(self, **arguments):
        return SubmitBatchTask(
            compute=self._compute,
            command=["train"],
            launcher=self.has_launcher,
            **LIMITS,
            **arguments,
        )

    def sleep(self, seconds):
        self.skip(seconds)
        self._wait_for_a_node()

    def _wait_for_a_node(self):
        """Skip the wait for a node, which would only be more of the same poll."""
        for _ in range(40):
            if not any(task.state == "active" for task in self._batch.live_tasks):
                return
            self.skip(1)

    def jobs(self):
        live = self._batch.live_tasks
        return [
            Job(
                _id(task),
                is_live=task in live or task.state == "running",
                is_cancelled=self._batch.count(f"PUT .*/{task.id}$|/{task.id}/terminate") > 0,
                succeeded=task.state == "completed" and not task.failure,
                is_trained=task in self._trained,
            )
            for task in self._batch.tasks
        ]

    def preemptible(self):
        self._wait_for_a_node()
        return [task for task in self._batch.tasks if task.state == "running"]

    def trainers(self):
        return [task for task in self.preemptible() if task not in self._agent.stopping]

    def finish(self, task, code):
        if code == 0:
            self._trained.add(task)
        with self._batch.lock:
            self._agent.exit(task, code)
            self._batch.advance()

    def preempt(self, task):
        self._batch.preempt(task)

    def check_history(self):
        """No `ScaleToZero` comes, and the nodes must go all the same."""
        self.skip(_LEASE)
        require(not self._batch.billing_nodes, LEAK, "nodes are billed after the lease")


def _id(task):
    return f"{task.job.id}/{task.id}"
