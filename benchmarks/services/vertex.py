"""The Vertex AI stand-in, which speaks only REST."""

import asyncio
import contextlib
import functools
import json
import os
import tempfile
from pathlib import Path

from airflow.providers.google.cloud.hooks.vertex_ai.custom_job import CustomJobAsyncHook
from airflow.providers.google.common.hooks.base_google import GoogleBaseHook
from airflow.triggers.base import TriggerEvent
from google.cloud.aiplatform_v1.services.job_service import JobServiceClient
from google.cloud.aiplatform_v1.services.job_service.transports import JobServiceRestTransport
from google.cloud.aiplatform_v1.types import JobState

from airflow_mltrain import VertexTrainingJob
from benchmarks.services import submit
from benchmarks.triggerer import Waiter
from tests.standins.vertex.cloud import GoogleCloud
from tests.support.servers import eventually


@contextlib.contextmanager
def _project():
    with (
        tempfile.TemporaryDirectory() as name,
        contextlib.closing(GoogleCloud(Path(name))) as cloud,
    ):
        os.environ["AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT"] = json.dumps(cloud.connection())
        yield cloud


@contextlib.contextmanager
def running():
    with _project() as cloud:
        yield Service(cloud)


@contextlib.contextmanager
def with_storage():
    with _project() as cloud:
        yield ServiceWithStorage(cloud)


class Service:
    stock_classpath = f"{__name__}.HookWait"
    budget = 100

    def __init__(self, cloud):
        self._cloud = cloud
        cloud.jobs.runs_processes = False
        # 200 stock waiters would pass the quota on job requests, and fail. That on logs stays.
        cloud.traffic.per_minute = {"logs.list": cloud.traffic.per_minute["logs.list"]}
        self._operator = VertexTrainingJob(task_id="train", image="python:3.12-slim")

    @property
    def requests(self):
        return self._cloud.traffic.count()

    def add_jobs(self, count):
        first = len(self._cloud.jobs.all)
        jobs = [submit(self._operator, index) for index in range(first, first + count)]
        eventually(lambda: all(job.is_running for job in self._cloud.jobs.all))
        return jobs

    def say(self, job, line):
        self._cloud.jobs.all[job.map_index].log(line)

    def finish(self, job):
        self._cloud.jobs.all[job.map_index].exit(0)

    def stock_waiter(self, job, start, interval=None):
        """By default the hook looks sooner (10 s) than the operators that call it (60 s)."""
        arguments = {
            "url": self._cloud.url,
            "project_id": job.job.scope["project"],
            "location": job.job.scope["region"],
            "job_id": job.job.id,
            **({"poll_interval": interval} if interval else {}),
        }
        return Waiter(self.stock_classpath, arguments, start)


class ServiceWithStorage(Service):
    def __init__(self, cloud):
        super().__init__(cloud)
        self._operator = self._training(["true"])

    @property
    def requests(self):
        return super().requests - self._cloud.traffic.count("storage.*")

    @property
    def storage_reads(self):
        return self._cloud.traffic.count("storage.get") + self._cloud.traffic.count("storage.list")

    def add_trainers(self, count, command):
        scripted, self._operator = self._operator, self._training(command)
        self._cloud.jobs.runs_processes = True
        jobs = self.add_jobs(count)
        self._operator, self._cloud.jobs.runs_processes = scripted, False
        return jobs

    def _training(self, command):
        storage = f"{self._cloud.bucket}/runs"
        return VertexTrainingJob(
            task_id="train", image="python:3.12-slim", command=command, storage=storage
        )


class HookWait(CustomJobAsyncHook):
    """The stock hook's own loop, with Google's REST client in place of its gRPC client."""

    def __init__(self, url, **arguments):
        super().__init__()
        self._url, self._arguments = url, arguments

    async def get_job_service_client(self, region=None):
        return _rest_client(self._url)

    async def run(self):
        job = await self.wait_for_custom_job(**self._arguments)
        succeeded = job.state == JobState.JOB_STATE_SUCCEEDED
        yield TriggerEvent({"status": "success" if succeeded else "error"})


class _AwaitableClient(JobServiceClient):
    async def get_custom_job(self, **arguments):
        return await asyncio.to_thread(super().get_custom_job, **arguments)


@functools.cache
def _rest_client(url):
    """One for all waiters, which spares them a sign-in each."""
    credentials = GoogleBaseHook().get_credentials()
    return _AwaitableClient(transport=JobServiceRestTransport(host=url, credentials=credentials))
