"""Twelve learning rates for the example's trainer, each of whose epochs takes a second longer."""

from airflow.sdk import DAG, task

from airflow_mltrain import Train, best_trial

RATES = [3e-5, 0.3, 1e-3, 1e-5, 0.01, 1.0, 1e-4, 3e-3, 3e-6, 0.1, 3e-4, 0.03]
PACED = """
import os, runpy, time
from sklearn.neural_network import MLPClassifier
fit = MLPClassifier.partial_fit
def paced(*arguments, **options):
    with open(os.environ["EPOCHS_RUN"], "a") as file:
        print(os.environ["MLTRAIN_MAP_INDEX"], file=file)
    time.sleep(1)
    return fit(*arguments, **options)
MLPClassifier.partial_fit = paced
runpy.run_path("train.py")
"""


@task(trigger_rule="none_failed")
def choose(results):
    return best_trial(results, "accuracy")


with DAG("early_stop", params={"file": ""}):
    trials = Train.partial(
        task_id="trial",
        conn_id="local",
        code="trainers/digits",
        command=["python", "-c", PACED],
        inputs={"data": "data/digits"},
        env={"EPOCHS_RUN": "{{ params.file }}", "OMP_NUM_THREADS": "1"},
        early_stop="accuracy",
        deferrable=True,
    ).expand(hyperparameters=[{"learning_rate": rate, "epochs": 50} for rate in RATES])
    choose(trials.output)
