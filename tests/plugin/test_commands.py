"""The command line and the page serve a backend that they know only by its entry point."""

import json
import re
import subprocess
import sys

import pytest

from airflow_mltrain.testing import run
from tests.support.servers import eventually

ON_SPOOL = ("--conn-id", "spool_default")
DAG_FILE = """
from airflow.sdk import DAG
from mltrain_spool.operators import SpoolTrainingJob

with DAG("spooled"):
    SpoolTrainingJob(task_id="train", command=["python", "--version"], partition="gpu", {})
"""
READS_THE_PAGE = """
import json, sys
from datetime import UTC, datetime
from airflow_mltrain.ui import database, jobs, rows

(run,) = database.recent_runs(datetime.fromtimestamp(0, UTC))
with open(sys.argv[1], "w") as file:
    json.dump(rows.rows(jobs.jobs_of(database.training_tasks(run), 0), (), {}), file)
"""


@pytest.fixture
def dag_file(spool, tmp_path):
    def write(arguments="", more=""):
        (tmp_path / "spooled.py").write_text(DAG_FILE.format(arguments) + more)
        return tmp_path / "spooled.py"

    return write


@pytest.fixture
def submit(spool_harness):
    def start(**arguments):
        hangs = {"task_id": "train", "command": "echo under''way; exec sleep 600", "wait": False}
        return run(spool_harness.training(**hangs, **arguments))["job"]["id"]

    return start


def states(mltrain, *more):
    listed = mltrain("jobs list --json", *ON_SPOOL, *more).json
    return {job["name"]: job["reason"] or job["state"] for job in listed}


def test_render_shows_its_request_and_needs_no_connection(mltrain, dag_file, monkeypatch):
    monkeypatch.delenv("AIRFLOW_CONN_SPOOL_DEFAULT")
    file = dag_file("nodes=2, max_runtime=100, grace_period=5")

    shown = mltrain("render", file, "train").json

    assert shown["job"].startswith("gpu/spooled-train-")
    assert (shown["request"]["nodes"], shown["request"]["time_limit"]) == (2, 165)
    assert shown["plan"]["command"] == ["python", "--version"]


def test_render_puts_its_scheme_before_a_url_that_only_a_real_run_knows(mltrain, dag_file):
    file = dag_file("storage='{{ var.value.runs }}', inputs={'data': '{{ var.value.data }}'}")

    plan = mltrain("render", file, "train").json["plan"]

    assert plan["records"]["address"].startswith("/shared/<variable:runs>/spooled-train-")
    assert plan["inputs"]["data"]["address"] == "/shared/<variable:data>"


def test_render_gives_its_refusal(mltrain, dag_file):
    done = mltrain("render", dag_file("image='python:3.12'"), "train", exits=2)

    assert "image='python:3.12' cannot run in a spool. Leave it out." in done.err


def test_its_operator_runs_on_this_machine_too(spool, spool_harness, local_root, task_log):
    run(spool_harness.training(task_id="train", conn_id="local", command="true", partition="gpu"))

    assert "On conn_id='local', these have no effect: partition." in task_log
    assert list(spool.glob("*/*")) == []


@pytest.mark.parametrize("command", ["doctor", "jobs list", "jobs logs", "jobs cancel", "reap"])
def test_help_has_its_option_once_it_is_installed(mltrain, request, command):
    assert "--partition" not in mltrain(command, "--help").out

    request.getfixturevalue("spool")

    assert re.search(r"--partition PARTITION\s+Spool \(default: all\)", mltrain(command, "-h").out)


def test_doctor_runs_its_checks_with_its_option(mltrain, spool):
    connection, partitions, _ = mltrain("doctor --json", *ON_SPOOL).json
    assert connection["detail"] == "'spool_default' leads to the spool backend."
    assert (partitions["passed"], partitions["detail"]) == (True, "Jobs can run in gpu, main.")

    _, partitions, _ = mltrain("doctor --json --partition tpu", *ON_SPOOL, exits=1).json
    assert (partitions["passed"], partitions["fix"]) == (False, f"Make the folder {spool}/tpu.")


@pytest.mark.parametrize(("conn_id", "name"), [("local", "partition"), ("spool_default", "region")])
def test_one_backends_option_is_refused_on_another(mltrain, spool, conn_id, name):
    done = mltrain(f"jobs list --conn-id {conn_id} --{name} x", exits=2)

    assert f"{name}='x' has no meaning on the connection {conn_id!r}" in done.err


def test_its_jobs_are_listed_read_and_cancelled(mltrain, submit):
    first, second = submit(), submit(partition="gpu")

    assert states(mltrain) == {first: "running", second: "running"}
    assert states(mltrain, "--partition", "gpu") == {second: "running"}
    eventually(lambda: "underway" in mltrain("jobs logs", second, *ON_SPOOL).out, interval=0.2)

    mltrain("jobs cancel", second, *ON_SPOOL)
    assert states(mltrain) == {first: "running", second: "cancelled"}


def test_reap_cancels_its_overdue_job_and_no_other(mltrain, submit, later):
    overdue, in_time = submit(max_runtime="1h"), submit(max_runtime="3h")
    later(2 * 3600)

    found = mltrain("reap --json", *ON_SPOOL).json["leftovers"]
    assert [(each["name"], each["outcome"]) for each in found] == [(overdue, "found")]
    assert states(mltrain) == {overdue: "running", in_time: "running"}

    mltrain("reap --delete", *ON_SPOOL)
    assert states(mltrain) == {overdue: "cancelled", in_time: "running"}


def test_the_page_shows_its_tasks_whether_or_not_they_have_reported(
    dag_file, new_airflow, tmp_path, monkeypatch
):
    more = "    SpoolTrainingJob(task_id='silent', command='true', partition='absent')\n"
    airflow = new_airflow([dag_file(more=more)])
    output = airflow.command("dags", "test", "spooled", check=False).stdout

    for name, value in airflow.env.items():
        monkeypatch.setenv(name, value)
    subprocess.run([sys.executable, "-c", READS_THE_PAGE, tmp_path / "page.json"], check=True)

    rows = {row["task_id"]: row for row in json.loads((tmp_path / "page.json").read_text())}
    assert rows["silent"]["detail"].startswith("There is no partition 'absent'.")
    shown = [rows["train"][name] for name in ("state", "backend", "console_url")]
    assert shown == ["succeeded", "spool", "https://spool.example/jobs"], output
