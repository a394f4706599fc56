import json
from pathlib import Path

import pytest

from tests.support.airflow import examples
from tests.support.statsd import StatsdListener

PREAMBLE = """\
import json, os, pathlib, signal, subprocess, sys, time
here = pathlib.Path({folder!r})
checkpoints = pathlib.Path(os.environ["MLTRAIN_CHECKPOINT_DIR"])
with (here / "starts").open("a") as starts:
    print(os.getpid(), file=starts)
def wait_for_test():
    print("under" + "way")
    while not (here / "go").exists():
        time.sleep(0.05)
"""


@pytest.fixture(scope="package")
def listener():
    listener = StatsdListener()
    yield listener
    listener.close()


@pytest.fixture(scope="package")
def lineage_events(tmp_path_factory):
    """The file of OpenLineage's events, for the DAGs that ask for them."""
    return tmp_path_factory.mktemp("lineage") / "events.jsonl"


@pytest.fixture(scope="package")
def airflow(new_airflow, listener, lineage_events):
    transport = {"type": "file", "log_file_path": str(lineage_events), "append": True}
    watching = {
        **listener.env,
        "AIRFLOW__OPENLINEAGE__TRANSPORT": json.dumps(transport),
        "AIRFLOW__OPENLINEAGE__SELECTIVE_ENABLE": "True",
        "AIRFLOW__OPENLINEAGE__INCLUDE_FULL_TASK_INFO": "True",
        "AIRFLOW__OPENLINEAGE__EXECUTION_TIMEOUT": "120",
    }
    scenarios = Path(__file__).with_name("dags").glob("*.py")
    shown = ("train_digits.py", "sweep_digits.py", "reap.py", "model_asset.py", "spot_failover.py")
    airflow = new_airflow([*examples(*shown), *scenarios], watching).start()
    yield airflow
    airflow.stop()
    for job in airflow.home.glob("mltrain/jobs/*/[0-9]*"):
        (job / "cancel").touch()


@pytest.fixture
def scheduling(airflow):
    """Lets the scheduler make runs by itself, though not of the DAGs that go by the clock."""
    timed = ["reap", "train_digits", "train_digits_deferred"]

    def switch(on):
        airflow.kill("scheduler")
        for dag_id in timed:
            airflow.wait_for_dag(dag_id)
            airflow.call("PATCH", f"dags/{dag_id}", json={"is_paused": on})
        airflow.env["AIRFLOW__SCHEDULER__USE_JOB_SCHEDULE"] = str(on)
        airflow.start_services("scheduler")

    switch(True)
    yield
    switch(False)


class Trainer:
    """Writes scripts that record their own starts, and that wait until the test lets them go."""

    def __init__(self, folder):
        self.folder = folder

    def script(self, body):
        return PREAMBLE.format(folder=str(self.folder)) + body

    def let_go(self):
        (self.folder / "go").touch()

    @property
    def starts(self):
        file = self.folder / "starts"
        return [int(pid) for pid in file.read_text().split()] if file.exists() else []


@pytest.fixture
def trainer(tmp_path):
    trainer = Trainer(tmp_path)
    yield trainer
    trainer.let_go()
