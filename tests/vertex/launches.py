"""Builds what the lifecycle hands to the backend."""

from airflow_mltrain.backends.vertex.cluster import MachineArguments, arrange
from airflow_mltrain.backends.vertex.machines import Needs
from airflow_mltrain.backends.vertex.placement import Placement
from airflow_mltrain.model.launch import Launch
from airflow_mltrain.model.naming import Generation, JobIdentity, TaskRef
from airflow_mltrain.model.spec import JobSpec
from airflow_mltrain.model.urls import parse_url

IMAGE = "us-docker.pkg.dev/vertex-ai/training/sklearn-cpu.1-6:latest"
STORAGE = "gs://example-bucket/runs"


def launch(task_id="train", needs=None, placement=None, **fields):
    task, generation = TaskRef("tests", "dag", "run", task_id), Generation(1_700_000_000_000_000)
    cluster = arrange(MachineArguments(needs=needs or Needs(), nodes=fields.get("nodes", 1)))
    spec = JobSpec(
        task=task,
        generation=generation,
        backend="vertex",
        conn_id="google_cloud_default",
        placement=Placement(cluster=cluster, **(placement or {})),
        **{
            "image": IMAGE,
            "command": ("true",),
            "storage": parse_url("storage", STORAGE),
            **fields,
        },
    )
    return Launch(spec, JobIdentity(task.key, 1, generation, spec.digest))


def submit(backend, task_id="train", **fields):
    wanted = launch(task_id, **fields)
    return backend.submit(backend.scope(wanted.spec), wanted).job
