"""Each night, a model for each store: on its last 28 days of sales, from its model of last night.

The sales lie in `LAKE/store=NAME/day=DATE/*.csv`. The Variable `stores` holds a JSON list of names.
With no lake, it makes up some sales on this machine. To fill in a past week:

    airflow backfill create --dag-id store_models --from-date 2025-02-01 --to-date 2025-02-07 \
        --max-active-runs 1
"""

import random
import tempfile
from datetime import date, timedelta
from pathlib import Path

from airflow.sdk import DAG, Param, Variable, task
from airflow.timetables.trigger import CronTriggerTimetable

from airflow_mltrain import Input, K8sTrainingJob, PreviousOutput


@task
def stores(dag_run=None, params=None):
    today = (dag_run.logical_date or dag_run.run_after).date()
    days = [today - timedelta(back) for back in range(1, 29)]
    names = Variable.get("stores", default=["berlin", "lyon", "porto"], deserialize_json=True)
    lake = params["lake"] or made_up_lake(names, days)
    window = [f"/day={day}/" for day in days]
    return [
        {
            "map_key": name,
            "inputs": {
                "sales": Input(f"{lake}/store={name}", include=window),
                "previous": PreviousOutput(),
            },
        }
        for name in names
    ]


def made_up_lake(names: list[str], days: list[date]) -> Path:
    lake = Path(tempfile.gettempdir(), "mltrain-example-sales")
    for name in names:
        for day in days:
            if not (file := lake / f"store={name}/day={day}/sales.csv").exists():
                units = random.Random(f"{name} {day}").randint(80, 120) + 10 * day.weekday()
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(f"store,day,units\n{name},{day},{units}\n")
    return lake


with DAG(
    "store_models",
    doc_md=__doc__,
    tags=["mltrain"],
    # With "@daily", the first trigger unpauses the DAG, and so starts last midnight's run too.
    schedule=CronTriggerTimetable("0 0 * * *", timezone="UTC", run_immediately=timedelta(0)),
    max_active_runs=1,  # So that last night's models are there when tonight's start.
    params={
        "lake": Param(None, type=["null", "string"], title="Sales", description="A URL or a path."),
        "conn_id": Param("local", type="string", title="Connection"),
        "storage": Param("s3://mltrain/runs", type="string", title="Storage"),
    },
):
    K8sTrainingJob.partial(
        task_id="train",
        conn_id="{{ params.conn_id }}",
        image="python:3.12-slim",
        code="trainers/sales",
        command=[
            "python",
            "train.py",
            "--sales=$MLTRAIN_INPUT_SALES",
            "--start-from=$MLTRAIN_INPUT_PREVIOUS/model.json",
        ],
        output_dir="out",
        storage="{{ params.storage }}",
        cpus="500m",
        cpu_limit=1,
        memory="128Mi",
        memory_limit="512Mi",
        security_context={"runAsUser": 1000, "readOnlyRootFilesystem": True},
        max_runtime="10m",
    ).expand_kwargs(stores())
