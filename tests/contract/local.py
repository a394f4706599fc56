import signal
import tempfile
from pathlib import Path

from airflow_mltrain import SubmitBatchTask
from airflow_mltrain.backends.local.jobs import JobFolder


class FolderHarness:
    """For a backend whose storage is a folder of this machine."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.monkeypatch = folder, monkeypatch

    def put(self, files):
        folder = tempfile.mkdtemp(dir=self.folder)
        for name, content in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)
        return folder

    def read(self, uri, name):
        return Path(uri, name).read_bytes() if Path(uri, name).exists() else None

    def secret(self, value):
        self.monkeypatch.setenv("AIRFLOW_VAR_CONTRACT", value)
        return "variable:contract"


class LocalHarness(FolderHarness):
    def training(self, **arguments):
        return SubmitBatchTask(**{"conn_id": "local", "compute": "laptop", **arguments})

    def preempt(self, job):
        """As a laptop that shuts down does."""
        first_launcher = JobFolder.of(job).processes()[0]
        first_launcher.send_signal(signal.SIGTERM)
