"""`early_stop` ends a hopeless trial on every backend, however its task waits."""

import pytest

from airflow_mltrain import best_trial
from airflow_mltrain.lifecycle.progress import PROGRESS_KEY
from airflow_mltrain.operators.failing import exceptions
from tests.contract.test_train import train
from tests.support.tasks import trials

SCRIPT = """
import json, os, pathlib, time
is_good = os.environ["MLTRAIN_MAP_INDEX"] == "0"
pathlib.Path(os.environ["MLTRAIN_CHECKPOINT_DIR"], "state.json").write_text("{}")
with open(os.environ["MLTRAIN_METRICS_FILE"], "a") as file:
    for epoch in range(1, 5):
        print(json.dumps({"epoch": epoch, "loss": (1 if is_good else 12) / epoch}), file=file)
time.sleep(0 if is_good else 600)
pathlib.Path(os.environ["MLTRAIN_OUTPUT_DIR"], "model").write_text("weights")
"""


@pytest.mark.parametrize(
    ("is_train", "deferrable"),
    [
        (False, True),
        (True, False),
        *(pytest.param(it, it, marks=pytest.mark.slow) for it in (0, 1)),
    ],
)
def test_a_trial_that_is_behind_is_skipped_and_stays_so(
    task, request, statsd, is_train, deferrable
):
    shared = {"command": ["python", "-c", SCRIPT], "early_stop": "loss", "retries": 1}
    shared |= {"deferrable": bool(deferrable), "checkpoint_marker": "state.json"}
    if str(task.operator("").storage).startswith("pvc:"):  # Airflow cannot read a claim.
        s3 = request.getfixturevalue("s3")
        shared |= {"storage": s3.new_url(), "storage_conn_id": s3.conn_id}
    operator = train(task.harness, **shared)[0] if is_train else task.operator(**shared)
    good, poor = trials(2)
    won = good.run(operator)

    for _try in range(2):
        with pytest.raises(exceptions.AirflowSkipException):
            poor.run(operator)

        stopped = poor.xcoms["return_value"]
        assert (stopped["state"], stopped["output_uri"]) == ("stopped", None)
        assert (stopped["metrics"]["loss"], stopped["attempts"]) == (3, 1)
        if deferrable and not is_train:
            continue  # A real triggerer tells the page.
        shown = poor.xcoms[PROGRESS_KEY]
        assert (shown["state"], shown["jobs"][-1]["ending"]) == ("stopped", "stopped")
        assert "At report 3 its loss was 4, in place 2 of the 2" in shown["detail"]
        assert "/checkpoints" in shown["detail"]
        assert len(shown["curves"]["points"]["loss"]) == 4
    assert best_trial([stopped, won], "loss", mode="max") == won
    heard = statsd.take()
    assert (heard["submitted"], heard["stopped"], heard.get("failed")) == ([1, 1], [1], None)
