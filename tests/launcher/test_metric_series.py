"""A real launcher's metrics, through kills, retries and clears."""

import json
import signal

import pytest

from airflow_mltrain import best_trial
from airflow_mltrain.launcher.metrics.series import Series
from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.launcher.stores import open_store
from airflow_mltrain.model.results import best_of
from tests.launcher.conftest import at
from tests.launcher.curves import logged_curves, stored_curves

REPORT = """
def report(**row):
    with open(env["MLTRAIN_METRICS_FILE"], "a") as file: print(json.dumps(row), file=file)
"""
FIRST = f"""{REPORT}
for step, loss in enumerate([5, 4, 0.1, 9]): report(step=step, loss=loss)
put(saved / "step-1/weights"); put(saved / "step-1/done")
"""
SECOND = f"{REPORT}\nfor step in (2, 3, 4): report(step=step, loss=5 - step)"
MARKED = {"checkpoint_marker": "step-*/done"}
WHOLE = [(0, 5), (1, 4), (2, 3), (3, 2), (4, 1)]


def stored_rows(task, generation="g1"):
    return list(
        map(json.loads, (task.records / paths.metrics(generation)).read_text().splitlines())
    )


@pytest.mark.parametrize("generation", ["g1", "g2"], ids=["retry", "clear"])
def test_the_curve_is_whole_after_a_kill_and_replaced_steps_are_not_the_best(task, generation):
    task.start(FIRST + "hang()", **MARKED).until("Stored checkpoint").stop(signal.SIGKILL)

    run = task.run(SECOND, job="job-2", generation=generation, **MARKED).succeeds()

    for curves in (stored_curves(task), logged_curves(run.log)):
        assert (curves.points, curves.resumes) == ({"loss": WHOLE}, {"loss": [2]})
    assert run.report.metric_ranges == {"loss": [1, 5]}
    assert [row["step"] for row in stored_rows(task, generation)] == [0, 1, 2, 3, 2, 3, 4]


def test_a_cleared_task_that_starts_afresh_has_only_its_own_curve(task):
    task.run(FIRST, **MARKED).succeeds()

    task.run(SECOND, job="job-2", generation="g2", **MARKED).succeeds()

    assert (stored_curves(task).points, stored_curves(task).resumes) == ({"loss": WHOLE[2:]}, {})


def test_a_retry_has_the_metrics_of_a_release_that_kept_no_chunks(task):
    (task.records / "g1").mkdir(parents=True)
    (task.records / "g1/metrics.jsonl").write_text('{"step": 1, "loss": 4, "old": 1}\n{"torn')
    task.run("sys.exit(1)", job="job-2", earlier_attempts=1)

    run = task.run(SECOND, job="job-3", earlier_attempts=2).succeeds()

    assert run.report.metrics == {"step": 4, "loss": 1, "old": 1}
    assert stored_curves(task).points["loss"] == WHOLE[1:]


def test_a_chunk_holds_only_what_is_new_and_a_duplicates_are_not_mixed_in(tmp_path):
    record = open_store(at(tmp_path / "record"), "rclone")

    def series(instance):
        (folder := tmp_path / str(len(list(tmp_path.iterdir())))).mkdir()
        return Series(str(folder), "g1", instance)

    for instance in "ab":
        writer = series(instance)
        for rows in ([("file", {instance: 1})], [], [("file", {instance: 2})]):
            writer.add(rows)
            writer.store_chunk(record, attempt=1)
    (reader := series("b")).fetch(record, "g1")

    assert [entry.size for entry in record.list().values()] == [len('["file", {"a": 1}]\n')] * 4
    assert [row for _, row in reader.rows()] == [b'{"b": 1}', b'{"b": 2}']


def test_frameworks_files_are_found_in_all_three_folders_and_not_in_the_inputs(task, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/history.csv").write_text("epoch,shipped_loss\n0,1\n")
    trainer = r"""
        for name, folder in dict(a="deep/er", b=out, c=saved, d=env["MLTRAIN_INPUT_DATA"]).items():
            put(Path(folder, "history.csv"), f"epoch,{name}_loss\n0,1\n")
    """
    (data := tmp_path / "data").mkdir()

    run = task.run(trainer, code=at(tmp_path / "code"), inputs={"data": at(data)}).succeeds()

    assert run.report.metrics == {"epoch": 0, "a_loss": 1, "b_loss": 1, "c_loss": 1}


def test_a_metric_that_the_result_has_no_room_for_is_named_in_a_warning(task):
    trainer = REPORT + "report(**{f'class_{n}': 1 for n in range(1000)}); report(val_acc=0.9)"

    (warning,) = task.run(trainer).succeeds().report.warnings

    assert "val_acc" in warning
    assert stored_rows(task)[-1] == {"val_acc": 0.9}


def test_a_file_too_large_to_read_holds_up_no_stop_and_still_gives_its_last_value(task):
    trainer = r"""
        with open(env["MLTRAIN_METRICS_FILE"], "w") as file:
            file.seek(2**40); file.write('\n{"loss": 1}\n')
        hang()
    """

    report = task.start(trainer).until("waiting").stop().fails("preempted").report

    assert report.metrics == {"loss": 1}
    assert any("than could be read in time" in warning for warning in report.warnings)


def test_a_record_that_takes_no_metrics_does_not_fail_the_training(task):
    (task.records / "g1").mkdir(parents=True)
    (task.records / paths.metric_chunks("g1")).touch()

    assert task.run(FIRST, **MARKED).succeeds().report.metrics == {"step": 3, "loss": 9}


def test_the_best_of_each_metric_goes_by_its_name_and_can_pick_the_trial():
    def trial(last, lowest):
        return {"version": 1, "metrics": {"loss": last}, "metric_ranges": {"loss": [lowest, last]}}

    trials = [trial(0.5, 0.4), trial(0.9, 0.1)]

    assert best_of({"loss": [1, 2], "acc": [1, 2], "lr": [1, 2]}) == {"loss": 1, "acc": 2}
    assert best_trial(trials, "loss") == trials[0]
    assert best_trial(trials, "loss", at="best") == trials[1]
    with pytest.raises(ValueError, match="has only the last"):
        best_trial([{"version": 1, "metrics": {"loss": 1}}], "loss", at="best")
