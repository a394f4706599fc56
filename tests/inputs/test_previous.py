"""`PreviousOutput`, `map_key`, and checkpoints of other data."""

import shutil
from pathlib import Path

import pytest

from airflow_mltrain import PreviousOutput, TrainingFailed
from airflow_mltrain.model.errors import BadArgument, Refused
from tests.inputs.conftest import Run, model

WARM = {"inputs": {"previous": PreviousOutput()}}
GOES_ON = """
    cd "$MLTRAIN_OUTPUT_DIR"; echo x > other
    test -z "$MLTRAIN_INPUT_PREVIOUS" || cp "$MLTRAIN_INPUT_PREVIOUS/model" .
    echo "$STEP" >> model
"""
COUNTS = """
    cd "$MLTRAIN_CHECKPOINT_DIR"; test -e state || cat "$MLTRAIN_INPUT_DATA/1.csv" > state
    cp state "$MLTRAIN_OUTPUT_DIR/model"; test ! -e "$FAILS"
"""


def night(day, run=None, command=GOES_ON, **arguments):
    return (run or Run(day)).train(command, env={"STEP": day}, **WARM, **arguments)


def test_earlier_goes_by_the_logical_date_and_a_failure_does_not_count():
    assert model(night(1)) == ["1"]
    assert model(night(5)) == ["1", "5"]
    with pytest.raises(TrainingFailed):
        night(2, command=f"{GOES_ON}\nexit 1")
    assert model(night(3)) == ["1", "3"]
    assert model(night(6)) == ["1", "5", "6"]


def test_runs_with_no_logical_date_go_by_when_they_were_to_run():
    assert [model(night(step, Run())) for step in (1, 2)] == [["1"], ["1", "2"]]


def test_a_retry_keeps_its_choice_and_a_clear_chooses_again(tmp_path):
    run, once = Run(3), f"test -e {tmp_path}/tried || {{ touch {tmp_path}/tried; exit 1; }}"
    night(1)
    with pytest.raises(TrainingFailed):
        night(3, run, once + GOES_ON, retries=1)
    night(2)

    assert model(night(3, run, once + GOES_ON, retries=1)) == ["1", "3"]
    run.training.clear()
    assert model(night(3, run, once + GOES_ON, retries=1)) == ["1", "2", "3"]


FROM_A_CHECKPOINT = """
    cd "$MLTRAIN_CHECKPOINT_DIR"
    test -e state || { cat "$MLTRAIN_INPUT_PREVIOUS/model"; echo "$STEP"; } > state
    cp state "$MLTRAIN_OUTPUT_DIR/model"; test ! -e FAILS
"""


@pytest.mark.parametrize("earlier", [[], [1]])
def test_a_clear_that_chooses_another_output_does_not_resume_the_first_ones_work(earlier, tmp_path):
    run, command = Run(3), FROM_A_CHECKPOINT.replace("FAILS", str(fails := tmp_path / "fails"))
    for day in earlier:
        night(day)
    fails.touch()
    with pytest.raises(TrainingFailed):
        night(3, run, command, checkpoint_marker="state")
    fails.unlink()
    night(2)
    run.training.clear()

    assert model(night(3, run, command, checkpoint_marker="state"))[-2:] == ["2", "3"]


@pytest.mark.parametrize("step", [1, 2])
def test_a_retry_that_resumes_with_other_settings_says_so_in_its_result(step, tmp_path):
    run, command = Run(1), FROM_A_CHECKPOINT.replace("FAILS", str(fails := tmp_path / "fails"))
    fails.touch()
    with pytest.raises(TrainingFailed):
        night(1, run, command, checkpoint_marker="state", retries=1)
    fails.unlink()

    result = night(step, run, command, checkpoint_marker="state", retries=1)

    assert model(result) == ["1"]
    assert any("comes of both" in each for each in result["warnings"]) == (step == 2)


@pytest.mark.parametrize("remove", [shutil.rmtree, lambda uri: Path(uri, "model").unlink()])
def test_an_earlier_output_that_was_deleted_is_named_with_the_way_out(remove):
    night(1)
    earlier, run = Run(2), Run(3)
    remove(night(2, earlier)["output_uri"])

    with pytest.raises(Refused, match=f"{earlier.training.run_id}.* of its 2 file") as caught:
        night(3, run)

    Path(str(caught.value).split("or delete ")[1].split(" to go on")[0]).unlink()
    run.training.clear()
    assert model(night(3, run)) == ["1", "3"]


def test_an_earlier_output_that_a_later_run_overwrote_is_refused(tmp_path):
    for day in (1, 5):
        night(day, output_uri=tmp_path / "latest")

    with pytest.raises(Refused, match="overwritten"):
        night(2, output_uri=tmp_path / "latest")


