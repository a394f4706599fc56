"""What snapshots hold, which are kept, and which one a start goes on from."""

import json

import pytest

from airflow_mltrain.launcher.checkpoints.folder import phase_after
from airflow_mltrain.launcher.checkpoints.pace import Pace
from airflow_mltrain.launcher.process.processes import Ending
from airflow_mltrain.launcher.stores import StoreError
from tests.launcher.conftest import tree
from tests.launcher.simulation import QUIET

USERS = {"checkpoints_are_users": True}


@pytest.fixture
def stored(world):
    return world.place / "mltrain-checkpoints/g1-task"


def test_snapshots_are_incremental_mirror_deletions_and_skip_drafts(world, stored):
    world.start().save(base="0", a="1").save(a=None, b="2").save(b="33")
    contents = {name for name in tree(stored) if not name.endswith(".json")}
    assert contents == {"000001/base", "000001/a", "000002/b", "000003/b"}
    resumed = world.start()
    assert tree(resumed.folder) == {"base": "0", "b": "33"}
    resumed.write(c="4", **{"d.tmp": "x"}).end(0)
    assert tree(stored / "000004") == {"c": "4"}


def test_files_keep_their_dates(world):
    first = world.start().save(a="1")
    dates = [(start.folder / "a").stat().st_mtime_ns for start in (first, world.start())]
    assert dates[0] == dates[1]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("000002.json", None),
        ("000002.json", '{"version": 2, "fi'),
        ("000002/b", None),
        ("000002/b", "2"),
    ],
)
def test_a_torn_snapshot_is_never_restored(world, stored, name, content):
    world.start().save(a="1", b="1").save(a="22", b="22")
    (stored / name).unlink()
    if content:
        (stored / name).write_text(content)
    resumed = world.start()
    assert tree(resumed.folder) == {"a": "1", "b": "1"}
    resumed.save(a="333")
    assert tree(world.start().folder) == {"a": "333", "b": "1"}


def test_a_snapshot_of_a_later_release_is_not_thrown_away(world, stored):
    world.start().save(a="1")
    (stored / "000001.json").write_text(json.dumps({"version": 3}))
    with pytest.raises(StoreError, match="version 3"):
        world.start()


@pytest.mark.parametrize("room", [2**40, 5])
@pytest.mark.parametrize("has_ended", [True, False])
def test_a_folder_that_changes_while_it_is_read_is_not_stored(world, monkeypatch, room, has_ended):
    first = world.start().save(a="1", b="1")

    def next_save_begins(_folder):
        (first.folder / "a").write_text("333")
        return room

    monkeypatch.setattr("airflow_mltrain.launcher.checkpoints.folder.free_bytes", next_save_begins)
    first.write(a="22", b="22")
    first.end(0) if has_ended else first.wait(QUIET + 1)
    assert (first.folder / "a").read_text() == "333"
    assert tree(world.start(resume_mode="always").folder) == {"a": "1", "b": "1"}


def test_only_a_save_that_the_command_could_overwrite_waits_for_a_copy(world):
    first, copies = world.start(), set()
    stage = first.disks[0].scratch / "snapshot/copies"
    world.before_each_change = lambda: copies.update(tree(stage))
    first.save(early="1").write(last="2").end(0)
    assert copies == {"early"}
    assert tree(world.start(resume_mode="always").folder) == {"early": "1", "last": "2"}


def test_neither_an_emptied_folder_nor_a_file_cut_off_by_an_error_is_stored(world):
    world.start().save(a="whole").save(a=None).write(a="wh").end(1)
    assert tree(world.start().folder) == {"a": "whole"}


def test_logs_alone_never_take_the_place_of_a_checkpoint(world):
    world.start().save(a="1", **{"train.log": "x"}).save(a=None).save(**{"train.log": "xx"}).end(1)
    assert tree(world.start().folder)["a"] == "1"


