"""Picked inputs, warm starts and keys, on every backend."""

import uuid

import pytest

from airflow_mltrain import Input, PreviousOutput, TrainingFailed
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.urls import parse_url
from airflow_mltrain.storage.store import Store
from tests.support.tasks import TaskInstance, is_final

DAYS = {f"day={day}/rows.csv": b"%d" % day for day in range(1, 6)}
LISTS_ITS_INPUT = """
    data = pathlib.Path(os.environ["MLTRAIN_INPUT_DATA"])
    found = sorted(str(file.relative_to(data)) for file in data.rglob("*") if file.is_file())
    (output / "model").write_text(" ".join([*found, os.environ.get("MLTRAIN_INPUT_MORE", "-")]))
"""
GOES_ON = """
    earlier = os.environ.get("MLTRAIN_INPUT_PREVIOUS")
    start = pathlib.Path(earlier, "model").read_text() if earlier else ""
    (output / "model").write_text(start + os.environ["STEP"])
"""


def test_an_input_gives_what_its_patterns_pick_and_an_optional_one_may_be_absent(task):
    lake = task.harness.put(DAYS)
    inputs = {
        "data": Input(lake, include=["/day=2/", "/day=3/", "/day=4/"], exclude="day=3"),
        "more": Input(f"{lake}/later", optional=True),
    }

    result = task.run(LISTS_ITS_INPUT, inputs=inputs)

    model = task.harness.read(result["output_uri"], "model")
    assert model == b"day=2/rows.csv day=4/rows.csv -"
    assert result["inputs"]["data"]["url"] == lake
    assert [bool(result["inputs"][name]["fingerprint"]) for name in inputs] == [True, False]


def test_a_missing_day_is_named_and_nothing_trains(task, task_log):
    inputs = {"data": Input(task.harness.put(DAYS), include=["/day=5/", "/day=6/"])}

    with pytest.raises((BadArgument, TrainingFailed), match="include='/day=6/'") as caught:
        task.run("print('train' + 'ed')", inputs=inputs)

    assert is_final(caught.value)
    assert "trained" not in task_log


def test_an_input_that_is_not_copied_gives_the_script_an_address_that_it_can_open(task):
    lake = task.harness.put(DAYS)
    script = """
        data = os.environ["MLTRAIN_INPUT_DATA"]
        (output / "model").write_text(data if "://" in data else str(len(os.listdir(data))))
    """

    result = task.run(script, inputs={"data": Input(lake, copy=False)})

    is_bucket = "://" in lake and not lake.startswith("pvc:")
    assert task.harness.read(result["output_uri"], "model").decode() == (lake if is_bucket else "5")


def test_each_store_goes_on_from_its_own_model_when_the_list_changes(task, request):
    dag_id, storage, read = uuid.uuid4().hex, {}, task.harness.read
    # Airflow cannot read a claim.
    if str(task.operator("").storage).startswith("pvc:"):
        s3 = request.getfixturevalue("s3")
        storage = {"storage": s3.new_url(), "storage_conn_id": s3.conn_id}

        def read(uri, name):
            return Store(parse_url("uri", uri), s3.conn_id).read(name)

    def train(day, index, store):
        arguments = {"env": {"STEP": f"{store}{day} "}, "inputs": {"previous": PreviousOutput()}}
        operator = task.operator(GOES_ON, map_key=store, **storage, **arguments)
        result = TaskInstance(map_index=index, dag_id=dag_id, day=day).run(operator)
        assert result["map_key"] == store
        return read(result["output_uri"], "model")

    assert (train(1, 0, "a"), train(1, 1, "b")) == (b"a1 ", b"b1 ")
    assert train(2, 0, "b") == b"b1 b2 "
