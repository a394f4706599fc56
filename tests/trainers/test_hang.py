"""A real collective that hangs, under torchrun."""

from pathlib import Path

import pytest

from airflow_mltrain import TrainingFailed
from airflow_mltrain.testing import run
from tests.trainers import environment


@pytest.mark.slow
def test_a_hung_collective_is_stopped_and_the_error_shows_each_ranks_line(
    local_harness, torchrun, tmp_path
):
    operator = local_harness.training(
        task_id="train",
        code=str(Path(__file__).with_name("scripts") / "deadlock"),
        command=[*torchrun, "train.py"],
        env=environment.variables(home=tmp_path),
        nodes=2,
        stall_timeout=30,
        poll_interval=1,
    )

    with pytest.raises(TrainingFailed) as caught:
        run(operator)

    assert caught.value.reason == "stalled"
    assert "rank 0: train.py, line 11, in <module>: dist.all_reduce(gradient)" in str(caught.value)
    assert "rank 1: train.py, line 13, in <module>: dist.recv(gradient, src=0)" in str(caught.value)
