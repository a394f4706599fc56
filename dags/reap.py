"""Every hour, finds the pools, jobs and file systems of airflow-mltrain that have expired.

It only lists them until `delete` is on: change that default once you have read a run's log. It
never touches what is in use, or what someone else made.
"""

import logging
from datetime import UTC, datetime

from airflow.sdk import DAG, Param, task

from airflow_mltrain.reap import reap

log = logging.getLogger(__name__)


@task
def connections(params=None):
    return params["conn_ids"]


@task(map_index_template="{{ task.op_kwargs['conn_id'] }}")
def clean_up(conn_id, params):
    # To look beyond the connection's defaults, add namespace=, or project= and region=.
    reaping = reap(conn_id, delete=params["delete"])
    found = [str(each) for each in reaping.leftovers] or ["Nothing has expired."]
    for line in [*reaping.skipped, *found]:
        log.info("%s", line)
    if reaping.errors:
        raise RuntimeError("\n".join(reaping.errors))
    return reaping.to_json()


with DAG(
    "reap",
    schedule="@hourly",
    start_date=datetime(2026, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
    doc_md=__doc__,
    tags=["mltrain"],
    params={
        "conn_ids": Param(
            ["local"], type="array", minItems=1, title="Connections", description="One a line."
        ),
        "delete": Param(False, type="boolean", title="Remove what has expired"),
    },
) as dag:
    clean_up.expand(conn_id=connections())
