"""One fault at each step of a move in turn, so that no call is left to chance."""

import pytest

from tests.properties.campaign import hold
from tests.properties.schedules import Schedule

pytestmark = pytest.mark.timeout(3600)

# Each leaves a worker with a whole move still to make.
STORIES = {
    "no capacity": "us+europe budget | full 0, retry",
    "a dark target": "us+europe deferred | full 0, retry, poll 0, dark 9000, wait 200",
    "from a lease": "unseen+us spot deferred | retry, begin 0, starve 0",
    "to a lease": "us+batch spot | retry, begin 0, starve 1",
    "a clear": "us+europe | retry, begin 0, crash 0, clear, relist 1 2, retry",
}
FAULTS = {
    "crash": "crash 0",
    "lost call": "lose 0, prevail 0",
    "dark": "dark 200, prevail 0",
    "second worker": "double, prevail 0, prevail 0",
}


def sweep(service, story, fault, every):
    """A read changes nothing, so the stops that differ are those before and after each write."""
    writes = hold(service, [Schedule.parse(f"{story}, prevail 0")])["writes to prevail"]
    stops = [f"up_to_write 0 {n}, step 0 {after}" for n in range(writes) for after in (0, 1)]
    return hold(service, [Schedule.parse(f"{story}, {stop}, {fault}") for stop in stops[::every]])


def test_a_crash_in_a_move_breaks_no_promise(service):
    counts = sweep(service, STORIES["no capacity"], "crash 0", every=5)
    assert counts["crashes before"]
    assert counts["crashes after"]


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("story", STORIES)
def test_a_fault_before_or_after_any_write_of_a_move_breaks_no_promise(service, story, fault):
    counts = sweep(service, STORIES[story], FAULTS[fault], every=1)
    assert counts["moves"]


@pytest.mark.parametrize(
    ("story", "every"),
    [
        ("no capacity", 7),
        *(pytest.param(it, 1, marks=pytest.mark.slow) for it in ("no capacity", "to a lease")),
    ],
)
def test_a_task_that_is_stopped_in_a_move_leaves_nothing(service, story, every):
    counts = sweep(service, STORIES[story], "terminate 0, polls 0 4, quiet", every)
    assert counts["terminations"] == counts["schedules"]
