"""Writes runs that have ended straight into Airflow's database, as tasks would have left them."""

import math
import uuid
from datetime import UTC, datetime, timedelta

from airflow.models import DagRun, TaskInstance
from airflow.models.xcom import XComModel
from sqlalchemy import create_engine, insert

from airflow_mltrain.lifecycle.curves import Curves
from airflow_mltrain.lifecycle.progress import BRIEF_KEY, PROGRESS_KEY, Progress, brief_of
from airflow_mltrain.lifecycle.timeline import JobEntry

GIB = 2**30


def report(task_id="train", index=-1, seconds=600, price=3.0, metrics=None, points=8, **more):
    """A job that has succeeded on two nodes, with curves of so many points."""
    metrics = metrics or {"val_accuracy": 0.9, "loss": 0.2}
    end = datetime.now(UTC).timestamp() - 3600
    began, key = end - seconds, f"{task_id}-{uuid.uuid4().hex[:10]}"
    shares = {"fetching": 0.05, "installing": 0.12, "training": 0.2, "storing": 0.95}
    entry = JobEntry(
        name=f"{key}-1",
        generation="g0",
        backend="kubernetes",
        conn_id="cluster",
        nodes=2,
        price_per_hour=price,
        submitted=began - seconds / 10,
        started=began,
        ended=end,
        ending="succeeded",
        run_seconds=seconds,
        attempts=1,
        phases=[(phase, began + share * seconds) for phase, share in shares.items()],
    )

    def curve(name, last):
        gap = 2 if "loss" in name else -0.5
        return [(n, last * (1 + gap * math.exp(-5 * n / points))) for n in range(1, points + 1)]

    def readings(level, rank):
        times = (began + seconds * n / points for n in range(points))
        samples = math.ceil(seconds / points / 10)
        return [(t, round(level * (0.9 + math.sin(t / 90 + rank) / 10), 2), samples) for t in times]

    levels = {"gpu": 90, "gpu_memory": 30 * GIB, "cpu": 6, "memory": 20 * GIB}
    fields = {
        "job": entry.name,
        "key": key,
        "backend": entry.backend,
        "task_id": task_id,
        "map_index": index,
        "state": "succeeded",
        "updated": end,
        "nodes": 2,
        "attempts": 1,
        "node_seconds": 2 * seconds,
        "cost": entry.cost_of(seconds),
        "price_per_hour": price,
        "output_uri": f"s3://models/runs/{key}/output",
        "hyperparameters": {"learning_rate": (index + 2) / 10_000, "batch_size": 32},
        "metrics": metrics,
        "curves": Curves(axis="step", points={n: curve(n, v) for n, v in metrics.items()}),
        "hardware": {n: {str(r): readings(v, r) for r in (0, 1)} for n, v in levels.items()},
        "inputs": {"data": {"url": "s3://lake/reviews", "fingerprint": "4f1c9a7be2d05a36"}},
        "jobs": [entry],
    }
    return Progress(**fields | more).to_json()


class History:
    def __init__(self, url):
        self.engine = create_engine(url)

    def add(self, dag_id, run_id, reports, date=None, has_briefs=True, returned=None):
        """An earlier release left no briefs. `returned` is each task's return value."""
        end = datetime.now(UTC) - timedelta(hours=1)
        names = {"dag_id": dag_id, "run_id": run_id}
        times = {"start_date": end - timedelta(minutes=20), "end_date": end}
        run = {"state": "success", "run_type": "manual", "logical_date": date, **names, **times}
        tasks, xcoms = [], []
        with self.engine.begin() as connection:
            added = connection.execute(insert(DagRun.__table__), {**run, "run_after": date or end})
            for each in reports:
                task = {**names, "task_id": each["task_id"], "map_index": each["map_index"]}
                state = "failed" if each["state"] == "failed" else "success"
                usual = {"operator": "K8sTrainingJob", "pool": "default_pool", "state": state}
                tasks.append({**task, **times, **usual})
                task["dag_run_id"] = added.inserted_primary_key[0]
                xcoms.append({**task, "key": PROGRESS_KEY, "value": each})
                if returned:
                    xcoms.append({**task, "key": "return_value", "value": returned})
                if has_briefs:
                    xcoms.append({**task, "key": BRIEF_KEY, "value": brief_of(each)})
            connection.execute(insert(TaskInstance.__table__), tasks)
            connection.execute(insert(XComModel.__table__), xcoms)
