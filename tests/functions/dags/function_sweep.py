"""A sweep of a decorated function, and a second one that takes its winner."""

from pathlib import Path

from airflow.sdk import DAG, task

from airflow_mltrain import best_trial


@task
def propose():
    return [1e-6, 0.003]


@task
def odd_text():
    return "{{ not a template"


@task.train(conn_id="local", deferrable=True, map_key="rate-{{ task.op_kwargs.rate }}")
def fit(data: Path, rate: float, note: str) -> dict:
    import os

    import joblib
    import numpy as np
    from sklearn.neural_network import MLPClassifier

    rows = np.loadtxt(data / "train.csv", delimiter=",", dtype=int)
    model = MLPClassifier(learning_rate_init=rate, max_iter=30, random_state=0)
    for epoch in range(30):
        model.partial_fit(rows[:, :-1], rows[:, -1], classes=range(10))
        with open(os.environ["MLTRAIN_METRICS_FILE"], "a") as file:
            print(f'{{"epoch": {epoch}, "loss": {model.loss_}}}', file=file)
    joblib.dump(model, os.environ["MLTRAIN_OUTPUT_DIR"] + "/model.joblib")
    return {"accuracy": model.score(rows[:, :-1], rows[:, -1]), "note": note}


@task(trigger_rule="none_failed")
def choose(results):
    return best_trial(results, "accuracy")


@task.train(conn_id="local", trigger_rule="none_failed")
def look(model: Path, trials, api_key):
    return [[each.name for each in model.iterdir()], len(trials), len(api_key)]


@task
def read(value):
    return value


with DAG("function_sweep"):
    sweep = fit.override(early_stop="loss").partial(data="data/digits", note=odd_text())
    trials = sweep.expand(rate=propose())
    read(look(choose(trials), trials, api_key="hunter2" * 2)["value"])
