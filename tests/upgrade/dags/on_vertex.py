from airflow.sdk import DAG

from airflow_mltrain import VertexTrainingJob

DEFAULTS = {"image": "python:3.12-slim", "region": "us-central1", "poll_interval": 1}

with DAG("on_vertex", default_args=DEFAULTS, params={"place": "gs://ml/runs"}):
    VertexTrainingJob(
        task_id="module",
        code="trainers/witness",
        python_module="witness",
        args=["module", "$(HOME)", "it's", 3],
        env={"SEE_QUOTE": "it's $$5"},
        storage="{{ params.place }}",
        scale_tier="BASIC",
        overrides={"display_name": "Nightly run", "labels": {"cost_center": "ml"}},
    )
    VertexTrainingJob(
        task_id="bare",
        launcher=False,
        command=["printf", "saw<bare %s>\\n"],
        args=["$(CLOUD_ML_REGION)"],
    )
