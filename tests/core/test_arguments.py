"""Bad input is refused before anything starts, with the argument, the value and the fix."""

import json
import subprocess
import sys
from datetime import timedelta

import pytest
from airflow.sdk import Asset

import airflow_mltrain
from airflow_mltrain import K8sTrainingJob, ProvisionPool, SubmitBatchTask, WaitForTask
from airflow_mltrain.model import units
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.testing import run
from tests.support.tasks import TaskInstance, is_final

LOCAL = {"task_id": "train", "conn_id": "local", "compute": "laptop", "command": ["true"]}


def training(**arguments):
    return SubmitBatchTask(**{**LOCAL, **arguments})


def planned(operator, **options):
    context = TaskInstance(**options).context(operator)
    return context["task"].native_requests(context)["job"]["plan"]


@pytest.mark.parametrize(
    ("parse", "value", "parsed"),
    [
        (units.parse_size, "16Gi", 16 * 2**30),
        (units.parse_size, "16 GB", 16 * 10**9),
        (units.parse_size, "1.5gib", 3 * 2**29),
        (units.parse_cpus, "500m", 0.5),
        (units.parse_cpus, "2", 2),
        (units.parse_duration, "90m", 5400),
        (units.parse_duration, "1h 30m", 5400),
        (units.parse_duration, timedelta(days=1), 86400),
        (units.parse_duration, "12.5", 12.5),
    ],
)
def test_amounts_are_read_as_people_write_them(parse, value, parsed):
    assert parse("name", value) == parsed


@pytest.mark.parametrize("make", [SubmitBatchTask, SubmitBatchTask.partial], ids=["one", "mapped"])
@pytest.mark.parametrize(
    ("name", "value", "says"),
    [
        ("memory", "16 gigs", "memory='16 gigs' is not a size. Write it like '16Gi'"),
        ("memory", 16, "memory=16 counts bytes"),
        ("memory", "500m", "not a size"),
        ("cpus", 0, "cpus=0"),
        ("gpus", 0.5, "whole number"),
        ("nodes", 0, "1 or more"),
        ("max_runtime", "soon", "max_runtime='soon' is not a duration"),
        ("max_runtime", float("nan"), "not a duration"),
        ("max_runtime", 0, "no time"),
        ("max_cost", -1, "above zero"),
        ("command", [], "is empty"),
        ("command", " ", "is empty"),
        ("command", ["python", None], "command[1]=None"),
        ("command", ["a\0b"], "NUL"),
        ("env", {"1st": "x"}, "env='1st' is not a variable's name"),
        ("env", {"MLTRAIN_OUTPUT_DIR": "/"}, "is ours"),
        ("env", ["A=1"], "not a dict"),
        ("inputs", {"my-data": "/d"}, "MLTRAIN_INPUT_<NAME>"),
        ("inputs", {"a": "/d", "A": "/e"}, "case"),
        ("inputs", {"a": "ftp://host/d"}, "unknown scheme"),
        ("inputs", {"a": {"version": 9, "output_uri": "/d"}}, "has version 9"),
        ("storage", "https://example.org/runs", "can only be read"),
        ("labels", {"mltrain-key": "x"}, "Rename it"),
        ("wait", "maybe", "True or False"),
        ("compute", {"version": 2, "kind": "pool"}, "has version 2"),
        ("compute", {"version": 1, "kind": "pool"}, "not a whole pool handle"),
        ("compute", "../up", "not a pool's name"),
    ],
)
def test_a_bad_literal_is_refused_when_the_dag_is_parsed(make, name, value, says):
    with pytest.raises(BadArgument) as caught:
        make(**{**LOCAL, name: value})

    assert says in str(caught.value)


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ({"memory": "{{ '16 gigs' }}"}, "memory='16 gigs'"),
        ({"command": None}, "command=None is missing"),
        ({"command": None, "image": "trainer"}, "runs no image's entrypoint"),
        ({"code": "no/such/folder"}, "does not exist"),
        ({"inputs": {"data": "/no/such/data"}}, "inputs['data']='/no/such/data' does not exist"),
        ({"requirements": "numpy"}, "write a list"),
        ({"requirements": ["-c pins.txt", "numpy"]}, "Send it with code="),
        ({"output_uri": "/runs", "checkpoint_uri": "/runs/"}, "Give each its own folder"),
        ({"output_uri": "/runs/model", "checkpoint_uri": "/runs"}, "Give each its own folder"),
        ({"overrides": "cluster.json"}, "cannot be read"),
        ({"launcher": False, "setup": "true"}, "needs the launcher"),
        ({"launcher": False, "nodes": 2}, "nodes=2 needs the launcher"),
        ({"secrets": {"TOKEN": "variable:unset"}}, "missing or empty"),
        ({"env": {"A": "1"}, "secrets": {"A": "variable:a"}}, "in secrets= too"),
        ({"max_cost": 5}, "needs a price"),
        ({"max_cost": 0.01, "price_per_hour": 10}, "Raise it above 0.3333"),
        ({"wait": False, "outlets": [Asset("model")]}, "before it is trained"),
        ({"conn_id": "typo"}, "conn_id='typo' names no Airflow connection"),
    ],
)
def test_what_shows_only_at_run_time_fails_without_a_retry_or_a_job(local_root, arguments, says):
    with pytest.raises(BadArgument) as caught:
        run(training(**arguments))

    assert says in str(caught.value)
    assert is_final(caught.value)
    assert not list(local_root.glob("jobs/*/*"))


