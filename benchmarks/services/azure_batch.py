"""The Batch stand-in. The stock waiters wait for a whole Batch job, so each task has a twin."""

import asyncio
import contextlib
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

from airflow.providers.microsoft.azure.hooks.batch import AzureBatchHook
from airflow.triggers.base import TriggerEvent

from airflow_mltrain import ProvisionPool, SubmitBatchTask
from airflow_mltrain.backends.azure.batch import scaling
from benchmarks.services import counted_bucket, reads_through, submit
from benchmarks.triggerer import Waiter
from tests.azure_batch.runs import add_foreign_pool
from tests.fixtures.storage import run_azurite
from tests.standins.azure_batch.account import Timing
from tests.standins.azure_batch.agent import ProcessAgent
from tests.standins.azure_batch.clock import Clock
from tests.standins.azure_batch.server import AzureBatch
from tests.support.servers import eventually
from tests.support.tasks import TaskInstance

CONN_ID = "azure_batch_default"


@contextlib.contextmanager
def account():
    with tempfile.TemporaryDirectory() as name, contextlib.closing(AzureBatch(Path(name))) as batch:
        os.environ[f"AIRFLOW_CONN_{CONN_ID.upper()}"] = batch.connection()
        yield batch


@contextlib.contextmanager
def running():
    with account() as batch:
        yield Service(batch)


@contextlib.contextmanager
def with_storage():
    with account() as batch, counted_bucket(run_azurite) as (gateway, storage):
        yield ServiceWithStorage(batch, gateway, storage)


class Service:
    stock_classpath = "airflow.providers.microsoft.azure.triggers.batch.AzureBatchTrigger"
    budget = 300

    def __init__(self, batch, **storage):
        self._batch, self._twins = batch, {}
        batch.timing, batch.job_quota = Timing.instant(), 2000
        batch.agent = self._agent = _Agent(batch, batch.agent.folder)
        add_foreign_pool(batch, taskSlotsPerNode=256)
        batch.clock = Clock()  # That skipped some minutes, and the waiters are on real time.
        size = {"min_nodes": 8, "max_nodes": 8, "slots_per_node": 128}
        pool = ProvisionPool(task_id="pool", machine="Standard_D64s_v3", **size, **storage)
        self._compute = compute = TaskInstance("benchmark").run(pool)
        self._operator = SubmitBatchTask(task_id="train", compute=compute, command=["true"])
        self._count = 0

    @property
    def requests(self):
        return len(self._batch.requests)

    def add_jobs(self, count):
        first, self._count = self._count, self._count + count
        # The pool's size is fixed, so there is no need to list its tasks after each submit.
        with mock.patch.object(scaling, "fit"):
            jobs = [submit(self._operator, index) for index in range(first, self._count)]
        eventually(lambda: all(task.state == "running" for task in self._batch.tasks))
        return jobs

    def say(self, job, line):
        task = self._batch.task(*job.job.id.split("/"))
        self._agent.files[f"{task.folder}/stdout.txt"] += f"{line}\n".encode()

    def finish(self, job):
        with self._batch.lock:
            for path in (job.job.id.split("/"), (self._twin(job), "train")):
                self._agent.endings[self._batch.task(*path).folder](0, None)

    def stock_waiter(self, job, start, interval=None):
        """By default the operator looks sooner when it blocks (15 s) than when it defers (30 s)."""
        arguments = {"job_id": self._twin(job), "azure_batch_conn_id": CONN_ID}
        if interval is None:
            return Waiter(f"{__name__}.BlockingWait", arguments, start)
        arguments |= {"end_time": start + 3600, "poll_interval": interval}
        return Waiter(self.stock_classpath, arguments, start)

    def _twin(self, job):
        if job.map_index not in self._twins:
            name = self._twins[job.map_index] = f"stock-{job.map_index}"
            hook = AzureBatchHook(CONN_ID)
            hook.create_job(hook.configure_job(name, "theirs"))
            hook.add_single_task_to_job(name, hook.configure_task("train", "true"))
        return self._twins[job.map_index]


class ServiceWithStorage(Service):
    def __init__(self, batch, gateway, storage):
        super().__init__(batch, **storage)
        self._gateway = gateway

    @property
    def storage_reads(self):
        return reads_through(self._gateway)

    def add_trainers(self, count, command):
        scripted = self._operator
        self._operator = SubmitBatchTask(task_id="train", compute=self._compute, command=command)
        self._agent.is_scripted = False
        jobs = self.add_jobs(count)
        self._operator, self._agent.is_scripted = scripted, True
        return jobs


class BlockingWait:
    """What the stock operator does on its worker, on a thread of its own."""

    def __init__(self, job_id, azure_batch_conn_id):
        self._hook, self._job_id = AzureBatchHook(azure_batch_conn_id), job_id

    async def run(self):
        failed = await asyncio.get_running_loop().run_in_executor(
            ThreadPoolExecutor(1), self._hook.wait_for_job_tasks_to_complete, self._job_id, 5
        )
        yield TriggerEvent({"status": "error" if failed else "success"})


class _Agent(ProcessAgent):
    def __init__(self, batch, folder):
        super().__init__(batch, folder)
        self.is_scripted = True
        self.files, self.endings = {}, {}

    def run(self, task, ended):
        if not self.is_scripted:
            return super().run(task, ended)
        self.files[f"{task.folder}/stdout.txt"], self.endings[task.folder] = b"", ended
        return lambda upload: None

    def read(self, node, path):
        return self.files[path] if path in self.files else super().read(node, path)
