"""`dags/finetune_gpt2.py`, through Airflow, with a tiny model in place of the Hub's."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.network import GUARD_FOLDER
from tests.trainers import environment

pytestmark = pytest.mark.timeout(2400)


def test_the_example_fine_tunes_and_leaves_a_model_without_its_checkpoints(run_example, tmp_path):
    make_model = [environment.PYTHON, environment.NODE / "tiny_model.py", tmp_path]
    subprocess.run(make_model, env={**os.environ, **environment.OFFLINE}, check=True)
    # As in an Airflow that has the libraries installed.
    path = [GUARD_FOLDER, environment.libraries()]

    run = run_example(
        "finetune_gpt2.py",
        conf={"model": str(tmp_path)},
        env={"PYTHONPATH": os.pathsep.join(map(str, path))},
    )

    assert run.states == {"stage": "success", "finetune": "success"}
    output = Path(run.returned["finetune"]["output_uri"])
    names = {path.name for path in output.iterdir()}
    assert {"config.json", "model.safetensors", "tokenizer.json"} <= names
    assert not [name for name in names if name.startswith("checkpoint-")]
    first, *_, last = map(float, re.findall(r"'eval_loss': '([\d.]+)'", run.output))
    assert last < first
