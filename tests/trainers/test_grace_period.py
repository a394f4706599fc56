"""torchrun has a time limit of its own for workers that it stops."""

import copy
import time
from pathlib import Path

from airflow_mltrain.lifecycle.handle import JobHandle
from tests.support.tasks import TaskInstance
from tests.trainers import environment


def test_a_torchrun_worker_gets_a_grace_period_of_over_30_s_for_its_save(
    local_harness, torchrun, tmp_path
):
    operator = local_harness.training(
        task_id="train",
        code=str(Path(__file__).with_name("scripts") / "slow_to_stop"),
        command=[
            *torchrun,
            "train.py",
            "--resume=$MLTRAIN_RESUME_FROM",
            f"--ready={tmp_path}/ready",
        ],
        env=environment.variables(home=tmp_path),
        output_dir="model",
        checkpoint_dir="checkpoints",
        grace_period="1m",
        poll_interval=1,
    )
    context = TaskInstance().context(operator)
    submitted = copy.copy(context["task"])
    submitted.wait = False
    handle = JobHandle.from_json("job", submitted.execute(context))
    while not (tmp_path / "ready").exists():
        time.sleep(0.1)

    local_harness.preempt(handle.job)
    result = context["task"].execute(context)

    assert local_harness.read(result["output_uri"], "resumed_at") == b"7"
