"""The choice of the next target is a pure function, so its tests are tables."""

from dataclasses import replace

import pytest

from airflow_mltrain.lifecycle.failover.placement import Go, Offer, Rest, Terms, choose
from airflow_mltrain.lifecycle.failover.turns import Miss, Standing
from airflow_mltrain.model.errors import Reason
from airflow_mltrain.model.naming import History
from airflow_mltrain.model.spec import TargetName
from airflow_mltrain.model.status import Failure
from benchmarks import spot

HOUR = 3600
A, B, C = Offer("a", per_hour=1), Offer("b", per_hour=2), Offer("c", per_hour=4)
FREE = Offer("free")
PLAIN = Terms(offers=(A, B, C))
DUE = replace(PLAIN, finish_within=12 * HOUR, expected_runtime=8 * HOUR)
FULL = Failure(Reason.NO_CAPACITY, "It is full.")
DENIED = Failure(Reason.UNREACHABLE, "It is forbidden.", retryable=False, advice="Grant it.")


def after(missed="", failure=FULL, at=0, **fields):
    """Each letter of `missed` is a target that gave way, in that order."""
    misses = {name: Miss(TargetName("abc".find(name), name), at, failure) for name in missed}
    last = {"last_target": missed[-1], "moves_on": True} if missed else {}
    return Standing(**{"began": 0, "waiting_since": 0, "misses": misses, **last, **fields})


def in_order(missed):
    misses = {name: after(name, at=at).misses[name] for at, name in enumerate(missed)}
    return after(missed, misses=misses)


@pytest.mark.parametrize(
    ("terms", "standing", "now", "expected"),
    [
        pytest.param(PLAIN, after(), 0, A, id="the first"),
        pytest.param(PLAIN, after("a"), 600, B, id="the next"),
        pytest.param(PLAIN, after("abc"), 1800, A, id="round again"),
        pytest.param(PLAIN, after(last_target="b"), 0, B, id="a failed trainer stays"),
        pytest.param(PLAIN, after(last_target="gone"), 0, A, id="the last one left the list"),
        pytest.param(PLAIN, after("ab"), 2 * HOUR, C, id="each is asked once by default"),
        pytest.param(DUE, after("ab"), 1200, A, id="the sure one is held back"),
        pytest.param(DUE, after("ab"), 3 * HOUR - 1, A, id="beyond the default queue time"),
        pytest.param(DUE, after("ab"), 3 * HOUR, C, id="until the work and a margin are left"),
        pytest.param(DUE, after("a", saved=2 * HOUR), 4 * HOUR, B, id="saved work buys time"),
        pytest.param(DUE, after("ab", DENIED), HOUR, A, id="only the clock leads there"),
        pytest.param(DUE, after("abc"), 4 * HOUR, A, id="a full sure one gives way too"),
        pytest.param(DUE, after(last_target="a"), 20 * HOUR, C, id="late, and it goes on"),
        pytest.param(replace(DUE, finish_within=HOUR), after(), 0, C, id="late from the start"),
        pytest.param(replace(DUE, max_cost=37), after(), 0, C, id="no money beside the reserve"),
        pytest.param(replace(DUE, max_cost=37.5), after("a"), 600, A, id="too dear to try"),
        pytest.param(
            replace(DUE, offers=(FREE, C), max_cost=33), after(), 0, FREE, id="free needs no spare"
        ),
        pytest.param(DUE, after("bca"), 4 * HOUR, C, id="every other turn is the sure one's"),
        pytest.param(DUE, in_order("bac"), 4 * HOUR, B, id="between those the rest go round"),
        pytest.param(DUE, after("ca", at=4 * HOUR), 4 * HOUR + 5, B, id="it has just said no"),
    ],
)
def test_the_next_target(terms, standing, now, expected):
    assert choose(terms, standing, now).offer == expected


@pytest.mark.parametrize(
    ("terms", "standing", "now", "expected"),
    [
        (PLAIN, after(), 0, Go(A, 600, None, None)),
        (Terms(offers=(A,)), after(), 0, Go(A, None, None, None)),
        (replace(PLAIN, max_queue_time=700), after("a"), 600, Go(B, 100, None, None)),
        (replace(PLAIN, max_cost=10), after("a", spent=4), 600, Go(B, 600, 6, None)),
        (replace(DUE, max_cost=60), after(spent=4), 0, Go(A, 600, 20, 3 * HOUR)),
        (replace(DUE, max_cost=60), after(spent=4), 3 * HOUR, Go(C, 600, 56, None)),
        (replace(DUE, offers=(A, C)), after(), 0, Go(A, None, None, 3 * HOUR)),
        (replace(DUE, finish_within=9 * HOUR), after(), 0, Go(A, 600, None, HOUR / 2)),
        (PLAIN, after("abc", at=100), 110, Rest(400)),
        (DUE, after("ab", at=3 * HOUR - 20), 3 * HOUR - 10, Rest(3 * HOUR)),
    ],
)
def test_the_terms_of_a_turn(terms, standing, now, expected):
    assert choose(terms, standing, now) == expected


@pytest.mark.parametrize(
    ("terms", "standing", "now", "reason", "is_retried"),
    [
        (PLAIN, after("abc"), HOUR, "no_capacity", True),
        (PLAIN, after("abc", Failure(Reason.QUOTA, "")), HOUR, "quota", True),
        (PLAIN, after("abc", DENIED), 1, "unreachable", False),
        (replace(PLAIN, max_queue_time=600), after("a"), 600, "no_capacity", True),
        (replace(DUE, max_queue_time=600), after("a"), 600, "no_capacity", True),
        (DUE, after("abc"), 13 * HOUR, "no_capacity", True),
        (replace(PLAIN, max_cost=10), after(spent=10), 0, "budget", False),
        (
            replace(DUE, max_preemptions=2),
            after(history=History(preemptions=3)),
            0,
            "preempted",
            True,
        ),
    ],
)
def test_the_search_ends(terms, standing, now, reason, is_retried):
    failure = choose(terms, standing, now)

    assert (failure.reason, failure.retryable) == (reason, is_retried)


def test_the_end_of_a_search_gives_each_targets_own_words():
    failure = choose(PLAIN, after("abc", DENIED), 1)

    assert failure.message.count("It is forbidden.") == 3
    assert "targets[2] (c)" in failure.message
    assert failure.advice == "Grant it."


def test_on_made_up_traces_every_run_is_on_time_and_waiting_in_one_zone_is_not():
    moving, waiting = spot.measure(spot.made_up_zones(), starts=60)

    assert max(run.seconds for run in moving) <= spot.DUE < max(run.seconds for run in waiting)
    assert sum(run.cost for run in moving) / len(moving) < 0.7
