"""Provision, stage data, train, wait, scale down: every night, or from the trigger form.

It runs on this machine as it is. For Azure Batch, change the connection and the storage.
"""

from datetime import timedelta

from airflow.sdk import DAG, Param
from airflow.timetables.trigger import CronTriggerTimetable

from airflow_mltrain import ProvisionPool, ScaleToZero, StageData, SubmitBatchTask, WaitForTask

with DAG(
    "train_digits",
    # With "@daily", the first trigger unpauses the DAG, and so starts last midnight's run too.
    schedule=CronTriggerTimetable("0 0 * * *", timezone="UTC", run_immediately=timedelta(0)),
    catchup=False,
    doc_md=__doc__,
    tags=["mltrain"],
    params={
        "epochs": Param(20, type="integer", minimum=1, maximum=1000, title="Epochs"),
        # Text, since Airflow's number field drops the "e-" of 1e-4.
        "learning_rate": Param(
            "0.005",
            type=["string", "number"],
            exclusiveMinimum=0,
            pattern=r"^ *(?=[0.]*[1-9])\d*\.?\d+([eE][-+]?\d+)? *$",
            title="Learning rate",
            description="A number above zero, like 0.005 or 1e-4.",
        ),
        "conn_id": Param(
            "local", type="string", title="Connection", description="Or an Azure Batch connection."
        ),
        "storage": Param(
            "abfs://mltrain",
            type="string",
            title="Storage",
            description="With the connection 'local', a folder on this machine plays this URL.",
        ),
    },
    default_args={"conn_id": "{{ params.conn_id }}"},
) as dag:
    pool = ProvisionPool(
        task_id="provision",
        machine="Standard_D2ds_v5",
        lease="2h",
        storage="{{ params.storage }}/runs",
    )
    data = StageData(
        task_id="stage", source="data/digits", destination="{{ params.storage }}/digits"
    )
    train = SubmitBatchTask(
        task_id="train",
        compute=pool.output,
        image="python:3.12-slim",
        code="trainers/digits",
        requirements=["scikit-learn"],
        command=["python", "train.py"],
        inputs={"data": data.output},
        env={"EPOCHS": "{{ params.epochs }}", "LEARNING_RATE": "{{ params.learning_rate }}"},
        max_runtime="30m",
        wait=False,
    )
    wait = WaitForTask(task_id="wait", job=train.output)
    down = ScaleToZero(task_id="scale_down", compute=pool.output)

    [pool, data] >> train >> wait >> down.as_teardown(setups=pool, on_failure_fail_dagrun=True)
