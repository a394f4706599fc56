"""What a DAG says once for all its tasks reaches a `Train`'s targets, or the log says why not."""

import json
from datetime import timedelta

import pytest
from airflow.sdk import DAG

from airflow_mltrain import Train
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.targets import Kubernetes, Vertex
from airflow_mltrain.testing import render
from tests.support.tasks import TaskInstance

IN_THE_CLOUD = {"task_id": "train", "image": "python", "storage": "gs://ml/runs", "command": "ls"}
EKS, GKE = {"eks": "east", "region": "us-east-1"}, {"gke": "west", "location": "us-west1"}


def specs(default_args, listed, is_mapped=False, **arguments):
    with DAG("nightly", default_args=default_args):
        given = {**IN_THE_CLOUD, "targets": listed, **arguments}
        task = Train.partial(**given).expand(env=[{}]) if is_mapped else Train(**given)
    instance = TaskInstance(map_index=0 if is_mapped else -1, params={"region": "europe-west4"})
    context = instance.context(task)
    return [each.spec for each in context["task"].route(context).targets]


@pytest.mark.parametrize("is_mapped", [False, True])
@pytest.mark.parametrize("as_given", [list, json.dumps])
def test_default_args_reach_the_targets_that_take_them_and_lack_them(is_mapped, as_given):
    shared = {"region": "{{ params.region }}", "cluster": EKS, "retries": 2}
    listed = [Vertex(), Vertex(region="us-east1"), Kubernetes(), Kubernetes(cluster=None)]

    found = [each.placement for each in specs(shared, as_given(listed), is_mapped)]

    assert [each.region for each in found[:2]] == ["europe-west4", "us-east1"]
    assert [each.cluster and each.cluster.name for each in found[2:]] == ["east", None]


def test_a_dry_run_shows_what_default_args_give():
    with DAG("nightly", default_args={"project": "research"}):
        task = Train(**IN_THE_CLOUD, targets=[Vertex()])

    (requests,) = render(task).values()

    assert requests["job"]["parent"].startswith("projects/research/")


def test_default_args_that_are_another_operators_are_named_once(task_log):
    shared = {"cluster": "ecs-prod", "gcp_conn_id": "gcp"}

    found = specs(shared, [Kubernetes(), Kubernetes(), Vertex(), Vertex()])

    assert found[0].placement.cluster is None
    of_cluster, of_connection = task_log
    assert "default_args has a cluster that the 'kubernetes' targets ignore" in of_cluster
    assert "default_args has gcp_conn_id, which this task ignores. Pass conn_id=" in of_connection


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("aws", ["ml", "google_cloud_default", "kubernetes_default"]),
        ("google_cloud_platform", ["aws_default", "ml", "kubernetes_default"]),
        ("kubernetes", ["aws_default", "google_cloud_default", "ml"]),
    ],
)
def test_the_tasks_conn_id_opens_the_named_clusters_of_its_cloud(monkeypatch, kind, expected):
    monkeypatch.setenv("AIRFLOW_CONN_ML", json.dumps({"conn_type": kind}))
    listed = [Kubernetes(cluster=EKS), Kubernetes(cluster=GKE), Kubernetes()]

    assert [each.conn_id for each in specs({"conn_id": "ml"}, listed)] == expected


@pytest.mark.parametrize(
    ("shared", "words"),
    [
        ({}, None),
        ({"spot": True}, "targets[1] (Vertex AI, spot) is the sure target, and can be preempted"),
        ({"execution_timeout": timedelta(hours=6)}, "execution_timeout, 6 h, is less than"),
        ({"execution_timeout": timedelta(hours=13)}, None),
        ({"max_queue_time": "1h"}, "max_queue_time, 1 h, ends a try"),
        ({"max_queue_time": "4h"}, None),
    ],
)
def test_default_args_that_undo_a_deadline_are_warned_of(task_log, shared, words):
    specs(shared, [Vertex(spot=True), Vertex()], finish_within="12h", expected_runtime="8h")

    assert [words in line for line in task_log] == ([True] if words else [])


def test_an_empty_variable_does_not_leave_the_task_to_its_connection_alone(monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_ML", '{"conn_type": "google_cloud_platform"}')
    monkeypatch.setenv("AIRFLOW_VAR_GPUS", " ")

    with pytest.raises(BadArgument, match="is empty once it is rendered"):
        specs({"conn_id": "ml"}, "{{ var.value.gpus }}")