@pytest.mark.parametrize(
    ("ending", "saved_when_told", "phase"),
    [
        (Ending(0, 0, False), None, "finished"),
        (Ending(0, 0, False), False, "exited"),
        (Ending(1, 1, False), None, "exited"),
        (Ending(1, 1, False), True, "saved"),
        (Ending(1, 1, True), True, "killed"),
        (Ending(137, 137, False), False, "killed"),
        (Ending(137, 137, False), True, "killed"),
        (Ending(-9, -9, False), True, "killed"),
        (Ending(-15, 0, False), True, "saved"),
    ],
)
def test_how_each_ending_is_read(ending, saved_when_told, phase):
    assert phase_after(ending, saved_when_told) == phase


@pytest.mark.parametrize(
    ("code", "files", "is_trusted"),
    [(0, "ab", True), (1, "a", True), (1, "ab", False), (-9, "a", False), (137, "a", False)],
)
def test_which_endings_leave_a_whole_checkpoint(world, code, files, is_trusted):
    world.start().write(**dict.fromkeys(files, "1")).end(code)
    assert bool(tree(world.start().folder)) == is_trusted


@pytest.mark.parametrize(
    ("fields", "resumes"),
    [
        ({"digest": "d2"}, True),
        ({"generation": "g2"}, True),
        ({"generation": "g2", "succeeded": ["g1"]}, False),
        ({"generation": "g2", "succeeded": ["g1"], "resume_mode": "always"}, True),
        ({"generation": "g2", "digest": "d2"}, False),
        ({"generation": "g2", "digest": "d2", "resume_mode": "always"}, True),
        ({"generation": "g2", "digest": "d2", **USERS}, True),
        ({"generation": "g2", "resume_mode": "never"}, False),
        ({"resume_mode": "never", **USERS}, False),
    ],
)
def test_who_resumes_and_that_nobody_deletes(world, stored, fields, resumes):
    world.start().save(a="1")
    before = tree(stored)
    for _ in range(2):
        assert tree(world.start(**fields).folder) == ({"a": "1"} if resumes else {})
    assert tree(stored) == before


def test_undoing_a_change_brings_its_checkpoint_back(world):
    world.start().save(a="1").end(1)
    world.start(generation="g2", digest="d2").save(a="other").end(1)
    assert tree(world.start(generation="g3").folder) == {"a": "1"}


def test_the_place_that_the_log_names_serves_as_checkpoint_uri(world, stored):
    world.start().save(a="1").end(1)
    assert f"set aside in {stored}." in world.start(generation="g2", digest="d2").log
    world.place = stored
    world.start(generation="g3", digest="d2", **USERS).save(b="2")
    assert tree(world.start(generation="g3", digest="d2", **USERS).folder) == {"a": "1", "b": "2"}


def test_a_users_own_files_are_the_first_checkpoint_and_stay(world):
    world.place.mkdir()
    (world.place / "pretrained").write_text("0")
    first = world.start(**USERS)
    assert tree(first.folder) == {"pretrained": "0"}
    first.save(a="1").save(pretrained=None).save(a="22").end(0)
    assert (world.place / "pretrained").read_text() == "0"
    assert tree(world.start(**USERS).folder) == {"a": "22"}


def test_a_place_that_each_night_goes_on_from_does_not_grow(world):
    for night in range(5):
        start = world.start(job=f"night{night}-1", **USERS)
        assert tree(start.folder) == ({"a": str(night - 1)} if night else {})
        start.save(a="early").write(a=str(night)).end(0)
    assert len(tree(world.place)) == 3


def test_twins_neither_share_nor_prune_each_others_snapshots(world):
    one = world.start(instance="x", duplicates="y").save(base="0", a="x")
    other = world.start(instance="y", duplicates="x").save(a="y")
    for count in range(1, 8):
        one.save(base="1" * count)
    for count in range(2, 10):
        other.save(a="y" * count)
    assert tree(world.start(instance="z").folder) == {"base": "0", "a": "y" * 9}
    assert "1" * 7 in tree(world.place).values()


