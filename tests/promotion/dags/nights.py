import os
from pathlib import Path

from airflow.sdk import DAG, Asset, task

from airflow_mltrain import PromoteModel, StageData


@task.train(
    cache=True,
    deferrable=True,
    poll_interval=1,
    tracking_conn_id="test_mlflow",
    env={"PYTHONPATH": os.environ.get("PYTHONPATH_WITH_MLFLOW", "")},
)
def train(data: Path, gamma: float) -> dict:
    import os

    import mlflow
    import numpy as np
    from sklearn.svm import SVC

    mlflow.sklearn.autolog(log_models=False, log_datasets=False)
    seen, unseen = (np.loadtxt(data / name, delimiter=",") for name in ("train.csv", "test.csv"))
    model = SVC(gamma=gamma).fit(seen[:, :-1], seen[:, -1])
    folder = os.environ["MLTRAIN_OUTPUT_DIR"]
    mlflow.sklearn.save_model(model, folder, pip_requirements=["scikit-learn"])
    return {"accuracy": model.score(unseen[:, :-1], unseen[:, -1])}


with DAG("nights", default_args={"conn_id": "local"}):
    data = StageData(task_id="stage", source="{{ dag_run.conf.lake }}", destination="s3://ml/data")
    PromoteModel(
        task_id="promote",
        training=train(data.output, 0.001),
        metric="accuracy",
        name="digits",
        mlflow_conn_id="test_mlflow",
        outlets=[Asset("champion")],
    )
