"""A nightly pipeline whose data may not have changed."""

from airflow.sdk import DAG, Asset

from airflow_mltrain import ProvisionPool, ScaleToZero, StageData, SubmitBatchTask

with DAG("cached", params={"folder": ""}, default_args={"conn_id": "local", "poll_interval": 1}):
    pool = ProvisionPool(task_id="pool", price_per_hour=3600)
    data = StageData(
        task_id="data", source="{{ params.folder }}/lake", destination="{{ params.folder }}/set"
    )
    train = SubmitBatchTask(
        task_id="train",
        compute=pool.output,
        command='cat "$MLTRAIN_INPUT_DATA"/* > "$MLTRAIN_OUTPUT_DIR/model"',
        inputs={"data": data.output},
        cache=True,
        deferrable=True,
        outlets=[Asset("cached-model")],
    )
    down = ScaleToZero(task_id="down", compute=pool.output)
    train >> down.as_teardown(setups=pool, on_failure_fail_dagrun=True)
