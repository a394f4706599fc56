"""The decisions, and the ledger that holds them."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from airflow_mltrain.launcher.protocol.activity import Activity
from airflow_mltrain.lifecycle.early_stop import halving
from airflow_mltrain.lifecycle.early_stop.halving import Entry, Trial
from airflow_mltrain.lifecycle.early_stop.ledger import Ledger
from airflow_mltrain.model.early_stop import EarlyStop
from airflow_mltrain.model.errors import AskAgain, Refused
from airflow_mltrain.model.naming import Generation
from airflow_mltrain.model.urls import Url, parse_url
from airflow_mltrain.storage.store import Store

NAN = None


class Sweep:
    def __init__(self, mode="max"):
        self.rule, self.entries, self.generations = EarlyStop("score", mode), [], {}

    def trial(self, index):
        return Trial(index, self.generations.get(index, Generation(1)))

    def goes_on(self, index, *values):
        rungs = zip(self.rule.rungs, values, strict=False)
        self.entries += halving.at_rungs(self.rule, self.entries, self.trial(index), rungs)
        return self.trial(index).stop_in(self.entries) is None

    def end(self, index, reports):
        self.entries += halving.at_the_end(self.rule, self.entries, self.trial(index), reports)

    def clear(self, *indexes):
        """The first of them starts while the others wait."""
        for index in indexes:
            tries = self.trial(index).generation.try_number
            self.generations[index] = Generation(1, 0, tries, 0, tries + 1)
        self.entries += halving.at_the_start(self.entries, self.trial(indexes[0]), indexes)


@pytest.mark.parametrize(
    ("mode", "values", "went_on"),
    [
        ("max", [1, 2, 3], [0, 1, 2]),
        ("min", [1, 2, 3], [0]),
        ("max", [9, 1, 2, 3, 4, 5, 4.5], [0, 5]),  # Of six, two go on.
        ("max", [5, 5, 5], [0, 1, 2]),
        ("min", [NAN, 7, NAN, 8], [0, 1]),
        ("max", [1, *[NAN] * 8], [0]),
        ("max", [NAN, NAN], [0, 1]),
    ],
)
def test_a_trial_goes_on_if_it_is_in_the_best_third_so_far(mode, values, went_on):
    sweep = Sweep(mode)

    assert [at for at, value in enumerate(values) if sweep.goes_on(at, value)] == went_on


def test_a_retry_that_reports_other_values_changes_no_decision():
    sweep = Sweep()
    assert (sweep.goes_on(0, 5), sweep.goes_on(1, 1), sweep.goes_on(2, 9)) == (True, False, True)
    sweep.generations = dict.fromkeys(range(2), Generation(1, try_number=2))

    assert (sweep.goes_on(0, 0), sweep.goes_on(1, 99, 99)) == (True, False)
    assert len(sweep.entries) == 3


def test_no_trial_is_stopped_for_one_that_has_failed():
    sweep = Sweep()
    sweep.goes_on(0, 9)
    sweep.end(0, None)

    assert (sweep.goes_on(1, 5), sweep.goes_on(2, 4)) == (True, False)


@pytest.mark.parametrize("fate", ["fails", "is NaN at a rung", "is NaN at its end"])
def test_the_best_trial_that_is_left_goes_on_after_the_leader_is_lost(fate):
    sweep = Sweep()
    sweep.goes_on(0, 1)
    sweep.goes_on(1, 9)
    if fate == "fails":
        sweep.end(1, None)
    elif fate == "is NaN at a rung":
        sweep.goes_on(1, 9, NAN)
    else:
        reached = Activity(metrics={"score": NAN}, reports=5)
        sweep.entries += halving.at_a_success(sweep.rule, sweep.entries, sweep.trial(1), reached)

    assert (sweep.goes_on(2, 5), sweep.goes_on(3, 4)) == (True, False)


def test_no_trial_is_stopped_at_what_was_anothers_last_report():
    sweep = Sweep()
    sweep.goes_on(0, 1, 9)
    sweep.end(0, 9)

    assert sweep.goes_on(1, 2, 3)


def test_a_stopped_trial_that_is_cleared_alone_runs_to_its_end():
    sweep = Sweep()
    assert (sweep.goes_on(0, 9, 9), sweep.goes_on(1, 1)) == (True, False)

    sweep.clear(1)

    assert sweep.goes_on(1, 1, 1)


def test_a_sweep_that_is_cleared_whole_is_decided_anew():
    sweep = Sweep()
    assert [sweep.goes_on(at, 9 - at) for at in range(4)] == [True, False, False, False]

    sweep.clear(2, 0, 1, 3)

    assert [sweep.goes_on(at, at) for at in (2, 1, 0, 3)] == [True, False, False, True]


@pytest.mark.parametrize("seed", range(100))
def test_whatever_is_cleared_and_whenever_one_trial_is_never_stopped(seed):
    dice, sweep = random.Random(seed), Sweep()
    curves = {index: [] for index in range(dice.randint(1, 6))}
    for _ in range(60):
        index = dice.choice(list(curves))
        if dice.random() < 0.15:
            sweep.clear(index)
            curves[index] = []
        else:
            curves[index].append(dice.choice([NAN, 1, 2, 3, dice.random()]))
            sweep.goes_on(index, *curves[index])

        assert not all(sweep.trial(each).stop_in(sweep.entries) for each in curves)


def add(store, index):
    while True:
        with suppress(AskAgain):
            return Ledger(store).add(lambda seen: [Entry(index, "1", "went_on", among=len(seen))])


@pytest.mark.parametrize("server", [pytest.param("s3", marks=pytest.mark.slow), "azurite"])
def test_of_waiters_that_race_each_decides_from_all_before_it(request, server):
    server = request.getfixturevalue(server)
    store = Store(parse_url("storage", server.new_url()), server.conn_id)

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda index: add(store, index), range(20)))

    entries = Ledger(store).add(lambda _: [])
    assert [each.among for each in entries] == sorted(each.trial for each in entries)
    assert len(entries) == 20


@pytest.mark.slow
def test_a_decision_among_a_thousand_takes_about_twenty_requests(tmp_path):
    class Counted(Store):
        reads = 0

        def read(self, *args):
            self.reads += 1
            return super().read(*args)

    store = Counted(Url("file", str(tmp_path)), None)
    for index in range(1030):
        store.reads = 0

        assert len(add(store, index)) == index + 1
        assert store.reads <= 22


def test_a_damaged_page_is_named_and_never_taken_for_absent(tmp_path):
    (tmp_path / "000001.json").write_text("{")

    with pytest.raises(Refused, match=r"000001\.json tells which trials were stopped"):
        add(Store(Url("file", str(tmp_path)), None), 0)
