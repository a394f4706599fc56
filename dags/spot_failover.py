"""Train on a spot GPU in whichever region has one, and still finish on time and on budget.

The two spot regions take turns. The last target is held back until only it can meet the deadline.
As it is, this runs on your own machine. For Vertex AI, put your Google Cloud connection and your
own bucket in the trigger form.
"""

from airflow.sdk import DAG, Param

from airflow_mltrain import StageData, Train
from airflow_mltrain.targets import Vertex

with DAG(
    "spot_failover",
    schedule=None,
    doc_md=__doc__,
    tags=["mltrain"],
    params={
        "conn_id": Param("local", type="string", title="Connection"),
        "storage": Param("gs://my-bucket/mltrain", type="string", title="Storage"),
        "epochs": Param(20, type="integer", minimum=1, maximum=1000, title="Epochs"),
    },
    default_args={"conn_id": "{{ params.conn_id }}"},
) as dag:
    data = StageData(
        task_id="stage", source="data/digits", destination="{{ params.storage }}/digits"
    )
    Train(
        task_id="train",
        image="python:3.12-slim",
        code="trainers/digits",
        requirements=["scikit-learn"],
        command=["python", "train.py"],
        inputs={"data": data.output},
        env={"EPOCHS": "{{ params.epochs }}"},
        storage="{{ params.storage }}/runs",
        # The prices are only examples. Write those that you pay for one node.
        targets=[
            Vertex(region="europe-west4", gpu_type="L4", spot=True, price_per_hour=0.35),
            Vertex(region="us-east1", gpu_type="L4", spot=True, price_per_hour=0.35),
            Vertex(region="us-central1", gpu_type="L4", price_per_hour=0.85),
        ],
        expected_runtime="10m",
        finish_within="2h",
        max_cost=2,
    )
