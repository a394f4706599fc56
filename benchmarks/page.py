"""How long a real API server takes over the Training page's data, on SQLite and on PostgreSQL."""

import contextlib
import math
import statistics
import tempfile
import time
from datetime import UTC, datetime

from sqlalchemy import text

from benchmarks.table import Row
from tests.chaos.postgres import run_postgres
from tests.support.airflow import Airflow
from tests.support.network import is_listening
from tests.ui.history import History, report

SWEEP = 1000
RUNS = [SWEEP, *[50] * 40, *[1] * 2000]
"""The jobs of each run, which are spread over `DAGS`."""
DAGS = 20
METRICS = ("loss", "val_loss", "accuracy", "val_accuracy", "f1", "learning_rate", "grad_norm")
MOST_SECONDS = 2.0


def rows():
    with run_postgres() as postgres:
        on_postgres = _rows_on("PostgreSQL", postgres.url)
    return [*on_postgres, *_rows_on("SQLite", None)]


def _rows_on(name, url):
    with _serving(url) as (airflow, history):
        cost = _fill(history)

        def period():
            seconds, reply = _timed(airflow, "runs", days=7)
            totals = reply.json()["totals"]
            if totals["job_count"] != sum(RUNS) or not math.isclose(totals["cost"], cost):
                raise RuntimeError(f"{sum(RUNS)} jobs cost {cost}, but the page says {totals}")
            return seconds

        with_briefs = statistics.median(period() for _ in range(5))
        sweep = {"dag_id": "dag-0", "run_id": "run-0"}
        first, _ = _timed(airflow, "run", **sweep)
        since = datetime.now(UTC).isoformat()
        poll = statistics.median(_timed(airflow, "run", **sweep, since=since)[0] for _ in range(5))
        with history.engine.begin() as connection:
            connection.execute(text("delete from xcom where key = 'mltrain_progress_brief'"))
        without = period()
    return [
        Row(
            f"Page: a period's totals over {sum(RUNS):,} jobs, on {name}",
            "s",
            with_briefs,
            without,
            "from whole reports",
            f"under {MOST_SECONDS:g} s",
            MOST_SECONDS,
        ),
        Row(f"Page: a poll of {SWEEP:,} ended trials, on {name}", "s", poll, first, "first load"),
    ]


@contextlib.contextmanager
def _serving(url):
    with tempfile.TemporaryDirectory(prefix="mltrain-page-") as home:
        airflow = Airflow(home, database=url)
        airflow.command("db", "migrate")
        airflow.start_services("api-server")
        try:
            airflow.services["api-server"].wait_until(lambda: is_listening(airflow.port), 240)
            airflow.api = airflow.client("admin")
            yield airflow, History(airflow.env["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"])
        finally:
            airflow.stop()


def _fill(history):
    """Give what the jobs cost. Each has full curves, in about 60 KB."""
    usual = report(metrics=dict.fromkeys(METRICS, 0.5), points=240)
    usual["hardware"] = report(points=120)["hardware"]
    total = 0.0
    for run, jobs in enumerate(RUNS):
        own = {"labels": {"team": f"team-{run % 7}"}, "cost": 0.5 + run / 1000}
        indexes = range(jobs) if jobs > 1 else [-1]
        reports = [{**usual, **own, "key": f"{run}-{i}", "map_index": i} for i in indexes]
        history.add(f"dag-{run % DAGS}", f"run-{run}", reports)
        total += jobs * own["cost"]
    with history.engine.begin() as connection:
        if connection.dialect.name == "postgresql":
            connection.execute(text("analyze"))  # As autovacuum would have by now.
    return total


def _timed(airflow, route, **query):
    began = time.perf_counter()
    reply = airflow.api.get(f"/mltrain/api/{route}", params=query).raise_for_status()
    return time.perf_counter() - began, reply
