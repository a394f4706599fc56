from airflow.sdk import DAG

from airflow_mltrain import ProvisionPool, ScaleToZero, SubmitBatchTask

DEFAULTS = {"conn_id": "azure_batch_default", "image": "python:3.12-slim", "poll_interval": 0.2}

with DAG("on_azure_batch", default_args=DEFAULTS, params={"place": "abfs://ml/runs"}):
    pool = ProvisionPool(task_id="pool", name="Shared_1", max_nodes="2", lease="2h")
    trainings = [
        SubmitBatchTask(
            task_id="by_name",
            compute="Shared_1",
            code="trainers/witness",
            command=["python", "witness.py", "by_name", "$AZ_BATCH_TASK_ID", "it's", "%PATH%"],
            storage="{{ params.place }}",
            overrides={"environmentSettings": [{"name": "SEE_OVERRIDE", "value": "yes"}]},
        ),
        SubmitBatchTask(
            task_id="bare",
            compute=pool.output,
            launcher="false",
            command='echo "saw<bare $RATE>"',
            env={"RATE": 1e-3},
        ),
        # All that a task could carry with no Blob storage.
        SubmitBatchTask(
            task_id="largest",
            compute=pool.output,
            code="bulk/azure_batch",
            command='echo "saw<$(cksum noise)>"',
        ),
    ]
    down = ScaleToZero(task_id="down", compute=pool.output)
    pool >> trainings >> down.as_teardown(setups=pool)
