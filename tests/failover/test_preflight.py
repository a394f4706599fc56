"""A later target's missing connection shows before the first one is tried."""

import json

import pytest

from airflow_mltrain import Input, Train, backends
from airflow_mltrain.config import lookups
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.targets import Kubernetes, Local, Vertex
from airflow_mltrain.testing import run
from tests.standins.kubernetes.control_plane import kubeconfig
from tests.support.vault import Vault

pytest.importorskip("kubernetes")
pytest.importorskip("airflow.providers.google")

IN_A_BUCKET = {"storage": "s3://ml/runs", "storage_conn_id": "bucket"}


@pytest.fixture
def train(local_root, tmp_path, monkeypatch):
    """Nothing listens at these addresses, and nothing is sent to them."""
    config = json.dumps(kubeconfig("http://127.0.0.1:1", {"token": "dummy-token"}))
    keys = {"login": "dummy-id", "password": "dummy-key"}
    connections = {
        "kubernetes_default": {"conn_type": "kubernetes", "extra": {"kube_config": config}},
        "bucket": {"conn_type": "aws", **keys, "extra": {"endpoint_url": "http://127.0.0.1:1"}},
    }
    for name, connection in connections.items():
        monkeypatch.setenv(f"AIRFLOW_CONN_{name.upper()}", json.dumps(connection))
    own = {"image": "python", "storage": str(tmp_path / "runs"), "poll_interval": 0.1}
    yield lambda later: Train(task_id="train", command=["true"], targets=[Local(), later], **own)
    backends.forget()


@pytest.mark.parametrize(
    ("later", "words"),
    [
        (Kubernetes(conn_id="eks_wset", **IN_A_BUCKET), "conn_id='eks_wset' names no"),
        (Kubernetes(conn_id="bucket", **IN_A_BUCKET), "is a connection of type 'aws'"),
        (Kubernetes(storage="s3://ml/runs"), "'aws_default' names no"),
        (Kubernetes(inputs={"a": "abfs://lake/a"}, **IN_A_BUCKET), "'wasb_default' names no"),
        (
            Kubernetes(inputs={"a": Input("s3://lake/a", conn_id="laek")}, **IN_A_BUCKET),
            "'laek' names no",
        ),
        (Vertex(conn_id="gpc", project="research", storage="gs://ml/runs"), "'gpc' names no"),
    ],
)
def test_a_connection_that_a_later_target_lacks_is_refused_at_once(train, local_root, later, words):
    with pytest.raises(BadArgument, match=r"On targets\[1\]") as refusal:
        run(train(later))

    assert words in str(refusal.value)
    assert not (local_root / "jobs").exists()


@pytest.mark.parametrize("mistyped", [{"conn_id": "wset"}, {"secrets": {"A": "variable:wset"}}])
def test_so_it_is_where_airflow_asks_a_server_for_it(train, local_root, monkeypatch, mistyped):
    Vault.install(monkeypatch)
    monkeypatch.setattr("airflow_mltrain.lifecycle.waiting.PATIENCE", 0)

    with pytest.raises(lookups.NotFound, match=r"On targets\[1\].*wset"):
        run(train(Kubernetes(**mistyped, **IN_A_BUCKET)))

    assert not (local_root / "jobs").exists()


def test_a_later_target_that_is_only_down_holds_nothing_up(train):
    assert run(train(Kubernetes(**IN_A_BUCKET)))["target"] == 0
