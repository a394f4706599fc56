"""A decorated function trains a real model on every backend."""

from pathlib import Path

import pytest
from airflow.sdk import task

from airflow_mltrain import TrainingFailed
from airflow_mltrain.operators.training import TrainingOperator
from airflow_mltrain.targets import Local
from tests.contract.test_training import AWKWARD
from tests.failover.test_moves import full  # noqa: F401
from tests.support import digits
from tests.support.tasks import TaskInstance

pytestmark = pytest.mark.slow


@pytest.fixture(params=["local", "azure_batch", "kubernetes", "vertex"])
def harness(request):
    return request.getfixturevalue(f"{request.param}_harness")


def on(harness, function, **arguments):
    """What the harness gives its operator goes to the task, or else to its one target."""
    operator = harness.training(task_id="model")
    given = {name: getattr(operator, name) for name in operator.ARGUMENTS}
    own = {*operator.ARGUMENTS.keys() - TrainingOperator.ARGUMENTS.keys(), "conn_id"}
    backend = "local" if operator.conn_id == "local" else operator.CLOUD
    target = {"backend": backend, **{it: given.pop(it) for it in own}}
    return task.train(function, targets=[target], **given | {"poll_interval": 0.2} | arguments)


def fit(data: Path, epochs: int, texts: list[str]) -> dict:
    import os
    import signal
    import time
    from pathlib import Path

    import joblib
    import numpy as np
    from sklearn.neural_network import MLPClassifier

    rows = np.loadtxt(data / "train.csv", delimiter=",", dtype=int)
    saved = Path(os.environ["MLTRAIN_CHECKPOINT_DIR"], "last.joblib")
    start, model = joblib.load(saved) if saved.exists() else (0, MLPClassifier(random_state=0))
    for epoch in range(start, epochs):
        model.partial_fit(rows[:, :-1], rows[:, -1], classes=range(10))
        if epoch == 9:
            joblib.dump((epoch + 1, model), saved)
            time.sleep(3)
            os.kill(os.getpid(), signal.SIGKILL)
    joblib.dump(model, Path(os.environ["MLTRAIN_OUTPUT_DIR"], "model.joblib"))
    return {"accuracy": model.score(rows[:, :-1], rows[:, -1]), "start": start, "texts": texts}


def test_it_trains_a_model_and_resumes_after_a_kill(harness):
    data = harness.put({"train.csv": (digits.DATA / "train.csv").read_bytes()})
    train = on(harness, fit, retries=1, deferrable=True, env={"MLTRAIN_CHECKPOINT_QUIET": "0.2"})
    operator, instance = train(data, 40, AWKWARD).operator, TaskInstance()

    with pytest.raises(TrainingFailed):
        instance.run(operator)
    result = instance.run(operator)

    assert digits.score(harness.read(result["output_uri"], "model.joblib")) > 0.9
    assert result["value"] == {**result["metrics"], "start": 10, "texts": AWKWARD}
    assert result["metrics"]["accuracy"] > 0.9


def repeat(count):
    return "$(HOME) " * count


def test_a_long_value_comes_back_or_is_refused(harness, request):
    train = on(harness, repeat)

    if "kubernetes" in request.node.name:  # Its storage is a claim.
        with pytest.raises(TrainingFailed, match="may take 2 KiB unless storage= is a bucket"):
            TaskInstance().run(train(8000).operator)
        assert TaskInstance().run(train(250).operator)["value"] == repeat(250)
    else:
        assert TaskInstance().run(train(8000).operator)["value"] == repeat(8000)


def test_a_bucket_carries_what_a_pods_last_message_cannot(kubernetes_harness, s3):
    train = on(kubernetes_harness, repeat, storage=s3.new_url(), storage_conn_id=s3.conn_id)

    assert TaskInstance().run(train(8000).operator)["value"] == repeat(8000)


def test_the_value_comes_from_the_target_that_it_moved_to(full, tmp_path):  # noqa: F811
    targets = [full, Local(storage=str(tmp_path / "elsewhere"))]
    train = task.train(repeat, targets=targets, deferrable=True, poll_interval=0.1, retries=1)
    operator, instance = train(2).operator, TaskInstance()

    for result in (instance.run(operator), instance.run(operator)):
        assert (result["target"], result["value"]) == (1, repeat(2))
