"""Every Python block of the manual is executed, and those that are whole DAG files are run."""

import json
import linecache
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from airflow.sdk import DAG

import airflow_mltrain
from airflow_mltrain import K8sTrainingJob, ProvisionFilesystem, ProvisionPool, VertexTrainingJob
from airflow_mltrain.testing import run
from tests.docs.pages import PAGES, blocks, file_name, is_of_a_trainer, read, rows, sections
from tests.support import digits
from tests.support.airflow import examples
from tests.support.servers import REPOSITORY

# On these pages a block may only give values to some arguments of this operator.
OPERATOR_OF_PAGE = {
    "azure-batch.md": ProvisionPool,
    "kubernetes.md": K8sTrainingJob,
    "vertex.md": VertexTrainingJob,
}
SUBNET = (
    "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/ml"
    "/providers/Microsoft.Network/virtualNetworks/ml/subnets/lustre"
)
BLOCKS = [
    pytest.param(page, block, id=f"{page.name}-{number}")
    for page in PAGES
    for number, block in enumerate(blocks(page), 1)
    if not is_of_a_trainer(block) and not block.startswith("# tests/")
]
# One process for all, since starting Airflow takes longer than they do.
RUN_DAGS = """
import sys
from airflow.dag_processing.dagbag import DagBag

for file in sys.argv[1:]:
    for dag in sorted(DagBag(file).dags.values(), key=lambda dag: bool(dag.schedule)):
        dag.test()
"""


def execute(page, block):
    """Execute a block in a DAG, with the names that its page takes for granted. Give that DAG."""
    with DAG("manual") as dag:
        names = {} if file_name(block) else _granted()
        before = set(names) | {"__builtins__"}
        file = f"a block of {page}"  # `@task.train` reads its function's lines.
        linecache.cache[file] = 0, None, block.splitlines(True), file
        exec(compile(block, file, "exec"), names)
        given = {name: names[name] for name in names.keys() - before}
        operator = OPERATOR_OF_PAGE.get(page.name)
        if operator and given and given.keys() <= operator.ARGUMENTS.keys():
            operator(task_id="example", **given)
    return dag


def _granted():
    lustre = ProvisionFilesystem(
        task_id="fs", resource_group="ml", location="eastus", subnet=SUBNET
    )
    return {
        **{name: getattr(airflow_mltrain, name) for name in airflow_mltrain.__all__},
        "DAG": DAG,
        "SUBNET_ID": SUBNET,
        "fs": lustre,
        "json": json,
        "os": os,
        **dict.fromkeys(["epoch", "loss", "accuracy"], 1),
    }


@pytest.mark.parametrize(("page", "block"), BLOCKS)
def test_each_block_builds_its_operators(page, block, tmp_path, monkeypatch):
    monkeypatch.setenv("MLTRAIN_METRICS_FILE", str(tmp_path / "metrics.jsonl"))

    execute(page, block).validate()


@pytest.mark.parametrize(
    "block",
    ['K8sTrainingJob(task_id="train", memroy="1Gi")', 'memory = "16 gigs"'],
    ids=["name", "value"],
)
def test_a_block_with_a_wrong_argument_would_not_pass(block):
    with pytest.raises((TypeError, ValueError), match=r"memroy|16 gigs"):
        execute(Path("kubernetes.md"), block)


def test_the_new_operator_runs_locally_and_its_result_is_the_one_in_the_reference(local_root):
    page = REPOSITORY / "docs/new-backend.md"

    result = run(execute(page, *blocks(page)).get_task("train"))

    assert result["state"] == "succeeded"
    assert set(rows(sections(read("reference.md"), 2)["The result"])) == set(result)


def write_whole_files(folder):
    files = {file_name(block): block for page in PAGES for block in blocks(page)}
    del files[None]
    for name, block in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(block)
    return list(files)


def test_a_teams_own_tests_pass_with_no_database(tmp_path):
    write_whole_files(tmp_path)

    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-o", "pythonpath=dags"],
        cwd=tmp_path,
        env={**os.environ, "AIRFLOW_HOME": str(tmp_path / "home")},
        capture_output=True,
        text=True,
    )

    assert " 3 passed" in done.stdout, done.stdout[-8000:]
    assert not (tmp_path / "home/airflow.db").exists()


def test_the_whole_dags_train_on_this_machine(new_airflow, tmp_path):
    airflow = new_airflow(examples(), {"TMPDIR": str(tmp_path)})
    files = write_whole_files(airflow.home)
    (make_points,) = blocks(REPOSITORY / "docs/your-script.md", "sh")
    subprocess.run(make_points, shell=True, cwd=airflow.home, check=True)

    dag_files = [airflow.home / name for name in files if Path(name).parent.name == "dags"]
    done = subprocess.run(
        [sys.executable, "-c", RUN_DAGS, *dag_files],
        env={**os.environ, **airflow.env},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )

    (tmp_path / "airflow.log").write_text(done.stdout)
    assert done.returncode == 0, done.stdout[-8000:]
    with closing(sqlite3.connect(airflow.home / "airflow.db")) as database:
        states = set(database.execute("select dag_id, state from task_instance"))
        query = "select dag_id, task_id, value from xcom where key = 'return_value'"
        returned = {(dag, task): json.loads(text) for dag, task, text in database.execute(query)}
    dags = ["train", "quick_start", "fit_line", "nightly", "in_two_steps", "sweep", "from_a_form"]
    dags += ["train_line", "deploy_line", "search", "promote_the_best"]
    assert states - {("search", "skipped")} == {(dag, "success") for dag in dags}
    rates = [
        each["RATE"] for task in ("propose", "propose__1") for each in returned["search", task]
    ]
    assert len(set(rates)) == 6
    assert float(returned["search", "choose"]["env"]["RATE"]) in rates

    def output(dag, task_id, name):
        return Path(returned[dag, task_id]["output_uri"], name).read_bytes()

    assert digits.score(output("train", "wait", "model.joblib")) > 0.9
    assert digits.score(output("quick_start", "train", "model.joblib")) > 0.95
    for dag, task_id in [("fit_line", "train"), ("in_two_steps", "wait"), ("sweep", "choose")]:
        assert json.loads(output(dag, task_id, "model.json")) == {
            "slope": pytest.approx(2, abs=0.01)
        }
    assert Path(returned["promote_the_best", "promote"]["uri"], "slope.txt").read_text() == "1.9"
    assert f"Releasing {returned['nightly', 'train']['output_uri']}" in done.stdout
    assert f"Deploying {returned['train_line', 'train']['output_uri']}" in done.stdout
