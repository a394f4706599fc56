"""A GPU that does not work is told where people look: the log, the result and the page."""

import logging

from airflow_mltrain import SubmitBatchTask
from tests.azure_batch.runs import Run
from tests.support.nvidia import NO_DRIVER, put_nvidia_smi
from tests.support.tasks import TaskInstance


def test_a_green_task_on_a_node_with_no_driver_says_so(azure_batch, tmp_path, caplog):
    put_nvidia_smi(tmp_path / "bin", gpus=0)
    azure_batch.agent.path.append(tmp_path / "bin")
    pool, task = Run().provision(machine="Standard_NC24ads_A100_v4").compute, TaskInstance()

    result = task.run(SubmitBatchTask(task_id="train", compute=pool, command="true"))

    [warning] = result["warnings"]
    assert warning.startswith("GPU NOT USABLE")
    assert NO_DRIVER in warning
    assert task.xcoms["mltrain_progress"]["warnings"] == [warning]
    loud = [each.getMessage() for each in caplog.records if each.levelno == logging.WARNING]
    assert loud[-1] == warning
