import pytest
from airflow.sdk import DAG

from airflow_mltrain import K8sTrainingJob, StageData
from tests.staging.trees import Folder
from tests.support.tasks import TaskInstance

LISTS = 'cd "$MLTRAIN_INPUT_DATA" && grep -RH "" * | sort > "$MLTRAIN_OUTPUT_DIR/model"'


class Run:
    """One DAG run on this machine, whose stages come before its training."""

    def __init__(self, day=None, map_index=-1):
        self.training = TaskInstance(day=day, map_index=map_index)
        self.stages = {}

    def stage(self, source, destination, task_id="stage", **arguments):
        if task_id not in self.stages:
            self.stages[task_id] = TaskInstance(self.training.run_id)
            self.training.peers.append(self.stages[task_id])
        with DAG("tests"):
            ends = {"source": source.url, "destination": destination.url}
            operator = StageData(task_id=task_id, **ends, **arguments)
        self.stages[task_id].run(operator)
        return self.stages[task_id].xcoms

    def train(self, command=LISTS, **arguments):
        defaults = {"task_id": "train", "conn_id": "local", "poll_interval": 0.1}
        with DAG("tests"):
            operator = K8sTrainingJob(command=command, **{**defaults, **arguments})
            [
                StageData(task_id=name, source="/a", destination="/b") for name in self.stages
            ] >> operator
        return self.training.run(operator)


def model(result):
    return (Folder(result["output_uri"]) / "model").path.read_text().split()


@pytest.fixture(autouse=True)
def _on_this_machine(local_root):
    pass


@pytest.fixture
def lake(tmp_path):
    return Folder(tmp_path / "lake").write({f"{day}.csv": b"%d\n" % day for day in range(1, 6)})


@pytest.fixture
def staged(tmp_path):
    return Folder(tmp_path / "ml/set")
