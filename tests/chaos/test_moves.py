"""A real training goes through three clouds, and ends as if nothing had happened to it."""

import io
import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.chaos.runs import PATIENCE
from tests.support.digits import DATA
from tests.support.servers import REPOSITORY, eventually

TASKS = ("blocking", "deferred")
TRAINER = REPOSITORY / "dags/trainers/digits/train.py"
PRICES = (36, 72, 144)


def weights(model):
    import joblib

    network = joblib.load(io.BytesIO(model))[-1]
    return [each.tobytes() for each in (*network.coefs_, *network.intercepts_)]


@pytest.fixture
def undisturbed(tmp_path):
    """The weights, and the loss of each epoch."""
    # A node does not inherit this machine's choice of BLAS kernels, which changes the last bits.
    env = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    env |= dict.fromkeys(("MLTRAIN_CHECKPOINT_DIR", "MLTRAIN_OUTPUT_DIR"), str(tmp_path))
    env |= {"MLTRAIN_INPUT_DATA": str(DATA), "MLTRAIN_METRICS_FILE": str(tmp_path / "metrics")}
    env |= {"OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, TRAINER], env=env, check=True, capture_output=True)
    rows = map(json.loads, (tmp_path / "metrics").read_text().splitlines())
    return weights((tmp_path / "model.joblib").read_bytes()), {r["epoch"]: r["loss"] for r in rows}


@pytest.fixture
def run(airflow, clouds, s3):
    (code := airflow.home / "dags/trainers/digits").mkdir()
    for file in (TRAINER, code.parent / "paced.py"):
        shutil.copy(file, code)
    airflow.store_connections({"aws_default": s3.connection})
    clouds.azurite.client("chaos").put("digits/train.csv", DATA / "train.csv")
    (copy := clouds.google.storage.path(f"{clouds.google.bucket}/runs/digits")).mkdir(parents=True)
    shutil.copy(DATA / "train.csv", copy)
    yield (run := airflow.trigger("moving", s3=s3.new_url()))
    clouds.google.jobs.no_capacity = False
    airflow.call("PATCH", run.path, json={"state": "failed"})
    clouds.cluster.reset()
    clouds.end_leases()


def until_both_stand_still_on_a_checkpoint(run, start):
    def is_there(task):
        assert run.task(task)["state"] != "failed", "\n".join(run.log(task))
        since = "\n".join(run.log(task)).split("Submitted job")[start:]
        return since and all(it in since[0] for it in ("standing still", "Stored checkpoint"))

    eventually(lambda: all(map(is_there, TASKS)), PATIENCE, 1, f"start {start}")
    return {task: run.log(task) for task in TASKS}


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_a_training_that_loses_its_nodes_in_two_clouds_ends_in_the_third(
    airflow, clouds, s3, undisturbed, request
):
    node, vertex = clouds.cluster.add_node("spot", labels={"pool": "spot"}), clouds.google.jobs
    billed_before = clouds.batch.node_seconds
    run = request.getfixturevalue("run")

    until_both_stand_still_on_a_checkpoint(run, 1)
    node.disconnect()
    node.stop()
    # Airflow keeps only the lines of a task's latest deferral.
    earlier = until_both_stand_still_on_a_checkpoint(run, 2)
    vertex.no_capacity = True
    for job in (preempted := vertex.live):
        job.preempt(grace=0)

    assert run.wait(2 * PATIENCE) == "success", ["\n".join(run.log(task)) for task in TASKS]
    on_batch = 0.0
    for task in TASKS:
        result, shown, log = run.xcom(task), run.xcom(task, "mltrain_progress"), run.log(task)
        print(*log, sep="\n")
        assert (result["target"], result["attempts"], run.task(task)["try_number"]) == (2, 3, 1)
        said = {*earlier[task], *log}
        resumed = sorted({*map(int, re.findall(r"resuming after epoch (\d+)", "\n".join(said)))})
        for cause in ("It got no node in 15 s", "Resources are insufficient"):
            assert any(cause in line for line in log)
        assert len(resumed) == 2
        assert 0 < resumed[0] < resumed[1]
        assert (result["warnings"], [it for it in said if "other data" in it]) == ([], [])

        bucket, _, folder = result["output_uri"].removeprefix("s3://").partition("/")
        model = s3.client(bucket).get(f"{folder}/model.joblib").bytes()
        assert (folder, weights(bytes(model))) == (f"models/{task}", undisturbed[0])
        assert dict(shown["curves"]["points"]["loss"]) == pytest.approx(undisturbed[1], rel=1e-4)
        assert shown["curves"]["resumes"]["loss"] == [epoch + 1 for epoch in resumed]

        ran = [job for job in shown["jobs"] if job.get("attempts")]
        assert [job["target"]["index"] for job in ran] == [0, 1, 2]
        seconds = [job["run_seconds"] for job in ran]
        cost = sum(time * price / 3600 for time, price in zip(seconds, PRICES, strict=True))
        assert min(seconds) > 1
        assert [result["cost"], shown["cost"]] == pytest.approx([cost, cost], abs=0.01)
        [billed] = [job.node_seconds for job in preempted if task in job.message.display_name]
        assert seconds[1] == pytest.approx(billed, abs=4)
        on_batch += seconds[2]

    assert on_batch == pytest.approx(clouds.batch.node_seconds - billed_before, abs=10)
    assert (clouds.live_jobs(), clouds.batch.billing_nodes) == (0, 0)
    assert [job for job in clouds.batch.jobs.values() if job.state == "active"] == []
