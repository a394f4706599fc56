"""The contract suite's view of the test cluster, and of a real one."""

import json
import os
import uuid

import pytest

from airflow_mltrain import K8sTrainingJob
from airflow_mltrain.model.urls import parse_url
from tests.standins.kubernetes.cluster import ADMITTED, CLAIM
from tests.standins.kubernetes.images import PYTHON_IMAGE
from tests.support.stores import Store

STORAGE = f"pvc://{CLAIM}/runs"


def _as_variable(monkeypatch, value):
    monkeypatch.setenv("AIRFLOW_VAR_CONTRACT", value)
    return "variable:contract"


class KubernetesHarness:
    def __init__(self, cluster, monkeypatch):
        self.cluster, self.monkeypatch = cluster, monkeypatch

    def training(self, **arguments):
        return K8sTrainingJob(**{**ADMITTED, "storage": STORAGE, **arguments})

    def put(self, files):
        folder = f"inputs/{uuid.uuid4().hex}"
        for name, content in files.items():
            path = self.cluster.claim_folder / folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        return f"pvc://{CLAIM}/{folder}"

    def read(self, uri, name):
        assert uri.startswith(f"pvc://{CLAIM}/")
        path = self.cluster.claim_folder / parse_url("uri", uri).path / name
        return path.read_bytes() if path.exists() else None

    def secret(self, value):
        return _as_variable(self.monkeypatch, value)

    def preempt(self, job):
        self.cluster.api.evict(self.cluster.node.running(job.id)[0].name)


class LiveKubernetesHarness:
    """Needs `kubernetes_default`, and a bucket that both the worker and the pods can open."""

    def __init__(self, monkeypatch):
        if not (storage := os.environ.get("MLTRAIN_LIVE_KUBERNETES_STORAGE")):
            pytest.skip("MLTRAIN_LIVE_KUBERNETES_STORAGE is not set.")
        self.storage, self.monkeypatch = storage, monkeypatch
        self.arguments = json.loads(os.environ.get("MLTRAIN_LIVE_KUBERNETES_ARGUMENTS", "{}"))

    def training(self, **arguments):
        defaults = {"image": PYTHON_IMAGE, "storage": self.storage, **self.arguments}
        return K8sTrainingJob(**{**defaults, **arguments})

    def put(self, files):
        uri = f"{self.storage}/inputs/{uuid.uuid4().hex}"
        for name, content in files.items():
            self._store(uri).write(name, content)
        return uri

    def read(self, uri, name):
        return self._store(uri).read(name)

    def secret(self, value):
        return _as_variable(self.monkeypatch, value)

    def preempt(self, job):
        pytest.skip("The Role may not evict a pod.")

    def _store(self, uri):
        return Store(parse_url("uri", uri), self.arguments.get("storage_conn_id"))
