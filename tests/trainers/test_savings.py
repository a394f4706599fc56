"""`cache` and `early_stop` around Hugging Face's stock `Trainer`, which knows of neither."""

from pathlib import Path

import pytest

from airflow_mltrain import Train, best_trial
from airflow_mltrain.operators.failing import exceptions
from airflow_mltrain.targets import Local
from tests.support.tasks import trials
from tests.trainers import environment

pytestmark = pytest.mark.timeout(1200)

COMMAND = [
    *(str(environment.PYTHON), "train.py", "--train_file=$MLTRAIN_INPUT_TEXT"),
    *("--output_dir=out", "--logging_steps=10", "--save_steps=50", "--disable_tqdm=true"),
]


def test_a_nightly_sweep_trains_only_what_is_hopeful_and_new(local_root, tmp_path):
    (text := tmp_path / "train.txt").write_text("Rain in the west, and sun in the east. " * 50)

    def trial(**hyperparameters):
        return Train(
            task_id="trial",
            targets=[Local()],
            code=Path(__file__).with_name("scripts") / "hugging_face",
            command=COMMAND,
            hyperparameters=hyperparameters,
            env=environment.variables(tmp_path),
            inputs={"text": text},
            output_dir="out",
            checkpoint_dir="out",
            cache=True,
            early_stop="loss",
            poll_interval=0.5,
        )

    def night():
        good, poor = trials(2)
        result = good.run(trial(learning_rate=1e-2, max_steps=100))
        with pytest.raises(exceptions.AirflowSkipException):
            poor.run(trial(learning_rate=1e-9, max_steps=1_000_000))
        assert best_trial([result, poor.xcoms["return_value"]], "loss") == result
        assert Path(result["output_uri"], "model.safetensors").is_file()
        return result

    first, second = night(), night()
    text.write_text("Snow in the north. " * 100)
    third = night()

    assert [each["cached"] for each in (first, second, third)] == [False, True, False]
    assert first["output_uri"] == second["output_uri"] != third["output_uri"]
