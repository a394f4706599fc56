"""A script that knows nothing of ours gets its flags, and loses no work, on every backend."""

import json
import re

import pytest

from airflow_mltrain import TrainingFailed
from tests.contract.test_training import AWKWARD

SAYS_WHAT_IT_GOT = """
import json, os, pathlib, sys
ours = {name[8:]: value for name, value in os.environ.items() if name.startswith("MLTRAIN_")}
rank, out = ours["NODE_RANK"], pathlib.Path(sys.argv[2])
(out / f"shard-{rank}.json").write_text(json.dumps([sys.argv[1:], ours]))
"""
SAVES_A_STEP_AND_ABORTS = """
import os, pathlib, resource, sys
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
print("resumes from", sys.argv[1:], flush=True)
pathlib.Path("saves/step-7").mkdir(parents=True)
pathlib.Path("saves/step-7/weights.npy").write_text("seven")
pathlib.Path("saves/step-7/done").touch()
pathlib.Path("saves/step-8").mkdir()
pathlib.Path("saves/step-8/weights.npy").write_text("half")
pathlib.Path("out").mkdir(exist_ok=True)
pathlib.Path("out/model.bin").write_text("trained")
os.abort()
"""
NEEDS_A_CHECKPOINT = """
import shutil, sys
print("resumes from", sys.argv[1:], flush=True)
shutil.copy(sys.argv[2] + "/weights.npy", "out/model.bin")
"""


def test_every_rank_gets_the_flags_and_variables_and_its_output_is_kept(task):
    values = {"lr": 2e-5, "fp16": True, "skip": None, "sizes": [1, 2], "text": "|".join(AWKWARD)}
    task.instance.map_index = 3

    result = task.run(
        command=[
            *("python", "-c", SAYS_WHAT_IT_GOT, "--out", "$MLTRAIN_OUTPUT_DIR"),
            *("--resume", "$MLTRAIN_RESUME_FROM", "--logs=$MLTRAIN_CHECKPOINT_DIR/logs"),
        ],
        hyperparameters=values,
        nodes=2,
    )

    assert (result["hyperparameters"], result["output_is_checkpoint"]) == (values, False)
    for rank in "01":
        flags, ours = json.loads(task.harness.read(result["output_uri"], f"shard-{rank}.json"))
        assert flags == [
            *("--out", ours["OUTPUT_DIR"], f"--logs={ours['CHECKPOINT_DIR']}/logs"),
            *("--lr=2e-05", "--fp16", "--sizes", "1", "2", f"--text={values['text']}"),
        ]
        assert json.loads(ours["HYPERPARAMETERS"]) == values
        which = [ours[name] for name in ("DAG_ID", "TASK_ID", "RUN_ID", "MAP_INDEX", "NUM_NODES")]
        assert which == ["tests", "train", task.instance.run_id, "3", "2"]
        assert len(ours["HOSTS"].split(",")) == 2
        assert "RESUME_FROM" not in ours


def test_a_bare_command_gets_its_hyperparameters_too(task, task_log):
    script = "import os, sys; print(*sys.argv[1:], os.environ['MLTRAIN_HYPERPARAMETERS'], sep='|')"

    task.run(
        command=["python", "-c", script],
        hyperparameters={"optim.lr": 0.1, "name": "a $(HOME)"},
        flag_format="{name}={value}",
        launcher=False,
        storage=None,
    )

    (line,) = [line for line in task_log if line.startswith("optim.lr")]
    *flags, variable = line.split("|")
    assert flags == ["optim.lr=0.1", "name=a $(HOME)"]
    assert json.loads(variable) == {"optim.lr": 0.1, "name": "a $(HOME)"}


def test_with_no_model_beside_them_the_newest_checkpoint_is_the_output(task, tmp_path):
    (tmp_path / "train.py").write_text(
        "import pathlib\n"
        "for step in ('9', '10'):\n"
        "    (folder := pathlib.Path(f'out/checkpoint-{step}')).mkdir(parents=True)\n"
        "    (folder / 'pytorch_model.bin').write_text(step)\n"
        "    (folder / 'trainer_state.json').write_text('{}')\n"
    )

    result = task.run(
        command=["python", "train.py"],
        code=tmp_path / "train.py",
        output_dir="out",
        checkpoint_dir="out",
    )

    assert result["output_is_checkpoint"] is True
    assert task.harness.read(result["output_uri"], "pytorch_model.bin") == b"10"


def test_a_crash_keeps_the_model_and_no_clear_deletes_the_checkpoint(task, task_log, tmp_path):
    def after_a_clear(script, **arguments):
        task.instance.clear()
        task_log.clear()
        (tmp_path / "train.py").write_text(script)
        return task.run(
            command=["python", "train.py", "--resume", "$MLTRAIN_RESUME_FROM"],
            code=tmp_path / "train.py",
            output_dir="out",
            checkpoint_dir="saves",
            checkpoint_marker="step-*/done",
            **arguments,
        )

    with pytest.raises(TrainingFailed) as caught:
        after_a_clear(SAVES_A_STEP_AND_ABORTS)
    kept = re.findall(r"^Checkpoint .* of its output are kept in (\S+)\.$", str(caught.value), re.M)
    assert (caught.value.reason, len(kept)) == ("exit_code", 1)
    assert task.harness.read(kept[0], "model.bin") == b"trained"

    with pytest.raises(TrainingFailed, match="No checkpoint is stored"):
        after_a_clear(NEEDS_A_CHECKPOINT)
    assert "resumes from []" in task_log
    assert any(line.startswith("mltrain") and 'resume_mode="always"' in line for line in task_log)

    result = after_a_clear(NEEDS_A_CHECKPOINT, resume_mode="always")
    assert task.harness.read(result["output_uri"], "model.bin") == b"seven"


def test_resume_mode_never_starts_afresh_where_a_retry_would_resume(task):
    script = """
        report(found=len(os.listdir(checkpoints)), attempt=attempt)
        (checkpoints / "epoch").write_text("3")
        sys.exit(attempt == 1)
    """
    with pytest.raises(TrainingFailed):
        task.run(script, resume_mode="never")

    assert task.run(script, resume_mode="never")["metrics"] == {"found": 0, "attempt": 2}
