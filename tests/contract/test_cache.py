"""`cache` on every backend, for its own operator and for `Train`."""

import uuid

import pytest

from airflow_mltrain import Input
from airflow_mltrain.lifecycle.progress import PROGRESS_KEY
from airflow_mltrain.model.urls import parse_url
from tests.support.stores import Store
from tests.support.tasks import TaskInstance

from .test_train import train

TRAINS = """
    data = pathlib.Path(os.environ["MLTRAIN_INPUT_DATA"])
    (output / "model").write_text((data / "rows.csv").read_text() + os.environ["MLTRAIN_RUN_ID"])
    report(loss=0.5)
"""


def submits(task_log):
    return sum(line.startswith("Submitted job") for line in task_log)


def nights():
    dag_id = f"nightly-{uuid.uuid4()}"
    return (TaskInstance(f"night-{day}", dag_id=dag_id, day=day) for day in range(1, 9))


class InBucket:
    """Airflow cannot read a claim."""

    def __init__(self, harness, server):
        self._harness, self._server, self._storage = harness, server, server.new_url()

    def training(self, **arguments):
        storage = {"storage": self._storage, "storage_conn_id": self._server.conn_id}
        return self._harness.training(**storage | arguments)

    def put(self, files):
        url = self._server.new_url()
        for name, content in files.items():
            self._store(url).write(name, content)
        return url

    def read(self, uri, name):
        return self._store(uri).read(name)

    def _store(self, uri):
        return Store(parse_url("uri", uri), self._server.conn_id)


@pytest.fixture
def readable(harness, request):
    is_claim = str(harness.training(task_id="any", command="true").storage).startswith("pvc:")
    return InBucket(harness, request.getfixturevalue("s3")) if is_claim else harness


@pytest.mark.parametrize("deferrable", [False, True])
def test_the_same_work_is_done_once_and_other_data_is_trained_on(
    task, readable, task_log, deferrable
):
    def run(lake):
        task.instance = next(runs)
        arguments = {"cache": "1h", "deferrable": deferrable, "price_per_hour": 3600}
        return task.run(TRAINS, inputs={"data": Input(lake, exclude="*.md")}, **arguments)

    task.harness = readable
    runs, lake = nights(), task.harness.put({"rows.csv": b"1,", "README.md": b"rows"})
    first = run(lake)
    second = run(lake)

    assert (first["cached"], second["cached"]) == (False, True)
    assert second == first | {"cached": True, "attempts": 0, "node_seconds": 0, "cost": 0}
    page = task.instance.xcoms[PROGRESS_KEY]
    assert (page["jobs"], page["saving"]["cost"]) == ([], first["cost"])
    assert task.harness.read(second["output_uri"], "model") == b"1,night-1"
    assert submits(task_log) == 1
    if not deferrable:
        third = run(task.harness.put({"rows.csv": b"2,"}))
        assert task.harness.read(third["output_uri"], "model") == b"2,night-3"
        assert "Changed since run night-1: inputs['data'] (from " in "\n".join(task_log)


def test_train_gives_the_earlier_result_and_starts_no_job(readable, task_log):
    operator, _ = train(readable, cache="1h")
    runs = nights()

    first, second = (next(runs).run(operator) for _ in range(2))

    assert (second["cached"], second["output_uri"]) == (True, first["output_uri"])
    assert submits(task_log) == 1
