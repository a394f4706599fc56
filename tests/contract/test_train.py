"""`Train` keeps the promises with each backend as its target."""

import pytest

from airflow_mltrain import Train, TrainingFailed
from airflow_mltrain.operators.training import TrainingOperator
from tests.support.tasks import TaskInstance

SCRIPT = """
import os, pathlib, sys
pathlib.Path(os.environ["MLTRAIN_OUTPUT_DIR"], "model").write_text(os.environ["WHERE"])
print('{"loss": 0.5}', file=open(os.environ["MLTRAIN_METRICS_FILE"], "a"), flush=True)
sys.exit(int(os.environ["MLTRAIN_ATTEMPT"]) < int(os.environ["GOOD_ATTEMPT"]))
"""


def train(harness, good_attempt=1, **arguments):
    """What the harness gives its operator goes to the task, or else to its one target."""
    operator = harness.training(task_id="model", command="true")
    given = {name: getattr(operator, name) for name in operator.ARGUMENTS}
    own = {*operator.ARGUMENTS.keys() - TrainingOperator.ARGUMENTS.keys(), "conn_id"}
    backend = "local" if operator.conn_id == "local" else operator.CLOUD
    target = {"backend": backend, "env": {"WHERE": backend}, **{it: given.pop(it) for it in own}}
    given |= {
        "command": ["python", "-c", SCRIPT],
        "env": {"WHERE": "nowhere", "GOOD_ATTEMPT": good_attempt},
        "poll_interval": 0.2,
    }
    return Train(task_id="train", targets=[target], **given | arguments), backend


def test_train_runs_on_the_backend_with_what_its_target_sets(harness):
    operator, backend = train(harness)

    result = TaskInstance().run(operator)

    assert harness.read(result["output_uri"], "model") == backend.encode()
    assert (result["target"], result["metrics"], result["attempts"]) == (0, {"loss": 0.5}, 1)


def test_a_failed_trainer_fails_the_try_and_a_retry_trains_again(harness):
    (operator, _), instance = train(harness, good_attempt=2, retries=2), TaskInstance()

    with pytest.raises(TrainingFailed, match="exit_code"):
        instance.run(operator)
    result = instance.run(operator)

    assert result["attempts"] == 2
    assert instance.run(operator)["attempts"] == 2
