"""A stock Hugging Face script goes from one storage to another."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from airflow_mltrain import Train
from airflow_mltrain.targets import Local, Vertex
from tests.support.servers import REPOSITORY, eventually
from tests.support.tasks import TaskInstance
from tests.trainers import environment
from tests.trainers.cases import HUGGING_FACE

STEPS = 600


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_hugging_face_resumes_in_another_storage_with_the_same_weights(
    vertex, vertex_harness, local_root, new_folder, tmp_path, task_log
):
    text = (REPOSITORY / "LICENSE").read_bytes()
    (tmp_path / "data").mkdir()
    (tmp_path / "data/train.txt").write_bytes(text)
    arguments = HUGGING_FACE.arguments()
    arguments["command"][0] = str(environment.PYTHON)
    arguments["hyperparameters"] |= {"max_steps": STEPS, "save_steps": 20, "logging_steps": 20}
    arguments |= {
        "image": "python:3.12-slim",
        "storage": vertex_harness.storage,
        "inputs": {"data": vertex_harness.put({"train.txt": text})},
        "env": {**environment.variables(home=new_folder()), "TMPDIR": str(new_folder())},
        "poll_interval": 1,
    }
    here = Local(inputs={"data": str(tmp_path / "data")})
    calm, moved = TaskInstance(), TaskInstance()
    expected = calm.run(Train(task_id="train", targets=[here], **arguments))

    with ThreadPoolExecutor(1) as thread:
        operator = Train(task_id="train", targets=[Vertex(spot=True), here], **arguments)
        running = thread.submit(moved.run, operator)
        saves = "**/mltrain-checkpoints/*/000003-*.json"
        eventually(lambda: running.done() or any(vertex.storage.mount.glob(saves)), 300, 0.1)
        vertex.jobs.no_capacity = True
        vertex.jobs.all[-1].preempt(grace=0)
        result = running.result()

    assert (result["target"], result["attempts"], result["warnings"]) == (1, 2, [])
    model = vertex_harness.read(result["output_uri"], HUGGING_FACE.model)
    assert model == (tmp_path / expected["output_uri"] / HUGGING_FACE.model).read_bytes()
    curves, whole = (each.xcoms["mltrain_progress"]["curves"] for each in (moved, calm))
    assert curves["points"]["loss"] == whole["points"]["loss"]
    assert 0 < curves["resumes"]["loss"][0] < STEPS
    assert not [line for line in task_log if "other data" in line]
