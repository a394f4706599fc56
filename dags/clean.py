"""Every day, finds the snapshots, logs and failed outputs of old tasks, and their ended leases.

It only lists them until `delete` is on: change that default once you have read a run's log. It
never touches a live task, a place that you named, or what someone else made.
"""

import logging
from collections import Counter
from datetime import UTC, datetime

from airflow.sdk import DAG, Param, task

log = logging.getLogger(__name__)


@task
def clean_up(params=None):
    from airflow_mltrain.clean import clean  # Here, since Airflow parses this file often.

    cleaning = clean(**{name: params[name] for name in dag.params})
    for line in [*cleaning.skipped, *map(str, cleaning.holdings)]:
        log.info("%s", line)
    if cleaning.errors:
        raise RuntimeError("\n".join(cleaning.errors))
    sizes: Counter[str] = Counter()
    for each in cleaning.holdings:
        sizes[each.outcome] += each.bytes
    return dict(sizes)


with DAG(
    "clean",
    schedule="@daily",
    start_date=datetime(2026, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
    doc_md=__doc__,
    tags=["mltrain"],
    params={
        "storage": Param(
            None,
            type=["null", "array"],
            title="Storages",
            description="One a line. By default, [mltrain] storage.",
        ),
        "conn_id": Param(
            None,
            type=["null", "string"],
            title="Connection",
            description="An Azure Batch one, to remove its ended leases too.",
        ),
        "older_than": Param("30d", type="string", title="Older than"),
        "delete": Param(False, type="boolean", title="Remove what can go"),
        "outputs": Param(False, type="boolean", title="Outputs too"),
    },
) as dag:
    clean_up()
