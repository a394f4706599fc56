"""One Airflow on PostgreSQL and one of each service, for the whole suite."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.chaos.runs import Run

HERE = Path(__file__).parent


@pytest.fixture(scope="package")
def migration(tmp_path_factory):
    """Gives Airflow at once, and fills its database while the services start."""
    from tests.chaos.deployment import Deployment
    from tests.chaos.postgres import run_postgres

    with run_postgres() as database, ThreadPoolExecutor(1) as thread:
        dags = [HERE / "dags" / name for name in ("everywhere.py", "moving.py", "trainers")]
        airflow = Deployment(tmp_path_factory.mktemp("airflow"), dags, database)
        yield airflow, thread.submit(airflow.command, "db", "migrate")


@pytest.fixture(scope="package")
def clouds(migration, tmp_path_factory, azurite, kubernetes_cluster, google_cloud_server):
    from tests.chaos.clouds import Clouds
    from tests.standins.azure_batch.account import Timing
    from tests.standins.azure_batch.server import AzureBatch
    from tests.standins.azure_management.server import AzureManagement

    with contextlib.ExitStack() as stack:
        azure = AzureManagement(tmp_path_factory.mktemp("azure"))
        stack.callback(azure.stop)
        batch = AzureBatch(tmp_path_factory.mktemp("batch"), tls=azure.tls)
        stack.callback(batch.close)
        batch.timing, batch.accepts_token = Timing.instant(), azure.entra.accepts
        stack.callback(kubernetes_cluster.reset)
        stack.callback(google_cloud_server.reset)
        yield Clouds(batch, azure, azurite, kubernetes_cluster, google_cloud_server)


@pytest.fixture(scope="package")
def canaries(azurite):
    from tests.chaos.canaries import Canaries

    return Canaries(azurite)


@pytest.fixture(scope="package")
def airflow(migration, clouds, canaries):
    from tests.standins.kubernetes.cluster import ADMITTED

    airflow, migrated = migration
    migrated.result()
    site = {"admitted": ADMITTED, "bucket": f"{clouds.google.bucket}/runs"}
    (airflow.home / "dags/site.json").write_text(json.dumps(site))
    clouds.azurite.create_bucket("chaos")
    airflow.database.keep_history()
    airflow.store_connections(clouds.connections())
    canaries.plant(airflow, clouds.google)
    try:
        airflow.start().wait_for_dag("once")
        airflow.recover()
        yield airflow
    finally:
        airflow.stop()
        for job in airflow.home.glob("mltrain/jobs/*/[0-9]*"):
            (job / "cancel").touch()


@pytest.fixture
def start(airflow, clouds):
    """Starts a run of one of the DAGs. Afterwards, mends whatever the test broke."""
    runs = []

    def start(dag_id, **conf):
        runs.append(Run(airflow, clouds, dag_id, **conf))
        return runs[-1]

    yield start
    clouds.heal()
    airflow.recover()
    for run in runs:
        run.abort()
    clouds.end_leases()
    for run in runs:
        run.until_nothing_is_live()
