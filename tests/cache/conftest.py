import itertools

import pytest

from airflow_mltrain import K8sTrainingJob
from tests.staging.trees import Folder
from tests.support.tasks import TaskInstance

COPIES = 'cat "$MLTRAIN_INPUT_DATA"/*.csv > "$MLTRAIN_OUTPUT_DIR/model"'


class Nightly:
    """One task on this machine, in one run after another."""

    def __init__(self, lake, task_log):
        self.lake, self._log, self._days = lake, task_log, itertools.count(1)
        self.instance = None

    def operator(self, kind=K8sTrainingJob, **arguments):
        defaults = {"task_id": "train", "conn_id": "local", "poll_interval": 0.1, "cache": True}
        defaults |= {"command": COPIES, "inputs": {"data": self.lake.url}}
        return kind(**defaults | arguments)

    def begin(self, map_index=-1):
        day = next(self._days)
        self.instance = TaskInstance(f"night-{day}", map_index, day=min(day, 28))
        return self.instance

    def run(self, map_index=-1, **arguments):
        self.begin(map_index)
        return self.again(**arguments)

    def again(self, **arguments):
        self._log.clear()
        return self.instance.run(self.operator(**arguments))

    @property
    def log(self):
        """Of the latest try."""
        return "\n".join(self._log)


def model(result):
    return (Folder(result["output_uri"]) / "model").path.read_text()


@pytest.fixture
def lake(tmp_path):
    return Folder(tmp_path / "lake").write({"a.csv": b"1", "b.csv": b"2"})


@pytest.fixture
def nightly(local_root, lake, task_log):
    return Nightly(lake, task_log)
