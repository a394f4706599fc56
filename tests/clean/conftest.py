"""Real jobs on this machine write the folders. The clock moves only while `clean` runs."""

import os
from pathlib import Path
from unittest import mock

import pytest
from airflow.sdk import DAG

from airflow_mltrain import K8sTrainingJob, TrainingFailed
from airflow_mltrain.clean import clean
from airflow_mltrain.model import clock
from tests.cli.conftest import mltrain  # noqa: F401
from tests.staging.conftest import new_place  # noqa: F401
from tests.staging.trees import Folder
from tests.support.servers import eventually
from tests.support.tasks import TaskInstance

DAY = 86400
SCRIPT = """
    cd "$MLTRAIN_OUTPUT_DIR"; echo training
    cat "$MLTRAIN_CHECKPOINT_DIR/state" > resumed 2> /dev/null || true
    echo saved > "$MLTRAIN_CHECKPOINT_DIR/state"
    test -z "$MLTRAIN_INPUT_PREVIOUS" || cp "$MLTRAIN_INPUT_PREVIOUS/model" .
    echo "$STEP" >> model
    while test -e "$SIGNALS/hold"; do sleep 0.1; done
    test ! -e "$SIGNALS/fail"
"""


class Site:
    """One storage, and the runs of a DAG that uses it."""

    def __init__(self, folder):
        self.storage, self.signals = Folder(folder / "storage"), folder / "signals"
        self.signals.mkdir()

    def operator(self, step="", kind=K8sTrainingJob, **arguments):
        env = {"STEP": step, "SIGNALS": str(self.signals), "MLTRAIN_CHECKPOINT_QUIET": "0.05"}
        usual = {"task_id": "train", "poll_interval": 0.05, "storage": self.storage.url, "env": env}
        usual |= {} if "targets" in arguments else {"conn_id": "local"}
        with DAG("tests"):
            return kind(command=SCRIPT, grace_period=1, **usual | arguments)

    def train(self, instance=None, step="", **arguments):
        return (instance or TaskInstance()).run(self.operator(step, **arguments))

    def fail(self, instance=None, **arguments):
        """Give the task's folder. The job lives until it has stored a snapshot."""
        instance = instance or TaskInstance()
        (self.signals / "fail").touch()
        folder = self.start(instance, **arguments)
        self.let_go()
        with pytest.raises(TrainingFailed, match="exit_code"):
            self.wait()
        (self.signals / "fail").unlink()
        return folder

    def start(self, instance=None, **arguments):
        (self.signals / "hold").touch()
        self._handle = self.train(instance, wait=False, **arguments)
        folder = self.storage / self._handle["job"]["identity"]["mltrain-key"]
        eventually(lambda: any(folder.path.glob("checkpoints/*/*/0*.json")), what="a snapshot")
        return folder

    def let_go(self):
        (self.signals / "hold").unlink()

    def wait(self):
        from airflow_mltrain import WaitForTask

        return TaskInstance().run(WaitForTask(task_id="wait", job=self._handle, poll_interval=0.05))

    def clean(self, after=40, **arguments):
        return cleaned(self.storage.url, after, **arguments)

    def age(self, days):
        """What is written from now on is that much newer."""
        for file in self.storage.path.rglob("*"):
            then = file.lstat().st_mtime - days * DAY
            os.utime(file, (then, then), follow_symlinks=False)


def days_later(days):
    now = clock.now
    return mock.patch.object(clock, "now", side_effect=lambda: now() + days * DAY)


def cleaned(storage, after=40, errors=0, **arguments):
    with days_later(after):
        cleaning = clean(storage, **{"delete": True, **arguments})
    assert len(cleaning.errors) == errors, cleaning.errors
    return cleaning


def outcomes(cleaning, under=""):
    found = (each for each in cleaning.holdings if each.name.startswith(getattr(under, "url", "")))
    return {(each.kind, each.outcome) for each in found}


def reasons(cleaning):
    return " ".join(each.detail for each in cleaning.holdings)


def read(result, name="model"):
    return Path(result["output_uri"], name).read_text().split()


def exists(result):
    return Path(result["output_uri"]).exists()


@pytest.fixture
def site(local_root, tmp_path):
    return Site(tmp_path)
