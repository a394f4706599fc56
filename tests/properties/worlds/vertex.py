"""The stand-in for Vertex AI, with no processes and a clock that stands still."""

import contextlib
import functools
import json
import time

from google.auth import crypt

from airflow_mltrain import VertexTrainingJob
from airflow_mltrain.launcher.protocol import paths
from tests.properties.referee import RefereeOfTwins
from tests.properties.worlds import LIMITS, LISTING_DELAY, Job, World, launcher_report
from tests.standins.vertex.job import CANCELLED, CANCELLING, SUCCEEDED


class Service:
    lanes = 1

    def __init__(self, request, monkeypatch):
        self._cloud = request.getfixturevalue("vertex")
        # Checking the same private key for each worker would take most of the time.
        signer = functools.cache(crypt.RSASigner.from_string)
        monkeypatch.setattr(crypt.RSASigner, "from_string", signer)

    @contextlib.contextmanager
    def world(self, schedule):
        self._cloud.reset()
        yield Vertex(schedule, self._cloud)


class Vertex(World):
    referee = RefereeOfTwins

    def __init__(self, schedule, cloud):
        super().__init__(schedule)
        self._cloud, self._trained = cloud, set()
        clock, began = cloud.clock, int(time.time())
        # Each job is a little younger than the last, so its random id decides nothing.
        clock.now = self.now = lambda: began + clock.skipped + len(cloud.jobs.all) / 1000
        cloud.jobs.runs_processes = False
        cloud.jobs.holds_cancels = True
        cloud.jobs.listing_delay = LISTING_DELAY if "lagging" in self.traits else 0

    def training(self, **arguments):
        if self.has_launcher:
            arguments.update(command=["train"], storage=f"{self._cloud.bucket}/runs")
        return VertexTrainingJob(
            image="python:3.12-slim", spot="restarts" in self.traits, **LIMITS, **arguments
        )

    def skip(self, seconds):
        self._cloud.jobs.holds_cancels = False
        self._cloud.clock.advance(seconds)
        self._cloud.jobs.holds_cancels = True

    def jobs(self):
        return [
            Job(
                job.id,
                is_live=job.is_live,
                is_cancelled=job.message.state in (CANCELLING, CANCELLED),
                succeeded=job.message.state == SUCCEEDED,
                is_trained=job.id in self._trained,
                is_listed=job.listed_from <= self.now(),
            )
            for job in self._cloud.jobs.all
        ]

    def trainers(self):
        return [job for job in self._cloud.jobs.all if job.is_running]

    def finish(self, job, code):
        if code == 0:
            self._trained.add(job.id)
        self._report(job, code)
        job.exit(code)

    def preempt(self, job):
        self._report(job, 143)
        job.preempt()

    def _report(self, job, code):
        if not self.has_launcher:
            return
        env = {
            each.name: each.value
            for each in job.message.job_spec.worker_pool_specs[0].container_spec.env
        }
        plan = json.loads(env["MLTRAIN_PLAN"])
        records = self._cloud.storage.path(plan["records"]["uri"])
        own, shared = (records / paths.result(plan["generation"], each) for each in (job.id, ""))
        own.parent.mkdir(parents=True, exist_ok=True)
        own.write_text(launcher_report(plan, job.id, code))
        if not (shared.exists() and json.loads(shared.read_text())["succeeded"]):
            shared.write_text(own.read_text())
