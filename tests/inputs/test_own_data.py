"""A training gets the data that its own run staged, or fails and says why."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from airflow_mltrain import Input, TrainingFailed
from tests.inputs.conftest import LISTS, Run, model
from tests.support.servers import eventually
from tests.support.tasks import is_final


def test_a_window_that_another_run_has_moved_fails_until_it_is_staged_again(lake, staged):
    first, second = Run(), Run()
    first.stage(lake, staged, include=["1.csv", "2.csv"])
    second.stage(lake, staged, include=["2.csv", "3.csv"])

    with pytest.raises(TrainingFailed, match=second.training.run_id) as caught:
        first.train(inputs={"data": staged.url})

    assert is_final(caught.value)
    assert "Give each run a place of its own" in str(caught.value)
    assert model(second.train(inputs={"data": staged.url})) == ["2.csv:2", "3.csv:3"]
    first.stage(lake, staged, include=["1.csv", "2.csv"])
    first.training.clear()
    assert model(first.train(inputs={"data": staged.url})) == ["1.csv:1", "2.csv:2"]


def test_a_change_while_the_command_reads_in_place_fails_it(lake, staged, tmp_path):
    first, started = Run(), tmp_path / "started"
    first.stage(lake, staged, include="1.csv")
    waits = f"touch {started}; while test -e {started}; do sleep 0.05; done; {LISTS}"
    with ThreadPoolExecutor() as thread:
        training = thread.submit(first.train, waits, inputs={"data": staged.url})
        eventually(started.exists)
        # Even one that is undone by the end.
        for name in ("2.csv", "1.csv"):
            Run().stage(lake, staged, include=name)
        started.unlink()

        with pytest.raises(TrainingFailed, match="while the command was reading it"):
            training.result()


def test_what_leaves_the_input_as_it_was_fails_nothing(lake, staged):
    first = Run()
    first.stage(lake, staged, include=["1.csv", "2.csv"])
    Run().stage(lake, staged, include=["1.csv", "2.csv"])
    Run().stage(lake, staged, include=["1.csv", "3.csv"])

    result = first.train(
        "cat $MLTRAIN_INPUT_A $MLTRAIN_INPUT_B/* > $MLTRAIN_OUTPUT_DIR/model",
        inputs={"a": f"{staged.url}/1.csv", "b": Input(staged.url, include="1.*")},
    )

    assert model(result) == ["1", "1"]


def test_several_stages_of_one_run_fill_one_destination(lake, staged):
    run = Run()
    for name in ("1.csv", "2.csv"):
        run.stage(lake, staged, task_id=f"stage_{name}", include=name)

    assert model(run.train(inputs={"data": staged.url})) == ["1.csv:1", "2.csv:2"]


def test_what_only_other_runs_staged_is_taken_as_it_is(lake, staged):
    for name in ("1.csv", "2.csv"):
        Run().stage(lake, staged, include=[name, "5.csv"])

    assert model(Run().train(inputs={"data": staged.url})) == ["2.csv:2", "5.csv:5"]


def test_a_stage_says_whether_it_changed_the_content_and_the_result_repeats_which(lake, staged):
    first, again = Run().stage(lake, staged), Run().stage(lake, staged)
    run = Run()
    changed = run.stage(lake.write({"1.csv": b"9\n"}), staged)

    assert [each["changed"] for each in (first, again, changed)] == [True, False, True]
    assert first["fingerprint"] == again["fingerprint"] != changed["fingerprint"]
    assert changed["return_value"] == staged.url
    described = {"url": staged.url, "fingerprint": changed["fingerprint"]}
    assert run.train(inputs={"data": staged.url})["inputs"] == {"data": described}


def test_two_sources_of_one_name_get_a_warning(lake, staged, task_log):
    run, other = Run(), (lake / "../other").write({"1.csv": b"other"})
    run.stage(lake, staged, task_id="one")
    run.stage(other, staged, task_id="other")

    assert any(f"overwrites '1.csv', which came from {lake.url}" in line for line in task_log)


@pytest.mark.parametrize("part", ["", "/set", "/set/1.csv"])
def test_the_rule_holds_where_a_mount_gives_the_place_another_name(lake, staged, tmp_path, part):
    first, second = Run(), Run()
    first.stage(lake, staged, include="1.csv")
    second.stage(lake.write({"1.csv": b"9\n"}), staged, include="1.csv")
    (tmp_path / "mount").symlink_to(staged.path.parent)
    arguments = {"command": "true", "inputs": {"data": f"{tmp_path}/mount{part}"}}

    with pytest.raises(TrainingFailed, match=second.training.run_id):
        first.train(**arguments)
    assert second.train(**arguments)["state"] == "succeeded"


@pytest.mark.parametrize("other", ["set/1.csv", "set/more", ""], ids=["file", "in", "around"])
def test_a_stage_to_a_place_in_ours_or_around_it_counts_only_if_it_came_later(lake, staged, other):
    first, second = Run(), Run()
    elsewhere = (lake / "../other").write({"set/1.csv": b"9\n"})
    theirs = elsewhere / (other if other.endswith("csv") else ""), staged / ".." / other
    first.stage(lake, staged, include="1.csv")
    second.stage(*theirs)

    with pytest.raises(TrainingFailed, match=second.training.run_id):
        first.train(inputs={"data": staged.url})

    (third := Run()).stage(lake, staged, include=["1.csv", "2.csv"])
    assert model(third.train(inputs={"data": staged.url}))[:2] == ["1.csv:1", "2.csv:2"]


def test_a_file_of_the_same_size_from_another_writer_changes_the_fingerprint(lake, staged):
    Run().stage(lake, staged)
    before = Run().train(inputs={"data": staged.url})
    staged.write({"1.csv": b"9\n"})

    assert Run().train(inputs={"data": staged.url})["inputs"] != before["inputs"]


def test_a_task_between_may_remove_files_and_the_log_names_them(lake, staged, task_log):
    (run := Run()).stage(lake, staged, include=["1.csv", "2.csv"])
    staged.remove("2.csv")

    assert model(run.train(inputs={"data": staged.url})) == ["1.csv:1"]
    assert any("lost files since they were staged: 2.csv" in line for line in task_log)
