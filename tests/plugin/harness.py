import tempfile
from pathlib import Path

PACKAGE = Path(__file__).with_name("package")


class SpoolHarness:
    def __init__(self, spool, folder, monkeypatch):
        self.spool, self.folder, self.monkeypatch = spool, folder, monkeypatch

    def training(self, **arguments):
        from mltrain_spool.operators import SpoolTrainingJob

        return SpoolTrainingJob(**{"storage": self.folder / "runs", **arguments})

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

    def preempt(self, job):
        from mltrain_spool.service import Job

        Job(self.spool / job.scope["partition"] / job.id).preempt()
