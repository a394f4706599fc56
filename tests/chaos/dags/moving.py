"""One training, blocking and deferred, with a target and a storage in each of three clouds."""

import json
from pathlib import Path

from airflow.sdk import DAG

from airflow_mltrain import Train
from airflow_mltrain.targets import AzureBatch, Kubernetes, Vertex

SITE = json.loads((Path(__file__).parent / "site.json").read_text())
ADMITTED = {**SITE["admitted"], "memory": "1Gi"}

with DAG("moving", params={"s3": "s3://bucket"}):
    for mode in ("blocking", "deferred"):
        Train(
            task_id=mode,
            image=ADMITTED["image"],
            code="trainers/digits",
            command=["python3", "paced.py"],
            env={"MLTRAIN_CHECKPOINT_QUIET": "1", "OMP_NUM_THREADS": "1"},
            inputs={"data": "abfs://chaos/digits"},
            storage="abfs://moving/runs",
            output_uri="{{ params.s3 }}/models/" + mode,
            targets=[
                Kubernetes(
                    node_selector={"pool": "spot"},
                    storage="{{ params.s3 }}/runs",
                    price_per_hour=36,
                    try_for=15,
                    **ADMITTED,
                ),
                Vertex(
                    spot=True,
                    storage=SITE["bucket"],
                    inputs={"data": f"{SITE['bucket']}/digits"},
                    price_per_hour=72,
                ),
                AzureBatch(machine="Standard_D2s_v3", price_per_hour=144),
            ],
            max_cost=500,
            max_runtime="20m",
            grace_period=5,
            poll_interval=2,
            deferrable=mode == "deferred",
        )
