"""Trainings that are stopped, fail, or report something odd. Each waits for files of the test."""

from airflow.sdk import DAG, task

from airflow_mltrain import K8sTrainingJob, WaitForTask, best_trial

PRELUDE = """
import json, os, pathlib, sys, time
def report(**row):
    with open(os.environ["MLTRAIN_METRICS_FILE"], "a") as metrics:
        print(json.dumps(row), file=metrics)
def wait_for(name):
    while not pathlib.Path(sys.argv[1], name).exists():
        time.sleep(0.1)
"""
RESUMES = """
saved = pathlib.Path(os.environ["MLTRAIN_CHECKPOINT_DIR"], "state")
steps = range(11, 21) if saved.exists() else range(1, 11)
for step in steps:
    report(step=step, loss=1 / step)
saved.write_text(str(step))
if steps[0] == 1:
    wait_for("never")
"""
SHAPES = {
    "restarts": "[report(epoch=e, step=s, loss=e + s / 10) for e in range(4) for s in range(5)]",
    "batches": "[report(epoch=e, batch=b, loss=e + b / 10) for e in range(2) for b in range(10)]",
    "spike": "[report(step=s, loss=50 if s == 1234 else 1) for s in range(2000)]",
    "diverges": "[report(step=s, loss=v) for s, v in enumerate([2, 3, float('nan')])]",
}
LOUD = """
report(step=1, loss=3)
print(("x" * 99 + "\\n") * 2000, flush=True)
wait_for("louder")
report(step=2, loss=2)
report(step=3, loss=1)
wait_for("quiet")
"""
# Each trial is the best at something, and only the second at what the DAG goes by.
RANKED = """
scores = [(0.1, 0.9, 0.80), (0.2, 0.3, 0.85), (0.3, 0.6, 0.95)][int(os.environ["TRIAL"])]
report(**dict(zip(["loss", "val_loss", "val_accuracy"], scores)))
"""
RAISES = "raise ValueError('no column named <b>label</b>')"
COMMON = {"conn_id": "local", "price_per_hour": 360, "max_runtime": "15m", "poll_interval": 1}


def command(script):
    return ["python", "-c", PRELUDE + script, "{{ params.folder }}"]


def dag(dag_id, **more):
    return DAG(dag_id, params={"folder": ""}, default_args=COMMON, **more)


with dag("resumes"):
    K8sTrainingJob(
        task_id="train",
        command=command(RESUMES),
        checkpoint_marker="state",
        inputs={"data": "data/digits"},
        storage="s3://mltrain/runs",
        deferrable=True,
    )

with dag("shapes"):
    for name, script in SHAPES.items():
        K8sTrainingJob(task_id=name, command=command(script))

with dag("loud"):
    K8sTrainingJob(task_id="train", command=command(LOUD))

with dag("observed"):
    for name, script in {"raises": RAISES, "goes_on": "wait_for('end')"}.items():
        train = K8sTrainingJob(task_id=name, command=command(script), wait=False)
        WaitForTask(task_id=f"wait_{name}", job=train.output, deferrable=True)

with dag("outage"):
    K8sTrainingJob(
        task_id="train",
        command=command("wait_for('end')\nreport(accuracy=0.75)"),
        storage="s3://mltrain/runs",
    )

with dag("held"):
    K8sTrainingJob(task_id="train", command=command(RAISES), keep_on_failure="10m")

with dag("ranked"):
    trials = K8sTrainingJob.partial(task_id="trial", command=command(RANKED)).expand(
        env=[{"TRIAL": str(index)} for index in range(3)]
    )
    task(lambda results: best_trial(results, "val_loss"), task_id="choose")(trials.output)

with dag("backfilled", schedule="@daily", dag_display_name="Demand forecast"):
    K8sTrainingJob(
        task_id="train",
        task_display_name="Fit the model",
        command=command("report(val_loss={{ logical_date.day }})"),
    )

with dag("nightly", dag_display_name="Churn <i>model</i>"):
    K8sTrainingJob(task_id="train", command=["true"])
