"""An editor catches a wrong argument, and the types that it goes by are the real ones."""

import inspect
import re
import shutil
import sqlite3
import subprocess
import sys
from collections import defaultdict
from contextlib import closing
from datetime import timedelta
from typing import get_args, get_type_hints

import pytest
from airflow.sdk import DAG, BaseOperator, BaseSensorOperator

import airflow_mltrain
from airflow_mltrain import WaitForTask
from airflow_mltrain.operators import types
from airflow_mltrain.operators.training import TrainingOperator
from airflow_mltrain.operators.waiting import WaitingOperator
from tests.plugin.harness import PACKAGE
from tests.support.servers import REPOSITORY

EXAMPLES = sorted(f"dags/{file.name}" for file in (REPOSITORY / "dags").glob("*.py"))
PLUGIN = str((PACKAGE / "mltrain_spool").relative_to(REPOSITORY))
PUBLIC = [getattr(airflow_mltrain, name) for name in airflow_mltrain.__all__]
OPERATORS = [each for each in PUBLIC if inspect.isclass(each) and issubclass(each, BaseOperator)]
TRAININGS = [each for each in OPERATORS if issubclass(each, TrainingOperator)]


def parameters(operator):
    found = inspect.signature(operator.__init__).parameters.values()
    return {it.name: it for it in found if it.name != "self" and it.kind != it.VAR_KEYWORD}


def required(operator):
    return [name for name, it in parameters(operator).items() if it.default is it.empty]


def call(operator, *arguments):
    needed = [f"{name}='x'" for name in ("task_id", *required(operator))]
    return f"{operator.__name__}({', '.join([*needed, *arguments])})"


def named(name):
    return getattr(airflow_mltrain, name)


MISSPELT = {
    call(named("K8sTrainingJob"), "comand=['python']"): "comand",
    "SpoolTrainingJob(task_id='x', partiton='gpu')": "partiton",
    **{call(each, "retrys=1"): "retrys" for each in OPERATORS},
    call(named("SubmitBatchTask"), "max_run_time='1h'"): "max_run_time",
    call(named("VertexTrainingJob"), "machine_type='n1'"): "machine_type",
    call(named("ProvisionPool"), "max_node=2"): "max_node",
    call(named("WaitForTask"), "time_out=5"): "time_out",
}
MISTYPED = {
    **{call(each, "gpus=[1]"): "gpus" for each in TRAININGS},
    "SpoolTrainingJob(task_id='x', partition=1)": "partition",
    call(named("ProvisionPool"), "max_nodes=1.5"): "max_nodes",
    call(named("StageData"), "retries='3'"): "retries",
    call(named("WaitForTask"), "soft_fail='yes'"): "soft_fail",
}
RIGHT = [
    "from airflow_mltrain import *",
    f"from {PLUGIN.replace('/', '.')}.operators import SpoolTrainingJob",
    *(call(each, "retries=1") for each in OPERATORS),
    *(call(each, "command=['python']", "gpus=1", "nodes='{{ params.n }}'") for each in TRAININGS),
    "SpoolTrainingJob(task_id='x', partition='gpu', gpus=1)",
]


def copy_cache(source, target):
    """Another mypy may be writing to it, so SQLite itself copies each database."""
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("*.db", "*.db-*"))
    for file in source.rglob("*.db"):
        with (
            closing(sqlite3.connect(file)) as original,
            closing(sqlite3.connect(target / file.relative_to(source))) as copy,
        ):
            original.backup(copy)


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    """What one run of `mypy --strict` says, by file, and for the calls above by call."""
    folder = tmp_path_factory.mktemp("mypy")
    if (REPOSITORY / ".mypy_cache").is_dir():
        copy_cache(REPOSITORY / ".mypy_cache", folder / "cache")
    lines = [*RIGHT, *MISSPELT, *MISTYPED]
    (calls := folder / "calls.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", folder / "cache"]
    done = subprocess.run(
        [*command, calls, PLUGIN, *EXAMPLES], cwd=REPOSITORY, capture_output=True, text=True
    )
    assert f"checked {len([*(REPOSITORY / PLUGIN).glob('*.py'), calls, *EXAMPLES])} " in done.stdout
    found = defaultdict(list)
    for file, line, message in re.findall(r"^(.+?):(\d+): error: (.*)$", done.stdout, re.M):
        found[lines[int(line) - 1] if file.endswith(calls.name) else file].append(message)
    return found


@pytest.mark.parametrize(("code", "name"), MISSPELT.items(), ids=list(MISSPELT))
def test_mypy_refuses_a_misspelt_argument(errors, code, name):
    (error,) = errors[code]
    assert error.startswith(f'Unexpected keyword argument "{name}"')


@pytest.mark.parametrize(("code", "name"), MISTYPED.items(), ids=list(MISTYPED))
def test_mypy_refuses_a_wrong_type(errors, code, name):
    (error,) = errors[code]
    assert re.match(rf'Argument "{name}" to "\w+" has incompatible type', error)


def test_mypy_accepts_the_same_calls_when_they_are_right(errors):
    assert {code: errors[code] for code in RIGHT if errors[code]} == {}


@pytest.mark.parametrize("file", EXAMPLES)
def test_mypy_accepts_the_example(errors, file):
    # As in most DAGs, their own functions have no annotations.
    assert [each for each in errors[file] if not each.endswith("[no-untyped-def]")] == []


def test_mypy_accepts_a_backend_in_another_package(errors):
    assert {file: found for file, found in errors.items() if file.startswith(PLUGIN)} == {}


@pytest.mark.parametrize(
    ("keys", "operator", "passed_on"),
    [
        (types.TrainingArguments, TrainingOperator, types.WaitingArguments),
        (types.WaitingArguments, WaitingOperator, types.AirflowArguments),
    ],
)
def test_the_typed_keywords_are_the_constructors_with_the_same_types(keys, operator, passed_on):
    own = {name: each.annotation for name, each in parameters(operator).items()}

    assert get_type_hints(keys, include_extras=True) == {
        **get_type_hints(passed_on, include_extras=True),
        **own,
    }


def test_the_typed_keywords_cover_those_of_airflows_operator():
    assert parameters(BaseOperator).keys() - get_type_hints(types.AirflowArguments).keys() == set()


def test_the_sensors_typed_keywords_are_those_of_its_bases():
    (keys,) = get_args(inspect.signature(WaitForTask.__init__).parameters["kwargs"].annotation)
    typed = {*get_type_hints(keys), *parameters(WaitForTask)}

    assert typed == {
        "job",
        *parameters(BaseSensorOperator),
        *get_type_hints(types.WaitingArguments),
    }


@pytest.mark.parametrize("operator", TRAININGS)
def test_default_args_reach_the_shared_arguments_and_yield_to_the_tasks_own(operator):
    shared = {name: f"{{{{ params.{name} }}}}" for name in parameters(TrainingOperator)}
    shared |= {"deferrable": True, "poll_interval": 3, "retry_delay": timedelta(seconds=7)}
    needed = dict.fromkeys(required(operator), "x")
    own = {"gpus": 2, "wait": True} if operator is airflow_mltrain.Train else {"gpus": 2}

    with DAG("defaults", default_args=shared):
        task = operator(task_id="train", gpus=2, **needed)

    assert {name: getattr(task, name) for name in shared} == shared | own


@pytest.mark.parametrize("name", ["delete", "force"])
def test_a_flag_of_a_teardown_that_a_task_did_not_return_is_refused(name):
    with pytest.raises(ValueError, match=f"{name}=None is needed"):
        airflow_mltrain.ScaleToZero(task_id="down", compute="gpu", **{name: None}).arguments()