def test_a_secret_written_in_place_of_its_reference_is_not_repeated():
    with pytest.raises(BadArgument) as caught:
        training(secrets={"TOKEN": "hunter2"})

    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ({"min_nodes": 3, "max_nodes": 2}, "Raise it to 3"),
        ({"name": "shared", "max_cost": 5, "price_per_hour": 1}, "other runs share"),
        ({"max_cost": 5}, "needs a price"),
    ],
)
@pytest.mark.filterwarnings("ignore:The task 'pool' will fail")
def test_a_pool_that_contradicts_itself_is_refused(local_root, arguments, says):
    with pytest.raises(BadArgument, match=says):
        run(ProvisionPool(task_id="pool", conn_id="local", **arguments))


@pytest.mark.parametrize(
    "job", [{"version": 2, "kind": "job"}, {"version": 1, "kind": "job"}, {"exit_code": 0}, "name"]
)
def test_the_sensor_refuses_what_is_not_a_job_handle_of_this_version(job):
    with pytest.raises(BadArgument, match="job="):
        WaitForTask(task_id="wait", job=job)


def test_text_with_no_template_in_it_is_left_alone():
    script = "list=(a b)\r\necho ${#list[@]} run.sh\n"

    assert planned(training(command=script))["command"] == ["sh", "-c", script]


@pytest.mark.parametrize("checkpoint_uri", ["/runs/model/saves", "/runs/mod", "/saves"])
def test_checkpoints_may_lie_beside_the_output_or_in_it(checkpoint_uri):
    plan = planned(training(output_uri="/runs/model", checkpoint_uri=checkpoint_uri))

    assert plan["checkpoints"]["address"] == checkpoint_uri


def test_a_file_in_an_unknown_users_home_is_refused_by_name():
    with pytest.raises(BadArgument, match=r"requirements=.*~no-such-user.*cannot be read"):
        planned(training(requirements="~no-such-user/all.txt"))


@pytest.mark.skipif(sys.platform == "darwin", reason="Its file system takes only UTF-8 names.")
def test_code_with_a_file_name_that_is_not_utf_8_is_refused_by_name(tmp_path):
    (tmp_path / "caf\udce9.py").touch()

    with pytest.raises(BadArgument, match=r"code=.*caf.*not UTF-8"):
        planned(training(code=tmp_path))


def test_a_mapped_task_adds_its_index_to_places_of_the_users_choice():
    plan = planned(training(output_uri="/models", checkpoint_uri="/saves"), map_index=3)

    assert (plan["output"]["uri"], plan["checkpoints"]["uri"]) == ("/models/3", "/saves/3")


def test_cloud_only_arguments_are_accepted_locally_and_named_once(local_root, task_log):
    run(K8sTrainingJob(task_id="t", conn_id="local", command="true", image="py", namespace="ml"))

    (notice,) = [line for line in task_log if "no effect" in line]
    assert "image" in notice
    assert "namespace" in notice


def test_parsing_a_dag_with_every_public_name_loads_no_sdk_and_nothing_that_runs_a_job():
    script = """
import json, sys
from airflow.sdk import DAG
from airflow_mltrain import *
from airflow_mltrain.targets import *

targets = [
    Local(compute="gpu"),
    Kubernetes(namespace="ml", cluster={"eks": "ml", "region": "eu-west-1"}, disk="9Gi"),
    Vertex(region="europe-west4", machine="g2-standard-4", spot=True, secrets={"A": "gsm:a"}),
    AzureBatch(gpu_type="T4", price_per_hour=1, inputs={"data": Input("abfs://lake/data")}),
]
limits = {"expected_runtime": "1h", "finish_within": "2h", "max_cost": 9, "gpu_type": "L4"}
with DAG("everywhere"):
    Train(task_id="one", command="true", targets=targets, **limits)
    Train.partial(task_id="many", targets=targets, **limits).expand(command=["true", "false"])
print(json.dumps(list(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)

    loaded = json.loads(done.stdout.splitlines()[-1])
    sdks = ("azure.", "kubernetes.", "google.cloud.", "google.auth", "obstore", "botocore")
    assert [name for name in loaded if name.startswith(sdks)] == []
    for_running = (
        "airflow_mltrain.lifecycle.",
        "airflow_mltrain.launcher",
        "airflow_mltrain.model.launch",
        "airflow_mltrain.model.status",
    )
    assert [name for name in loaded if name.startswith(for_running)] == []
    assert sorted(airflow_mltrain._HOMES) == sorted(airflow_mltrain.__all__)
