"""The judge of the kills finds each way to fail. It needs no training library."""

import pytest

from tests.trainers.journal import Save, Start, broken_promises, oldest_loss
from tests.trainers.moments import FRESH, ten_moments

HERE = {"cwd": "/work"}
FOUR = {"4/weights": "a", "4/state": "b"}
EIGHT = {"8/weights": "c", "8/state": "d"}


def start(step, found, paths=HERE):
    return Start(paths={0: paths}, found={0: found}, resumed={0: step})


def first_start(killed):
    saves = {4: Save(100, FOUR), 8: Save(102, EIGHT)}
    return Start(killed, {0: HERE}, {0: {}}, {0: 0}, saves)


@pytest.mark.parametrize(
    ("killed", "later", "complaint"),
    [
        (109, [start(0, {})], None),
        (111, [start(4, FOUR)], None),
        (111, [start(8, FOUR | EIGHT)], None),
        (111, [start(0, {})], "was owed step 4"),
        (112, [start(4, FOUR)], "was owed step 8"),
        (103, [start(8, EIGHT), start(4, FOUR)], "was owed step 8"),
        (111, [start(8, {"8/weights": "c"})], "without all of its files"),
        (111, [start(4, FOUR | {"8/weights": "cut"})], "no finished save"),
        (111, [start(4, FOUR, {"cwd": "/elsewhere"})], "moved"),
    ],
)
def test_a_broken_promise_is_found_and_no_other(killed, later, complaint):
    found = list(broken_promises([first_start(killed), *later]))

    assert [complaint in each for each in found] == [True] * bool(complaint)


@pytest.mark.parametrize(("step", "age"), [(0, 9), (4, 7), (8, 0)])
def test_the_oldest_loss_counts_from_the_end_of_the_save_to_the_kill(step, age):
    never_trained = Start(killed=110)

    assert oldest_loss([first_start(killed=109), never_trained, start(step, {})]) == age


@pytest.mark.parametrize("seed", range(5))
def test_every_seed_kills_in_slow_saves_and_long_after_finished_ones(seed):
    moments = ten_moments(seed, places=4)

    assert len(moments) == 10
    assert {each.place for each in moments if each.is_inside_slow_save} == {0, 1, 2, 3}
    assert sum(each.delay > FRESH for each in moments) == 4
