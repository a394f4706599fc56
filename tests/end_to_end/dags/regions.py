"""A mapped and deferrable `Train`, whose instances each have targets of their own."""

from airflow.sdk import DAG, task

from airflow_mltrain import Train
from airflow_mltrain.targets import Local

SHARED = {"deferrable": True, "poll_interval": 1, "expected_runtime": "1m", "max_cost": 5}

with DAG("regions", default_args=SHARED):

    @task
    def places():
        own = {"WHERE": "{{ stays text }}", "API_TOKEN": "not-a-secret-3f9a"}
        return [
            [Local(price_per_hour=36, env=own)],
            [Local(price_per_hour=0), Local(price_per_hour=1)],
        ]

    Train.partial(
        task_id="train",
        command='sleep 3; echo "$WHERE" > "$MLTRAIN_OUTPUT_DIR/where"',
        env={"WHERE": "{{ dag.dag_id }}"},
    ).expand(targets=places())
