"""Each backend as both releases are given it, and as the service itself sees it."""

import tempfile
import uuid
from pathlib import Path

import pytest

from tests.standins.kubernetes.cluster import ADMITTED, CLAIM
from tests.support.tasks import TaskInstance

# With the suite that has started the same servers.
GROUPS = {
    "local": "upgrade",
    "azure_batch": "azure_batch",
    "kubernetes": "kubernetes_job",
    "vertex": "vertex",
}


def on(backend, *more, is_slow=False):
    """A case for the fixture `service`, and for further parameters."""
    marks = [pytest.mark.xdist_group(GROUPS[backend]), *[pytest.mark.slow] * is_slow]
    return pytest.param(backend, *more, marks=marks)


class _Service:
    def training(self, **arguments):
        usual = {"task_id": "train", "poll_interval": 0.2, "grace_period": 5}
        return {**usual, **self.defaults, **arguments}

    def new_url(self):
        return f"{self.place}/{uuid.uuid4().hex}"

    def files(self, url):
        """Everything under a URL, by its path from there."""
        folder = self.path(url)
        found = (each for each in folder.rglob("*") if each.is_file())
        return {str(each.relative_to(folder)): each.read_bytes() for each in found}

    def write_stamps(self, url):
        """For each file, something that changes whenever it is written."""
        stats = {name: (self.path(url) / name).stat() for name in self.files(url)}
        return {name: (stat.st_ino, stat.st_ctime_ns) for name, stat in stats.items()}


class Local(_Service):
    conn_id = "local"

    def __init__(self, request):
        self.root = request.getfixturevalue("local_root")
        self.place = tempfile.mkdtemp(dir=self.root.parent)
        self.defaults = {
            "operator": "SubmitBatchTask",
            "conn_id": "local",
            "compute": "laptop",
            "storage": self.new_url(),
        }

    def path(self, url):
        return Path(url)

    def job_count(self):
        return len(list(self.root.glob("jobs/*/[0-9]*")))


class AzureBatch(_Service):
    """Its pool is the release's, and is made when a task first needs one."""

    conn_id = "azure_batch_default"

    def __init__(self, request):
        from tests.standins.azure_batch.account import Timing

        self.batch = request.getfixturevalue("azure_batch")
        # The release's clock is the machine's.
        self.batch.timing = Timing.instant()
        self.place = request.getfixturevalue("batch_storage")
        self._azurite, self._release = map(request.getfixturevalue, ("azurite", "release"))
        self._azurite.create_bucket(self.place.removeprefix("abfs://"))
        self.defaults = {"operator": "SubmitBatchTask", "storage": self.new_url()}

    def training(self, **arguments):
        if "compute" not in {**self.defaults, **arguments}:
            pool = {"operator": "ProvisionPool", "task_id": "pool"}
            self.defaults["compute"] = self._release.run(TaskInstance(), pool)
        return super().training(**arguments)

    def files(self, url):
        return {name: blob.download_blob().readall() for name, blob in self._blobs(url).items()}

    def write_stamps(self, url):
        return {name: blob.get_blob_properties().etag for name, blob in self._blobs(url).items()}

    def _blobs(self, url):
        name, _, prefix = url.removeprefix("abfs://").partition("/")
        container = self._azurite.service().get_container_client(name)
        names = container.list_blob_names(name_starts_with=f"{prefix}/")
        return {each.removeprefix(f"{prefix}/"): container.get_blob_client(each) for each in names}

    def job_count(self):
        return len(self.batch.tasks)


class Kubernetes(_Service):
    conn_id = "kubernetes_default"
    place = f"pvc://{CLAIM}"

    def __init__(self, request):
        self.cluster = request.getfixturevalue("kubernetes")
        self.defaults = {"operator": "K8sTrainingJob", "storage": self.new_url(), **ADMITTED}

    def path(self, url):
        return self.cluster.claim_folder / url.removeprefix(f"{self.place}/")

    def job_count(self):
        return len(self.cluster.api.list("jobs"))


class Vertex(_Service):
    conn_id = "google_cloud_default"

    def __init__(self, request):
        self.cloud = request.getfixturevalue("vertex")
        # These tests ask for a log five times a second.
        del self.cloud.traffic.per_minute["logs.list"]
        self.place = self.cloud.bucket
        self.defaults = {
            "operator": "VertexTrainingJob",
            "image": "python:3.12-slim",
            "storage": self.new_url(),
        }

    def path(self, url):
        return self.cloud.storage.path(url)

    def job_count(self):
        return len(self.cloud.jobs.all)


SERVICES = {"local": Local, "azure_batch": AzureBatch, "kubernetes": Kubernetes, "vertex": Vertex}
