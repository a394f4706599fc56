"""A backend that was written before `Train` is one of its targets."""

import pytest

from airflow_mltrain import Train
from airflow_mltrain.backends.base import ListsPrices, Quotes
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.testing import render

DAG_FILE = """
from airflow.sdk import DAG
from airflow_mltrain import Train

with DAG("spooled"):
    targets = [{{"backend": "spool", "partition": "gpu"}}, {{"backend": "local"}}]
    Train(task_id="train", command="true", storage={storage!r}, targets=targets)
"""


def test_render_and_doctor_cover_it(mltrain, spool, local_root, tmp_path):
    (file := tmp_path / "spooled.py").write_text(DAG_FILE.format(storage=str(tmp_path / "runs")))

    names = list(mltrain("render", file, "train").json)
    checks = mltrain("doctor --json", file, "train").json

    assert names == ["targets[0] (Spool, gpu)", "targets[1] (This machine)"]
    assert {check["target"] for check in checks} == {*names, "the task"}


def test_it_is_not_given_a_machine_that_it_would_ignore(spool, tmp_path):
    task = Train(task_id="train", command="true", spot=True, targets=[{"backend": "spool"}])

    with pytest.raises(BadArgument, match=r"On targets\[0\].*spot=True is not known"):
        render(task)


def test_a_backend_that_only_quotes_still_does():
    class Released:
        def quote(self, spec): ...

    assert (isinstance(Released(), Quotes), isinstance(Released(), ListsPrices)) == (True, False)
