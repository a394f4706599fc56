"""What `Train` cannot do is refused before any target is tried."""

import json
from datetime import timedelta

import pytest
from airflow.sdk import DAG

from airflow_mltrain import Train, targets
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.operators import targets as reading
from airflow_mltrain.targets import AzureBatch, Kubernetes, Local, Vertex
from airflow_mltrain.testing import render, run
from tests.support.tasks import TaskInstance

IN_THE_CLOUD = {"image": "python:3.12", "storage": "gs://ml/runs", "command": ["python", "t.py"]}


def train(**arguments):
    return Train(**{"task_id": "train", **IN_THE_CLOUD, **arguments})


def route(**arguments):
    context = TaskInstance("run").context(train(**arguments))
    return context["task"].route(context)


@pytest.mark.parametrize(
    ("listed", "words"),
    [
        ([], "targets=[] is not a list of targets"),
        (["vertex"], "targets[0]='vertex' is not a target"),
        ([Local(), {"backend": "sagemaker"}], "targets[1]['backend']='sagemaker' is no backend"),
        ([{"region": "us-central1"}], "targets[0]['backend']=None is no backend"),
        ([Vertex(regoin="us-central1")], "Did you mean 'region'?"),
        ([Vertex(namespace="ml")], "is no key of a 'vertex' target"),
        ([Vertex(region="{{ params.region }}", regoin="x")], "Did you mean 'region'?"),
        ([Vertex(), Vertex(region="us-central1-a")], "On targets[1], region='us-central1-a'"),
        ([Kubernetes(command="ls")], "is the same for all targets"),
        ([Kubernetes(try_for="soon")], "On targets[0], try_for='soon'"),
        ([Kubernetes(price_per_hour=-1)], "price_per_hour=-1"),
        ([Kubernetes(conn_id="local")], "Write Local()"),
        ([Local(conn_id="aws")], "is of no use to Local()"),
        ("[{'backend': 'local'}]", "| tojson"),
        ([Local()] * 51, "Give at most 50"),
    ],
)
def test_a_wrong_list_is_refused_when_the_dag_is_parsed(listed, words):
    for make in (train, lambda **given: Train.partial(task_id="train", **given)):
        with pytest.raises(BadArgument) as refusal:
            make(targets=listed)
        assert words in str(refusal.value)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"targets": None}, "targets=None is needed"),
        ({"finish_within": "12h"}, "needs expected_runtime="),
        ({"max_cost": 9}, "On targets[1] (Vertex AI), max_cost=9.0 needs a price"),
        ({"storage": None}, "Several targets need one"),
        ({"storage": "pvc://claim/runs"}, "is no place that Airflow can open"),
        ({"storage": None, "launcher": False}, "launcher=False leaves no record"),
        ({"storage": "s3://ml/runs"}, "On targets[1] (Vertex AI), storage="),
        ({"image": None}, "On targets[0] (Kubernetes), image=None is needed"),
        ({"secrets": {"TOKEN": "variable:token"}}, "On targets[1] (Vertex AI), secrets['TOKEN']"),
    ],
)
def test_a_task_that_one_target_could_not_run_is_refused_with_no_connection_made(arguments, words):
    listed = [Kubernetes(price_per_hour=1), Vertex()]

    with pytest.raises(BadArgument) as refusal:
        run(train(**{"targets": listed, **arguments}))

    assert words in str(refusal.value)


def test_a_max_cost_that_cannot_pay_for_the_sure_target_is_refused(local_root):
    listed = [Local(price_per_hour=1), Local(price_per_hour=4)]
    task = train(targets=listed, finish_within="12h", expected_runtime="8h", max_cost=30)

    with pytest.raises(BadArgument, match=r"does not pay for expected_runtime on targets\[1\]"):
        run(task)

    assert not (local_root / "jobs").exists()


def test_wait_false_is_refused_and_default_args_does_not_bring_it():
    with pytest.raises(BadArgument, match="deferrable=True"):
        train(targets=[Local()], wait=False)
    with DAG("nightly", default_args={"wait": False}):
        assert train(targets=[Local()]).wait is True


def test_a_target_adds_to_the_tasks_env_and_none_removes_an_entry():
    listed = [Vertex(), Vertex(env={"A": None, "C": "3"}, image="other")]

    first, second = (it.spec for it in route(env={"A": "1", "B": "2"}, targets=listed).targets)

    assert (first.env, first.image) == ({"A": "1", "B": "2"}, "python:3.12")
    assert (second.env, second.image) == ({"B": "2", "C": "3"}, "other")


def test_nothing_of_a_target_counts_in_the_digest():
    own = Kubernetes(image="other", env={"A": "1"}, inputs={"data": "s3://lake/data"}, gpus=2)

    digests = {each.spec.digest for each in route(targets=[own, Vertex(args=["-v"])]).targets}

    assert digests == {route(conn_id="local").first.digest}
    assert digests != {route(conn_id="local", env={"A": "1"}).first.digest}


@pytest.mark.parametrize(
    "saved",
    [
        json.dumps([{"backend": "vertex", "region": "europe-west4", "spot": True}]),
        '\ufeff[\r\n {"backend": " Vertex", "region": "europe-west4 ", "spot": "true"}\r\n]\r\n',
        '{"backend": "vertex", "region": "europe-west4", "spot": true, "machine": ""}',
        '[{"backend": "vertex", "region": "europe-west4", "spot": true, "network": null}]',
    ],
)
def test_a_list_in_a_variable_gives_the_same_requests_however_it_was_typed(saved):
    def places(requests):
        return [
            (name, it["job"]["customJob"]["jobSpec"]["scheduling"]) for name, it in requests.items()
        ]

    clean = render(train(targets=[Vertex(region="europe-west4", spot=True)]))

    typed = render(train(targets="{{ var.value.gpus }}"), variables={"gpus": saved})

    assert places(typed) == places(clean)


def test_the_tasks_conn_id_is_the_default_of_its_own_backend_only(monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_ML", '{"conn_type": "google_cloud_platform"}')
    listed = [Kubernetes(), Vertex(), Vertex(conn_id="other")]

    found = [each.spec.conn_id for each in route(conn_id="ml", targets=listed).targets]

    assert found == ["kubernetes_default", "ml", "other"]
    assert route(conn_id="ml").first.backend == "vertex"


@pytest.mark.parametrize(
    ("arguments", "hours", "preemptions"),
    [
        ({}, 24, 10),
        ({"expected_runtime": timedelta(hours=48), "finish_within": "60h"}, 96, 10**6),
        ({"expected_runtime": "1h", "finish_within": "2h", "max_preemptions": 3}, 24, 3),
        ({"expected_runtime": "20h", "finish_within": "60h"}, 60, 10**6),
        ({"expected_runtime": "20h", "finish_within": "30d"}, 144, 10**6),
        ({"expected_runtime": "48h", "max_runtime": "50h"}, 50, 10),
    ],
)
def test_a_deadline_lifts_the_limits_that_were_not_given(arguments, hours, preemptions):
    spec = route(targets=[Vertex()], **arguments).first

    assert (spec.max_runtime / 3600, spec.max_preemptions) == (hours, preemptions)


@pytest.mark.parametrize("make", [Local, Kubernetes, Vertex, AzureBatch])
def test_an_editor_offers_the_keys_that_a_target_takes(make):
    typed = getattr(targets, f"_{make.__name__}").__annotations__

    assert set(typed) == set(reading.parsers_of(make()["backend"]))
