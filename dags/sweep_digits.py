"""Tries several learning rates, two at a time, and scores the best model on held-out digits.

A trial that falls behind is stopped early, and one that fails does not stop the sweep.
"""

from typing import Any

from airflow.sdk import DAG, Param, task

from airflow_mltrain import ProvisionPool, ScaleToZero, StageData, SubmitBatchTask, best_trial

NUMBER = r"(?=[0.]*[1-9])\d*\.?\d+([eE][-+]?\d+)?"  # Above zero.


@task
def settings(params=None):
    rates = [rate.strip() for rate in params["learning_rates"]]
    return [{"learning_rate": rate, "epochs": params["epochs"]} for rate in rates if rate]


@task(trigger_rule="all_done")
def choose(results):
    return best_trial(results, "accuracy")


with DAG(
    "sweep_digits",
    doc_md=__doc__,
    tags=["mltrain"],
    params={
        "learning_rates": Param(
            ["0.01", "0.001", "0.0001", "0.00001"],
            type="array",
            items={"type": "string", "pattern": f"^ *({NUMBER})? *$"},
            contains={"pattern": NUMBER},
            title="Learning rates",
            description="One on each line, like 0.005 or 1e-4.",
        ),
        "epochs": Param(30, type="integer", minimum=1, maximum=1000, title="Epochs"),
    },
    default_args={"conn_id": "local"},
) as dag:
    pool = ProvisionPool(
        task_id="provision",
        machine="Standard_D2ds_v5",
        max_nodes=2,
        spot=True,
        lease="2h",
        storage="abfs://mltrain/runs",
    )
    data = StageData(task_id="stage", source="data/digits", destination="abfs://mltrain/digits")
    shared: dict[str, Any] = {
        "compute": pool.output,
        "image": "python:3.12-slim",
        "code": "trainers/digits",
        "requirements": ["scikit-learn"],
        "max_runtime": "30m",
    }
    trials = SubmitBatchTask.partial(
        task_id="trial",
        command=["python", "train.py"],
        inputs={"data": data.output},
        early_stop="accuracy",
        **shared,
    ).expand(hyperparameters=settings())
    evaluate = SubmitBatchTask(
        task_id="evaluate",
        command=["python", "evaluate.py"],
        inputs={"data": data.output, "model": choose(trials.output)},
        **shared,
    )
    down = ScaleToZero(task_id="scale_down", compute=pool.output)
    evaluate >> down.as_teardown(setups=pool, on_failure_fail_dagrun=True)
