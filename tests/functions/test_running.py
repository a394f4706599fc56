"""A function's way to a node of this machine, and its return's way back."""

import json
import shutil
import subprocess
import threading
from dataclasses import asdict, replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
from airflow.sdk import DAG, task

from airflow_mltrain import Input, PreviousOutput, TrainingFailed, best_trial
from airflow_mltrain.backends.kubernetes.termination import read_report
from airflow_mltrain.backends.zipapp import launcher_zipapp
from airflow_mltrain.launcher.protocol.plan import Plan
from airflow_mltrain.launcher.protocol.report import Report
from airflow_mltrain.model import function
from airflow_mltrain.testing import run
from tests.contract.test_training import AWKWARD
from tests.launcher.conftest import oldest_python
from tests.support.tasks import TaskInstance, is_final, trials

pytestmark = pytest.mark.usefixtures("local_root")
local = task.train(conn_id="local", poll_interval=0.1)


@pytest.fixture
def web(tmp_path):
    """The URL at which `tmp_path` is served."""
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as it:
        threading.Thread(target=it.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{it.server_port}"
        it.shutdown()


def test_arguments_inputs_and_code_arrive_and_the_return_comes_back(tmp_path, web, monkeypatch):
    @local
    def fit(data: Path, streamed: Path, last: Path | None, texts, login, size=(1, 2)) -> dict:
        import os

        import numpy as np
        from helper import NAME

        def read(file):
            return file.read_text()

        with open(os.environ["MLTRAIN_METRICS_FILE"], "a") as file:
            print('{"loss": 2, "accuracy": 0.1}', file=file)
        seen = [NAME, read(data / "rows"), streamed, last, texts, login["user"], size]
        numbers = {"loss": np.float32(0.5), "gap": np.nan, "ok": np.True_}
        return {"seen": seen, "leak": os.environ["KEY"], np.int64(3): np.eye(1), **numbers}

    (tmp_path / "helper.py").write_text("NAME = 'helper'")
    (data := tmp_path / "data").mkdir()
    (data / "rows").write_text("1,2")
    monkeypatch.setenv("AIRFLOW_VAR_KEY", "a-long-secret")
    texts = [*AWKWARD, "$MLTRAIN_NOTHING", "${#list}"]
    fit = fit.override(
        code=tmp_path / "helper.py", secrets={"KEY": "variable:key"}, deferrable=True
    )
    streamed = Input(f"{web}/data/rows", copy=False)
    login = {"user": "{{ 'me' }}", "password": "hunter2hunter2"}
    instance = TaskInstance()

    result = instance.run(fit(data, streamed, PreviousOutput(), texts, login).operator)

    assert result["value"] == {
        "seen": ["helper", "1,2", f"{web}/data/rows", None, texts, "me", [1, 2]],
        "leak": "***",
        "3": [[1.0]],
        "loss": 0.5,
        "gap": None,
        "ok": True,
    }
    assert result["metrics"] == {"loss": 0.5, "accuracy": 0.1, "gap": None}
    assert result["best_metrics"]["loss"] == 0.5
    assert result["hyperparameters"] == {"texts": texts, "login": {"user": "me", "password": "***"}}
    assert instance.xcoms["value"] == result["value"]
    assert "hunter2" not in json.dumps([instance.xcoms, instance.deferrals])


def test_a_traceback_has_the_dag_files_name_and_lines(load, tmp_path):
    text = """
        with DAG("d"):
            @task.train(conn_id="local", poll_interval=0.1)
            def fit(rate: float | None) -> list[int]:
                text = '''a
            b'''
                raise ValueError(repr(text))  # Here.
    """
    operator = load(text)["fit"](1)
    (tmp_path / "my_dag.py").unlink()

    with pytest.raises(TrainingFailed, match="exit_code") as caught:
        run(operator)

    tail = caught.value.log_tail
    assert f'File "{tmp_path}/my_dag.py", line 8, in fit\n    raise ValueError(repr(text))' in tail
    assert r"ValueError: 'a\n    b'" in tail
    assert "mltrain_function" not in tail


def test_it_runs_on_the_oldest_python_with_no_package(tmp_path):
    def fit(rate: float | None) -> list[int]:
        import dataclasses

        @dataclasses.dataclass
        class Settings:
            rate: float

        return dataclasses.asdict(Settings(rate))

    plan = Plan(
        *("job-1", "generation", "digest", [oldest_python(), "-S", f"${function.VARIABLE}"]),
        function=asdict(function.read(fit)),
        env={"MLTRAIN_HYPERPARAMETERS": '{"rate": 0.5}'},
        report_file=str(report := tmp_path / "report"),
    )
    (tmp_path / "launcher.pyz").write_bytes(launcher_zipapp())
    (tmp_path / "plan").write_text(plan.to_json())

    subprocess.run([oldest_python(), "launcher.pyz", "plan"], cwd=tmp_path, check=True)

    assert Report.from_json(report.read_text()).value == '{"rate":0.5}'


@pytest.mark.parametrize(
    ("kind", "message"),
    [("model", r"value\['model'\] is of type object"), ("long", "may take 64 KiB")],
)
def test_a_bad_return_fails_for_good_and_keeps_the_model(kind, message, local_root):
    @local
    def fit(kind):
        import os

        with open(os.environ["MLTRAIN_OUTPUT_DIR"] + "/model.bin", "w") as file:
            file.write("weights")
        return {"model": object()} if kind == "model" else "x" * 2**16

    with pytest.raises(TrainingFailed, match=message) as caught:
        run(fit(kind))

    assert is_final(caught.value)
    (kept,) = (local_root / "runs").rglob("model.bin")
    assert f"kept in {kept.parent}" in str(caught.value)


def test_the_value_survives_a_retry_and_a_cache_hit():
    @local
    def fit(rate):
        import uuid

        return [rate, uuid.uuid4().hex]

    operator, first = fit.override(cache="1d", retries=1)(1).operator, TaskInstance()

    value = first.run(operator)["value"]

    assert first.run(operator)["value"] == value
    hit = TaskInstance().run(operator)
    assert (hit["cached"], hit["value"]) == (True, value)


def test_a_sweeps_trials_are_told_apart_by_their_arguments():
    @local
    def fit(rate, epochs):
        return {"loss": abs(rate - 0.2) * epochs}

    with DAG("tests"):
        sweep = fit.partial(epochs=2).expand(rate=[0.1, 0.2]).operator
    instances = trials(2)

    best = best_trial([each.run(sweep) for each in instances], "loss")

    assert best["hyperparameters"] == {"epochs": 2, "rate": 0.2}
    page = next(it for it in instances[1].xcoms.values() if isinstance(it, dict) and "curves" in it)
    assert (page["hyperparameters"], page["metrics"]) == (best["hyperparameters"], {"loss": 0})


@pytest.mark.slow
def test_rank_0s_return_counts_and_code_may_be_an_archive(tmp_path):
    @local
    def fit(word):
        import os

        from helper import NAME

        return object() if int(os.environ["MLTRAIN_NODE_RANK"]) else [NAME, word]

    (tmp_path / "src").mkdir()
    (tmp_path / "src/helper.py").write_text("NAME = 'helper'")
    archive = shutil.make_archive(tmp_path / "code", "zip", tmp_path / "src")

    result = run(fit("a"), nodes=2, code=archive, op_kwargs={"word": "b"})

    assert result["value"] == ["helper", "b"]


def test_a_short_report_has_all_of_a_value_or_none():
    value = json.dumps({f"class {n}": n for n in range(90)})
    metrics = {f"metric {n}": n for n in range(500)}
    report = Report("job", "g", True, metrics=metrics, has_value=True, value=value)
    short = report.to_short_json()

    assert Report.from_json(short).value == value
    assert {read_report(short[:end]).value for end in range(900, 4096, 97)} == {"", value}
    larger = Report.from_json(replace(report, value=value * 3).to_short_json())
    assert (larger.has_value, larger.value) == (True, "")


def test_annotations_inside_the_function_mean_what_they_do_at_home():
    @local
    def fit(rate: TaskInstance) -> TaskInstance:
        from dataclasses import dataclass, fields
        from typing import ClassVar

        @dataclass
        class Settings:
            version: ClassVar[int] = 3
            rate: float = 0.1

        return [Settings(rate).rate, fields(Settings)[0].type("2")]

    assert run(fit(0.5))["value"] == [0.5, 2.0]


def test_a_worker_that_runs_the_script_again_as_lightning_does_gives_no_return():
    @local
    def fit():
        import atexit
        import os
        import subprocess
        import sys

        if "LOCAL_RANK" in os.environ:
            return {"accuracy": 0.1}
        again = [sys.executable, sys.argv[0]]
        atexit.register(subprocess.run, again, env={**os.environ, "LOCAL_RANK": "1"})
        return {"accuracy": 0.9}

    assert run(fit())["value"] == {"accuracy": 0.9}


def test_a_dict_in_another_order_is_other_work():
    @task.train(conn_id="local", poll_interval=0.1, cache="1d")
    def fit(steps):
        return list(steps)

    run(fit({"scale": 1, "pca": 2}))

    assert run(fit({"pca": 2, "scale": 1}))["value"] == ["pca", "scale"]


def test_the_tasks_own_default_args_reach_each_of_its_trials():
    @local
    def fit(rate):
        return rate

    with DAG("sweep"):
        mapped = fit.override(default_args={"labels": {"team": "a"}}).expand(rate=[1])

    assert run(mapped)["labels"] == {"team": "a"}
