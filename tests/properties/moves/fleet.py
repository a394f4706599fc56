"""A task's targets under one clock, with the starts of their jobs."""

import contextlib
import functools
import math
import time
import uuid

import certifi
from google.auth import crypt

from airflow_mltrain import Train, backends
from airflow_mltrain.lifecycle.failover import gate
from airflow_mltrain.model import clock
from airflow_mltrain.storage.record import RecordStores
from tests.properties import workers
from tests.properties.moves import starts, targets
from tests.properties.moves.referee import Referee
from tests.properties.moves.simulation import Moves
from tests.standins.azure_batch.server import AzureBatch

_PRICES = (7.2, 3.6, 10.8)
_TICK = 10
_IMAGE = "python:3.12-slim"


def _one_certificate():
    return "".join(certifi.contents().partition("-----END CERTIFICATE-----\n")[:2])


class Service:
    lanes = 1
    simulation = Moves

    def __init__(self, request, monkeypatch):
        self._fixture, self._monkeypatch = request.getfixturevalue, monkeypatch
        self._folder, self.cloud = self._fixture("tmp_path"), self._fixture("vertex")
        signer = functools.cache(crypt.RSASigner.from_string)
        monkeypatch.setattr(crypt.RSASigner, "from_string", signer)
        workers.stop_at_storage(monkeypatch)
        # Each client of obstore would read all the machine's certificates, and nothing uses TLS.
        (roots := self._folder / "root.pem").write_text(_one_certificate())
        monkeypatch.setenv("SSL_CERT_FILE", str(roots))
        monkeypatch.delenv("SSL_CERT_DIR", raising=False)

    @contextlib.contextmanager
    def world(self, schedule):
        self.cloud.reset()
        self._monkeypatch.setattr(gate, "_stores", RecordStores())
        with contextlib.ExitStack() as stack:
            stack.callback(backends.forget)
            fleet = Fleet(schedule, self.cloud, self._folder / uuid.uuid4().hex)
            # Not only on the schedule's own thread, since a worker copies with several.
            self._monkeypatch.setattr(clock, "now", fleet.now)
            for kind, price in zip(fleet.kinds, _PRICES, strict=False):
                fleet.targets.append(self._target(kind, price, fleet, stack))
            yield fleet

    def _target(self, kind, price, fleet, stack):
        spot = "spot" in fleet.traits
        if kind == "kubernetes":
            cluster = self._fixture("kubernetes")
            stack.callback(cluster.reset)
            target = targets.Kubernetes(price, cluster, self.cloud)
            stack.callback(target.set_room, True, True)
            return target
        if kind not in ("batch", "unseen"):
            storage = f"{self.cloud.bucket}/runs"
            return targets.Vertex(
                f"{kind}-west1", price, self.cloud, storage=storage, image=_IMAGE, spot=spot
            )
        batch = stack.enter_context(contextlib.closing(AzureBatch(self._folder)))
        self._monkeypatch.setenv("AIRFLOW_CONN_AZURE_BATCH_DEFAULT", batch.connection())
        batch.script()
        batch.advance(fleet.now() - batch.clock.now())
        blobs = self._blobs if kind == "batch" else None
        return targets.Batch(price, batch, fleet.folder / "share", blobs, spot=spot)

    @functools.cached_property
    def _blobs(self):
        azurite = self._fixture("azurite")
        return {"storage": f"{azurite.new_url()}/runs", "storage_conn_id": azurite.conn_id}


class Fleet:
    referee = Referee

    def __init__(self, schedule, cloud, folder):
        self.run_id = f"manual__{uuid.uuid4()}"
        self.traits, self.folder, self._cloud = schedule.traits, folder, cloud
        self.kinds = next((it for it in self.traits if "+" in it), "us+europe").split("+")
        self.targets, self.listed, self.jobs = [], [], []
        self.on_start = lambda job: None
        self.max_cost = None
        if "budget" in self.traits:
            self.max_cost = 5.0 if "deadline" in self.traits else 2.4
        self._began = int(time.time()) + 2
        cloud.clock.now = self.now
        cloud.traffic.per_minute.clear()
        jobs, is_lagging = cloud.jobs, "lagging" in self.traits
        jobs.runs_processes, jobs.holds_cancels = False, True
        jobs.listing_delay, jobs.provisioning_time = (45, 50) if is_lagging else (0, 30)
        jobs.capacity_patience = 20 if "refusing" in self.traits else math.inf

    def prepare(self):
        self.listed = list(self.targets)

    def now(self):
        return self._began + self._cloud.clock.skipped

    def training(self, **arguments):
        if "deadline" in self.traits:
            arguments.update(finish_within=1800, expected_runtime=600)
        is_shared = "bucket" in self.traits
        return Train(
            command=["train"],
            storage=f"{self._cloud.bucket}/runs" if is_shared else str(self.folder / "task"),
            targets=[{**each.written, "price_per_hour": each.price} for each in self.listed],
            max_runtime=1800,
            grace_period=5,
            max_cost=self.max_cost,
            **arguments,
        )

    def target_of(self, call):
        return next((each for each in self.targets if each.serves(call)), None)

    def trainers(self):
        return [job for job in self.jobs if job.is_training and not job.is_told_to_stop]

    def finish(self, job, code):
        self._end(job, "exit_code" if code else None)
        job.has_trained, job.has_failed = not code, bool(code)

    def preempt(self, job, has_notice):
        if has_notice:
            job.start.end(self.now(), "preempted")
        else:
            job.start.kill(self.now())
        job.preempt()

    def find_new_jobs(self):
        found = [job for target in self.targets for job in target.new_jobs()]
        self._cloud.jobs.quotas = {}
        self.jobs += found
        return found

    def settle(self):
        for target in self.targets:
            target.settle()
        self._keep_step()

    def skip(self, seconds):
        end = self.now() + seconds
        while (left := end - self.now()) > 0:
            is_busy = any(job.is_training or job.target.name != "kubernetes" for job in self._live)
            self._advance(min(left, _TICK) if is_busy else left)
        self.settle()
        for job in self.jobs:
            if job.is_training:
                job.start.keep_books(self.now())

    sleep = skip

    @property
    def _live(self):
        return (job for job in self.jobs if job.is_training or job.is_live)

    def _advance(self, seconds):
        for job in self.jobs:
            if job.is_training and job.run and job.is_told_to_stop:
                self._end(job, "preempted")
            job.seconds_run += seconds * job.is_training
        self._cloud.jobs.holds_cancels = False
        self._cloud.clock.advance(seconds)
        self._cloud.jobs.holds_cancels = True
        for target in self.targets:
            target.advance(seconds)
        self._keep_step()

    def _keep_step(self):
        for job in self.jobs:
            run = job.run
            if job.is_training and run != job.last_run:
                job.start.kill(self.now())
            if job.is_training and (limit := job.start.limit_reached(self.now())):
                self._end(job, limit)
            elif run and run != job.last_run:
                job.last_run, job.start = run, starts.Start(job, self.now())
                if ending := job.start.enter():
                    job.exit(*ending)
                else:
                    self.on_start(job)

    def _end(self, job, reason):
        job.exit(*job.start.end(self.now(), reason))