def test_a_mapped_task_needs_a_key_to_go_on():
    with pytest.raises(BadArgument, match="map_key="):
        night(1, Run(1, map_index=0))


def test_of_two_items_with_one_key_the_later_is_refused():
    first, second = Run(1, map_index=0), Run(1, map_index=1)
    second.training.run_id, second.training.peers = first.training.run_id, [first.training]
    night(1, first, map_key="lyon")

    with pytest.raises(BadArgument, match="map_key='lyon' is also the key of item 0"):
        night(1, second, map_key=" lyon ")


@pytest.mark.parametrize("key", ["a/b", "..", "a\nb", "x" * 201, 1.5, ["a"]])
def test_a_key_that_is_no_name_is_refused(key):
    with pytest.raises(BadArgument, match="map_key="):
        night(1, Run(1, map_index=0), map_key=key)


@pytest.mark.parametrize("has_key", [True, False])
def test_a_store_that_moves_up_the_list_has_its_own_places_or_a_warning(
    lake, tmp_path, task_log, has_key
):
    lake.write({"s01/1.csv": b"s01", "s02/1.csv": b"s02"})

    def train(index, store):
        data = lake / store
        places = {"checkpoint_uri": tmp_path / "saved", "output_uri": tmp_path / "models"}
        key = {"map_key": store} if has_key else {}
        return Run(map_index=index).train(COUNTS, inputs={"data": data.url}, **places, **key)

    first, _ = train(0, "s01"), train(1, "s02")
    task_log.clear()
    moved = train(0, "s02")

    if has_key:
        assert (model(first), model(moved)) == (["s01"], ["s02"])
        assert moved["output_uri"] == f"{tmp_path}/models/s02"
    assert any("trained on other data in data" in line for line in task_log) is not has_key


def test_a_finished_checkpoint_and_new_data_get_a_warning_with_both_causes(
    lake, tmp_path, task_log
):
    arguments = {"inputs": {"data": lake.url}, "checkpoint_uri": tmp_path / "saved"}
    Run().train(COUNTS, **arguments)
    lake.write({"1.csv": b"new"})

    Run().train(COUNTS, **arguments)

    (warning,) = [line for line in task_log if "publish that model untrained" in line]
    assert "has finished and was trained on other data" in warning


@pytest.mark.parametrize("has_own_place", [False, True])
@pytest.mark.parametrize(
    ("rows", "mode", "state"),
    [(b"1\n", "auto", "1"), (b"2\n", "auto", "2"), (b"2\n", "always", "1")],
)
def test_a_clear_resumes_only_on_the_same_data(
    lake, staged, tmp_path, task_log, rows, mode, state, has_own_place
):
    run, fails = Run(), tmp_path / "fails"
    arguments = {"inputs": {"data": staged.url}, "env": {"FAILS": str(fails)}, "resume_mode": mode}
    arguments |= {"checkpoint_uri": tmp_path / "saved"} if has_own_place else {}
    run.stage(lake, staged)
    fails.touch()
    with pytest.raises(TrainingFailed):
        run.train(f"({COUNTS}) || {{ sleep 0.2; exit 1; }}", **arguments)
    fails.unlink()
    run.stage(lake.write({"1.csv": rows}), staged)
    run.training.clear()

    assert model(run.train(f"({COUNTS}) || {{ sleep 0.2; exit 1; }}", **arguments)) == [state]
    assert any("mltrain: Restored" in line for line in task_log) is (state == "1")
    assert any("trained on other data" in line for line in task_log) is (rows == b"2\n")


@pytest.mark.parametrize("is_staged", [False, True])
def test_a_cache_that_the_script_leaves_in_its_input_costs_no_checkpoint(
    lake, staged, tmp_path, task_log, is_staged
):
    run, fails = Run(), tmp_path / "fails"
    data = run.stage(lake, staged)["return_value"] if is_staged else lake.url
    command = f'touch "$MLTRAIN_INPUT_DATA/labels.cache"; {COUNTS}'
    arguments = {"inputs": {"data": data}, "env": {"FAILS": str(fails)}}
    fails.touch()
    with pytest.raises(TrainingFailed):
        run.train(f"({command}) || {{ sleep 0.2; exit 1; }}", **arguments)
    fails.unlink()
    run.training.clear()

    run.train(f"({command}) || {{ sleep 0.2; exit 1; }}", **arguments)

    assert any("mltrain: Restored" in line for line in task_log)
    assert any("trained on other data" in line for line in task_log) is not is_staged
