"""A dry run of `Train`."""

import json
import re

import pytest
from airflow.sdk import DAG

from airflow_mltrain import K8sTrainingJob, Train, testing
from airflow_mltrain.config.connections import without_masked
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.targets import AzureBatch, Kubernetes, Vertex
from tests.support.tasks import TaskInstance

CANARY = "canary-7c1e90b2d4f6a8351b"
USUAL = {
    "task_id": "train",
    "image": "python:3.12-slim",
    "command": ["python", "train.py"],
    "storage": "gs://ml/runs",
}


def render(targets, arguments=None, **options):
    with DAG("example", params={"targets": [Vertex(region="asia-east1")]}):
        task = Train(targets=targets, **USUAL | (arguments or {}))
    return testing.render(task, **options)


def test_each_target_has_its_requests_and_a_batch_target_its_lease_too():
    batch = AzureBatch(machine="Standard_NC4as_T4_v3", storage="abfs://ml/runs")
    targets = [Kubernetes(namespace="ml"), Vertex(region="europe-west4", spot=True), batch]

    requests = render(targets)

    assert {name: list(each) for name, each in requests.items()} == {
        "targets[0] (Kubernetes, ml)": ["job"],
        "targets[1] (Vertex AI, europe-west4, spot)": ["job"],
        "targets[2] (Azure Batch, Standard_NC4as_T4_v3)": ["lease", "job"],
    }
    cluster, vertex, azure = map(json.dumps, requests.values())
    assert ('"kind": "Job"' in cluster, "SPOT" in vertex, "abfs" in azure) == (True,) * 3


@pytest.mark.parametrize(
    ("targets", "given"),
    [
        ("{{ var.value.places }}", {"variables": {"places": json.dumps([Vertex()])}}),
        ("{{ var.json.places | tojson }}", {"variables": {"places": json.dumps([Vertex()])}}),
        ("{{ ti.xcom_pull('places') | tojson }}", None),
    ],
)
@pytest.mark.parametrize("conn_id", [None, "google"])
def test_a_list_that_only_a_run_knows_is_asked_for(targets, given, conn_id):
    with pytest.raises(BadArgument, match=r"^targets=.*places>.*Give a value with --var"):
        render(targets, {"conn_id": conn_id})
    if given:
        assert list(render(targets, {"conn_id": conn_id}, **given)) == ["targets[0] (Vertex AI)"]


def test_a_list_comes_from_a_param():
    assert list(render("{{ params.targets | tojson }}")) == ["targets[0] (Vertex AI, asia-east1)"]


def test_a_connection_whose_type_is_unknown_raises_no_false_alarm(task_log):
    assert len(render([Vertex(), Kubernetes()], {"conn_id": "google"})) == 2
    assert not [line for line in task_log if "no effect" in line]
    with pytest.raises(BadArgument, match=r"does not look up the type of 'google'.*Kubernetes"):
        render(None, {"conn_id": "google"})


def test_a_placeholder_takes_the_shape_that_its_target_needs(task_log):
    targets = [
        Vertex(project="{{ var.value.project }}", gpus="{{ var.value.gpus }}"),
        AzureBatch(storage="{{ var.value.container }}/runs"),
    ]

    requests = render(targets, {"storage": "{{ var.value.bucket }}/runs"})

    (vertex, first), (_, second) = requests.items()
    assert vertex == "targets[0] (Vertex AI, <variable:project>)"
    assert "gs://<variable:bucket>/runs" in json.dumps(first)
    assert "abfs://<variable:container>/runs" in json.dumps(second)
    assert any("targets[0]['gpus']=<variable:gpus> of 'train' is left out" in it for it in task_log)


def test_each_instance_of_a_mapped_task_has_its_own_targets():
    with DAG("example"):
        regions = [[Vertex(region="us-east1")], [Vertex(region="us-west1"), Vertex()]]
        task = Train.partial(**USUAL).expand(targets=regions)

    assert list(testing.render(task, map_index=1)) == [
        "targets[0] (Vertex AI, us-west1)",
        "targets[1] (Vertex AI)",
    ]


def test_a_later_task_gets_a_result_of_the_right_shape():
    with DAG("example"):
        train = Train(targets=[Vertex(), Kubernetes()], conn_id="google", **USUAL)
        score = K8sTrainingJob(inputs={"model": train.output}, **USUAL | {"task_id": "score"})

    assert re.search(r"ml/runs/[\w-]*train[\w/-]+/output", json.dumps(testing.render(score)))


def holding_secrets(canary):
    user = {"name": "me", "password": canary}
    return [
        Kubernetes(
            env={"API_TOKEN": canary, "MODE": "fast"},
            inputs={"data": f"https://lake.example/data.csv?v=1&sig={canary}"},
        ),
        AzureBatch(storage="abfs://ml/runs", pool_overrides={"userAccounts": [user]}),
    ]


@pytest.mark.parametrize("how", ["written", "json", "variable"])
def test_no_secret_of_a_target_is_printed_or_in_the_rendered_fields(how, monkeypatch):
    targets = holding_secrets(f"{CANARY}-{how}")
    monkeypatch.setenv("AIRFLOW_VAR_PLACES", text := json.dumps(targets))
    given = {"written": targets, "json": text, "variable": "{{ var.json.places | tojson }}"}[how]

    printed = json.dumps(render(given, variables={"places": text}))
    rendered = TaskInstance().context(Train(targets=given, **USUAL))["task"].targets

    for shown in (printed, json.dumps(without_masked({"targets": rendered}))):
        assert (CANARY in shown, "fast" in shown) == (False, True)


@pytest.mark.parametrize("unknown", ["{{ var.json.more }}", {"backend": "{{ var.value.more }}"}])
def test_asking_for_one_target_prints_no_secret_of_another(unknown):
    with pytest.raises(BadArgument, match="known only in a real run") as refusal:
        render([Vertex(env={"API_TOKEN": CANARY}), unknown])

    assert CANARY not in str(refusal.value)


def test_a_task_for_the_clouds_runs_on_this_machine(local_root):
    targets = [Vertex(spot=True, price_per_hour=1), Vertex(price_per_hour=3)]
    limits = {"expected_runtime": "1h", "finish_within": "2h", "max_cost": 9, "poll_interval": 0.1}
    task = Train(targets=targets, **USUAL | limits | {"command": "true"})

    assert testing.run(task, conn_id="local")["state"] == "succeeded"
