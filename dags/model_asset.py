"""A trained model as an Airflow Asset: one DAG publishes it, and another runs on each new one.

Unpause both, and trigger `publish_model`. They run on this machine as they are.
"""

from typing import Any

from airflow.sdk import DAG, Asset, task

from airflow_mltrain import K8sTrainingJob

MODEL = Asset("digits_model", group="model")
SHARED: dict[str, Any] = {
    "conn_id": "local",
    "image": "python:3.12-slim",
    "code": "trainers/digits",
    "requirements": ["scikit-learn"],
    "max_runtime": "30m",
}

with DAG("publish_model", doc_md=__doc__, tags=["mltrain"]):
    K8sTrainingJob(
        task_id="train",
        command=["python", "train.py"],
        inputs={"data": "data/digits"},
        outlets=[MODEL],
        **SHARED,
    )


@task(inlets=[MODEL])
def new_models(triggering_asset_events=None, inlet_events=None):
    """Those that started this run, which may be several. A run by hand takes the newest."""
    events = triggering_asset_events.get(MODEL) or [inlet_events[MODEL][-1]]
    return [{"data": "data/digits", "model": event.extra["output_uri"]} for event in events]


with DAG("evaluate_model", schedule=[MODEL], doc_md=__doc__, tags=["mltrain"]):
    K8sTrainingJob.partial(task_id="evaluate", command=["python", "evaluate.py"], **SHARED).expand(
        inputs=new_models()
    )
