"""The real control plane, behind the proxy that counts requests."""

import contextlib
import os

from airflow_mltrain import K8sTrainingJob
from benchmarks.services import counted_bucket, reads_through, submit
from benchmarks.triggerer import Waiter
from tests.fixtures.storage import run_seaweedfs
from tests.standins.kubernetes.cluster import running_cluster
from tests.standins.kubernetes.images import PYTHON_IMAGE
from tests.support.servers import eventually

CONN_ID = "kubernetes_default"
# The tests' own namespace has a quota, which admits pods one at a time.
NAMESPACE = "benchmark"
_STOCK_RULE = {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["get"]}
"""The stock trigger reads a Job by its name, which we never do."""


@contextlib.contextmanager
def running():
    with running_cluster() as cluster:
        yield Service(cluster)


@contextlib.contextmanager
def with_storage():
    with running_cluster() as cluster, counted_bucket(run_seaweedfs) as (gateway, storage):
        yield ServiceWithStorage(cluster, gateway, storage)


class Service:
    stock_classpath = "airflow.providers.cncf.kubernetes.triggers.job.KubernetesJobTrigger"
    budget = 400

    def __init__(self, cluster):
        self._cluster, self._count = cluster, 0
        self._api = cluster.add_namespace(NAMESPACE)
        role = self._api.get("roles", "airflow-mltrain")
        self._api.patch("roles", "airflow-mltrain", {"rules": [*role["rules"], _STOCK_RULE]})
        cluster.node.scripted = True
        connection = cluster.connection(cluster.token_for(NAMESPACE), NAMESPACE)
        os.environ[f"AIRFLOW_CONN_{CONN_ID.upper()}"] = connection
        self._operator = K8sTrainingJob(
            task_id="train", image=PYTHON_IMAGE, command=["true"], launcher=False
        )

    @property
    def requests(self):
        return len(self._cluster.proxy.requests)

    def add_jobs(self, count):
        first, self._count = self._count, self._count + count
        jobs = [submit(self._operator, index) for index in range(first, self._count)]
        eventually(lambda: len(self._cluster.node.running()) == self._count, 900, 1)
        eventually(lambda: all(j["status"].get("ready") for j in self._api.list("jobs")), 300, 2)
        return jobs

    def say(self, job, line):
        self._pod(job).main.say(line)

    def finish(self, job):
        self._pod(job).main.finish()

    def stock_waiter(self, job, start, interval=None):
        arguments = {
            "job_name": job.job.identity.name,
            "job_namespace": NAMESPACE,
            "pod_names": [self._pod(job).name],
            "pod_namespace": NAMESPACE,
            "base_container_name": "main",
            "kubernetes_conn_id": CONN_ID,
            **({"poll_interval": interval} if interval else {}),
        }
        return Waiter(self.stock_classpath, arguments, start)

    def _pod(self, job):
        (pod,) = self._cluster.node.pods(job.job.identity.name)
        return pod


class ServiceWithStorage(Service):
    def __init__(self, cluster, gateway, storage):
        super().__init__(cluster)
        self._gateway, self._storage = gateway, storage
        self._operator = self._training(["true"])

    @property
    def storage_reads(self):
        return reads_through(self._gateway)

    def add_trainers(self, count, command):
        scripted, self._operator = self._operator, self._training(command)
        self._cluster.node.scripted = False
        jobs = self.add_jobs(count)
        self._operator, self._cluster.node.scripted = scripted, True
        return jobs

    def _training(self, command):
        return K8sTrainingJob(task_id="train", image=PYTHON_IMAGE, command=command, **self._storage)
