"""The last and the best value, which pick a sweep's winner, from files as scripts leave them."""

import json
import pickle
import time
from itertools import count

import pytest

from airflow_mltrain.launcher.protocol import paths
from tests.launcher.conftest import at
from tests.launcher.curves import stored_curves
from tests.launcher.events import hyperparameters, scalar, text

EVENTS = "events.out.tfevents.1.host"
# A checkpoint is stored only after all metrics are read.
WRITER = """
import pickle
for number, files in enumerate(pickle.loads(Path({!r}).read_bytes())):
    if number:
        put(saved / f"step-{{number}}/done")
        while len(list(Path({!r}).rglob("*.v1.jsonl"))) < number: time.sleep(0.02)
    for name, content in files.items():
        (file := Path(out, name)).parent.mkdir(parents=True, exist_ok=True)
        with file.open("wb" if name.endswith(".json") else "ab") as opened:
            opened.write(content if isinstance(content, bytes) else content.encode())
        time.sleep(0.01)
"""


@pytest.fixture
def train(task, tmp_path):
    """Give the report of a script that writes each dict of files once those before it are read."""

    def run(*stages, **fields):
        (plan := tmp_path / "stages").write_bytes(pickle.dumps(stages))
        trainer = WRITER.format(str(plan), str(task.records)) + "put(out / 'model.bin')"
        return task.run(trainer, checkpoint_marker="step-*/done", **fields).succeeds().report

    return run


@pytest.fixture
def events():
    """Give a function that writes one tag's values, each later than all before."""
    clock = count(time.time() + 600, 0.001)

    def write(tag, values, first=0):
        return b"".join(scalar(tag, n, y, at=next(clock)) for n, y in enumerate(values, first))

    return write


def state(*losses):
    history = [{"eval_loss": loss, "step": step} for step, loss in enumerate(losses, 1)]
    return json.dumps({"log_history": history})


def last_and_range(report, name):
    return report.metrics[name], report.metric_ranges[name]


def test_what_hugging_face_saves_with_save_metrics_is_the_last_value(train, task):
    report = train(
        {
            "trainer_state.json": state(3, 4, 5),
            "eval_results.json": json.dumps({"epoch": 3, "eval_loss": 3, "perplexity": 20}),
            "test_results.json": json.dumps({"passed": 7}),
        }
    )

    assert report.metrics == {"step": 3, "eval_loss": 3, "perplexity": 20}
    assert stored_curves(task).axis == "step"


def test_an_evaluation_after_the_training_counts_though_the_state_was_read_first(
    train, task, events
):
    during = text("args", "per_device_train_batch_size") + events("eval/loss", [3, 5], 1)
    files = {f"runs/{EVENTS}": during, f"runs/{EVENTS}.2": events("eval/loss", [2], 2)}

    report = train({"trainer_state.json": state(3, 5)}, files)
    (task.records / paths.result("g1")).unlink()
    with_nothing_left_to_do = train(job="job-2")

    for each in (report, with_nothing_left_to_do):
        assert last_and_range(each, "eval_loss") == (2, [2, 5])


@pytest.mark.parametrize("writer", ["add_hparams", "Lightning's log_hyperparams"])
def test_a_value_given_with_the_hyperparameters_counts_only_for_want_of_another(
    train, events, writer
):
    declared, given = hyperparameters("loss", "score"), events("loss", [0]) + events("score", [7])
    opening, curve = text("note", ""), events("loss", [5, 3, 4], 1)
    files = {
        "add_hparams": {f"run/1.5/{EVENTS}": declared + given, f"run/{EVENTS}": opening + curve},
        "Lightning's log_hyperparams": {f"run/{EVENTS}": given + declared + curve},
    }

    report = train(files[writer])

    assert (report.metrics, report.metric_ranges["loss"]) == (
        {"step": 3, "loss": 4, "score": 7},
        [3, 5],
    )


def test_folds_are_one_curve_however_much_of_them_waits_to_be_read(train, events):
    files = {f"fold0/{EVENTS}": events("loss", [*[5] * 9000, 1])}
    files[f"fold1/{EVENTS}"] = events("loss", [4, 3])
    files["fold0.csv"] = "epoch,l_loss\n" + "".join(f"{n},5\n" for n in range(30_000))
    files["fold1.csv"] = "epoch,l_loss\n0,3\n"

    report = train(files)

    assert report.metric_ranges == {"loss": [1, 5], "l_loss": [3, 5]}
    assert (report.metrics["loss"], report.metrics["l_loss"]) == (3, 3)


def test_a_table_for_each_split_gives_a_metric_for_each(train):
    header = "epoch\tloss\n"

    report = train({"train.log": f"{header}0\t1\n", "val.log": f"{header}0\t9\n"})

    assert report.metric_ranges == {"loss": [1, 1], "val/loss": [9, 9]}


def test_two_tables_that_grow_side_by_side_do_not_take_turns_at_the_last_value(train):
    first = {"actor.csv": "epoch,loss\n0,1\n", "critic.csv": "epoch,loss\n0,9\n"}

    report = train(first, {"critic.csv": "1,8\n"}, {"actor.csv": "1,2\n"})

    assert report.metrics == {"epoch": 1, "loss": 8, "actor/loss": 2}


def test_a_run_that_is_named_after_a_tag_leaves_the_tag_as_it_is(train, events):
    assert train({f"runs/loss_mse/{EVENTS}": events("loss", [1])}).metric_ranges == {"loss": [1, 1]}


def test_a_step_that_goes_back_within_a_start_takes_nothing_from_the_best(train, events):
    # A count within the epoch, of which every hundredth of the whole training is reported.
    curve = events("loss", [5, 4, 1], 30) + events("loss", [3], 31)

    assert last_and_range(train({EVENTS: curve}), "loss") == (3, [1, 5])


def test_a_warm_start_that_copies_its_input_reports_only_its_own_values(train, tmp_path):
    old = {
        "trainer_state.json": state(0.2, 0.1),
        "checkpoint-1/trainer_state.json": state(0.2),
        "history.csv": "epoch,loss\n0,0.1\n",
        "test_results.json": json.dumps({"test_loss": 0.1}),
    }
    ((model := tmp_path / "earlier/model") / "checkpoint-1").mkdir(parents=True)
    for name, content in old.items():
        (model / name).write_text(content)
    new = {
        "checkpoint-3/trainer_state.json": state(0.2, 0.1, 5),
        "history.csv": "1,5\n",
    }

    report = train(
        {**old, "log.csv": "epoch,own_loss\n0,1\n"}, new, inputs={"earlier": at(model.parent)}
    )

    assert report.metric_ranges == {"own_loss": [1, 1], "loss": [5, 5], "eval_loss": [5, 5]}