def rewrite_slowly(start, step, *names):
    for name in names:
        start.write(**{name: str(step)}).wait(7.5)


def test_a_slow_save_in_place_is_torn_only_without_a_marker(world):
    start = world.start(checkpoint_marker="done").save(a="1", b="1", c="1", done="")
    rewrite_slowly(start, 2, "a", "b")
    start.end(-9)
    resumed = world.start(checkpoint_marker="done")
    assert tree(resumed.folder) == {"a": "1", "b": "1", "c": "1", "done": ""}


def test_a_slow_save_of_many_files_does_not_push_out_the_last_good_one(world, stored):
    world.start().save(**dict.fromkeys("abcdefgh", "0"))
    start = world.start().save(**dict.fromkeys("abcdefgh", "1"))
    rewrite_slowly(start, 2, *"abcdefg")
    assert tree(stored / "000002") == dict.fromkeys("abcdefgh", "1")
    assert (stored / "000002.json").exists()


def test_two_failures_on_a_doubtful_snapshot_go_back_one_step_and_no_more(world, stored):
    world.start().save(a="1").save(a="2").save(a="3").end(-9, "preempted")
    found = [tree(world.start().end(1).folder)["a"] for _ in range(6)]
    assert found == ["3", "3", "2", "2", "2", "2"]
    start = world.start()
    assert f"The other stays in {stored}/000003." in start.log
    for step in range(4, 30):
        start.save(a=str(step))
    start.end(0)
    assert tree(stored / "000003") == {"a": "3"}


@pytest.mark.parametrize(
    ("fields", "reason"), [({"checkpoint_marker": "done"}, "exit_code"), ({}, "out_of_memory")]
)
def test_nothing_else_makes_a_start_go_back(world, fields, reason):
    world.start(**fields).save(a="1", done="").save(a="2", done="")
    assert {tree(world.start(**fields).end(1, reason).folder)["a"] for _ in range(4)} == {"2"}


def test_kept_snapshots_are_few_and_spread_in_time_until_a_success(world, stored):
    start = world.start()
    for step in range(100):
        start.save(a=f"{step:03d}")
        world.now += 54
    times = [json.loads(path.read_text())["time"] for path in stored.glob("*.json")]
    assert 3 <= len(times) <= 6
    assert max(times) - min(times) >= 600
    start.end(0)
    assert [text for name, text in tree(stored).items() if name.endswith("/a")] == ["099"]


@pytest.mark.parametrize("names", ["a", "abc"])
def test_a_script_that_saves_every_second_gets_whole_snapshots(world, names):
    start = world.start()
    for step in range(100, 160):
        start.write(**dict.fromkeys(names, str(step))).wait(1)
    [step] = set(tree(world.start().folder).values())
    assert int(step) >= 150


def test_a_save_that_is_never_stored_is_explained_once(world):
    start = world.start(checkpoint_marker="step-*/done").write(weights="1").wait(400)
    assert start.log.count("no file matches checkpoint_marker='step-*/done'") == 1


@pytest.mark.parametrize("rests", [[4.75] * 8, [1] * 8 + [20]])
def test_the_start_of_a_save_is_not_taken_for_a_pause_between_quick_ones(world, stored, rests):
    start = world.start()
    for step, rest in enumerate([*rests, 0], 10):
        world.now += 0.2
        start.write(a=str(step)).wait(0.25).write(b=str(step)).wait(rest)
        assert len(set(tree(world.start().folder).values())) <= 1


def test_a_folder_that_is_costly_to_look_at_is_looked_at_rarely(world):
    pace, began = Pace(QUIET), world.now
    while world.now < began + 600:
        with pace.looking() as is_due:
            if is_due:
                world.cpu_seconds += 0.4
        world.now += pace.interval
    assert 0.01 < world.cpu_seconds / 600 < 0.05
