"""Every night: stage the data, train unless nothing has changed, evaluate, and promote if better.

It runs on this machine as it is, with no server. Trigger it twice: the second run takes the model
from the cache, and skips the promotion. The log of `promote` names the folder with `current.json`.
"""

from datetime import timedelta
from pathlib import Path
from typing import Any

from airflow.sdk import DAG, Asset, Param, task
from airflow.timetables.trigger import CronTriggerTimetable

from airflow_mltrain import PromoteModel, StageData


@task.train(cache=True)
def train(data: Path, gamma: float | str) -> dict[str, int]:
    import os

    import joblib
    import numpy as np
    from sklearn.svm import SVC

    rows = np.loadtxt(data / "train.csv", delimiter=",", dtype=int)
    model = SVC(gamma=float(gamma)).fit(rows[:, :-1], rows[:, -1])
    joblib.dump(model, f"{os.environ['MLTRAIN_OUTPUT_DIR']}/model.joblib")
    return {"support_vectors": len(model.support_)}


@task.train
def evaluate(data: Path, model: Path) -> dict[str, float]:
    import joblib
    import numpy as np

    rows = np.loadtxt(data / "test.csv", delimiter=",", dtype=int)
    return {"test_accuracy": joblib.load(model / "model.joblib").score(rows[:, :-1], rows[:, -1])}


with DAG(
    "nightly_model",
    # With "@daily", the first trigger unpauses the DAG, and so starts last midnight's run too.
    schedule=CronTriggerTimetable("0 0 * * *", timezone="UTC", run_immediately=timedelta(0)),
    max_active_runs=1,
    params={"gamma": Param("0.002", type=["string", "number"], description="Try 0.001, or 0.01.")},
    default_args={
        "conn_id": "local",
        "image": "python:3.12-slim",
        "requirements": ["scikit-learn"],
        "storage": "s3://ml/runs",
        "max_runtime": "30m",
    },
    doc_md=__doc__,
    tags=["mltrain"],
):
    stage = StageData(task_id="stage", source="data/digits", destination="s3://ml/digits")
    data: Any = stage.output
    model: Any = train(data, "{{ params.gamma }}")
    PromoteModel(
        task_id="promote",
        training=model,
        metrics=evaluate(data, model),
        metric="test_accuracy",
        to="s3://ml/serving/digits",
        outlets=[Asset("digits_in_service", group="model")],
    )
