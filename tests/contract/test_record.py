"""What a task's jobs did and cost is known on every backend, over retries and clears."""

import time

import pytest

from airflow_mltrain import TrainingFailed
from airflow_mltrain.lifecycle.progress import PROGRESS_KEY, Progress
from airflow_mltrain.lifecycle.timeline import timeline

PRICED = {"price_per_hour": 3600}  # So that a cost is a number of node-seconds.
FAILS_TWICE = """
    starts = checkpoints / "starts.json"
    count = json.loads(starts.read_text()) + 1 if starts.exists() else 1
    report(step=count, loss=1 / count)
    starts.write_text(json.dumps(count))
    time.sleep(1)
    sys.exit(count < 3)
"""


def told(task):
    return Progress.read(task.instance.xcoms[PROGRESS_KEY])


@pytest.fixture
def storage(harness, request):
    """Arguments for a storage that Airflow can read."""
    backend = request.node.callspec.params["harness"]
    if backend == "spool":
        pytest.skip("This backend opens no record.")
    if backend != "kubernetes":
        return {}
    s3 = request.getfixturevalue("s3")
    return {"storage": s3.new_url(), "storage_conn_id": s3.conn_id}


def test_a_retry_and_a_clear_lose_no_time_no_cost_and_no_curve(task, storage):
    costs = []
    for _ in range(2):
        with pytest.raises(TrainingFailed) as caught:
            task.run(FAILS_TWICE, retries=1, **PRICED, **storage)
        costs.append(caught.value.cost)
    task.instance.clear()

    result = task.run(FAILS_TWICE, retries=1, **PRICED, **storage)

    progress = told(task)
    assert [job.ending for job in progress.jobs] == ["exit_code", "exit_code", "succeeded"]
    seconds = [job.run_seconds for job in progress.jobs]
    assert min(seconds) >= 1
    assert costs == pytest.approx([seconds[0], sum(seconds[:2])], abs=0.2)
    assert (result["attempts"], result["cost"]) == (3, pytest.approx(sum(seconds), abs=0.2))
    assert (progress.attempts, progress.cost) == (3, result["cost"])
    spans = timeline(progress.jobs, time.time())
    assert sum(span.cost for span in spans) == pytest.approx(result["cost"], abs=0.2)
    work = [span.phase for span in spans if span.phase in ("training", "resumed")]
    assert work == ["training", "resumed", "resumed"]
    assert [step for step, _ in progress.curves.points["loss"]] == [1, 2, 3]


def test_the_phases_the_inputs_and_the_hardware_arrive_with_a_record_or_without(task):
    data = task.harness.put({"rows.csv": b"1,2"})

    result = task.run("time.sleep(2.5)", inputs={"data": data}, setup=["sleep 0.5"], **PRICED)

    progress = told(task)
    seconds = {span.phase: span.seconds for span in timeline(progress.jobs, time.time())}
    assert (seconds["installing"] >= 0.49, seconds["training"] >= 2.49) == (True, True)
    assert progress.inputs == result["inputs"] != {}
    assert progress.hardware["memory"]["0"][0][1] > 2**20
    assert "gpu" not in progress.hardware
