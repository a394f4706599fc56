"""A sweep whose names are markup, with a trial that waits for the test and one that fails."""

from airflow.sdk import DAG

from airflow_mltrain import ProvisionPool, ScaleToZero, SubmitBatchTask

TRAINER = """
import json, os, pathlib, sys, time
def report(step):
    row = {"step": step, "loss": float(os.environ["RATE"]) / step, os.environ["MARKUP"]: step}
    with open(os.environ["MLTRAIN_METRICS_FILE"], "a") as metrics:
        print(json.dumps(row), file=metrics)
for step in (1, 2, 3):
    report(step)
if os.environ["RATE"] == "2":
    print("KeyError:", os.environ["MARKUP"], file=sys.stderr)
    sys.exit(3)
while not pathlib.Path(sys.argv[1], "go").exists():
    time.sleep(0.1)
report(4)
while not pathlib.Path(sys.argv[1], "end").exists():
    time.sleep(0.1)
"""
MARKUP = "<script>window.injected=1</script><img src=x>"

with DAG("awkward", params={"folder": ""}, default_args={"conn_id": "local"}):
    pool = ProvisionPool(task_id="pool", machine="Standard_D2s_v3", max_nodes=2, lease="20m")
    trials = SubmitBatchTask.partial(
        task_id="trial",
        compute=pool.output,
        command=["python", "-c", TRAINER, "{{ params.folder }}"],
        hyperparameters={"layers": [8, 4]},
        labels={"note": MARKUP},
        price_per_hour=360,
        max_runtime="15m",
        poll_interval=1,
        deferrable=True,
    ).expand(env=[{"RATE": rate, "MARKUP": MARKUP, "NOTE": rate + MARKUP} for rate in "12"])
    SubmitBatchTask(task_id="no_code", compute=pool.output, code="missing", command=["true"])
    trials >> ScaleToZero(task_id="down", compute=pool.output).as_teardown(setups=pool)

with DAG("unwatched"):
    SubmitBatchTask(task_id="train", conn_id="local", compute="pool", command=["true"], wait=False)
