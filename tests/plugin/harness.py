from pathlib import Path

from tests.contract.local import FolderHarness

PACKAGE = Path(__file__).with_name("package")


class SpoolHarness(FolderHarness):
    def __init__(self, spool, folder, monkeypatch):
        super().__init__(folder, monkeypatch)
        self.spool = spool

    def training(self, **arguments):
        from mltrain_spool.operators import SpoolTrainingJob

        return SpoolTrainingJob(**{"storage": self.folder / "runs", **arguments})

    def preempt(self, job):
        from mltrain_spool.service import Job

        Job(self.spool / job.scope["partition"] / job.id).preempt()
