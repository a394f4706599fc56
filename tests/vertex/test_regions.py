"""Several regions with one bucket, which is in only one of them."""

from airflow_mltrain import Train
from airflow_mltrain.targets import Vertex
from airflow_mltrain.testing import run


def test_a_bucket_in_another_region_is_not_logged_as_an_outage(vertex, task_log):
    vertex.storage.location = "us-central1"
    listed = [Vertex(region="europe-west4"), Vertex(region="us-central1")]
    own = {"image": "python", "storage": f"{vertex.bucket}/runs", "poll_interval": 0.2}

    assert run(Train(task_id="train", command=["true"], targets=listed, **own))["target"] == 0

    assert any("We ask again without that directory" in line for line in task_log)
    assert [line for line in task_log if line.startswith("The service")] == []
