import json
from unittest.mock import Mock

import pytest

from airflow_mltrain import TrainingFailed
from airflow_mltrain.lifecycle.leases import PoolRelease
from airflow_mltrain.lifecycle.sharing import Listing, log_turn
from airflow_mltrain.lifecycle.waiting import Poller, stop_quietly
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import Refused, TimedOut, Unavailable
from airflow_mltrain.model.status import Pending
from airflow_mltrain.model.waits import Done, Wait


@pytest.fixture(autouse=True)
def fake_time(monkeypatch):
    time = [0.0]
    monkeypatch.setattr(clock, "now", lambda: time[0])
    monkeypatch.setattr(clock, "sleep", lambda seconds: time.__setitem__(0, time[0] + seconds))


class Until(Wait):
    end: float
    error: Exception | None = None
    abandoned: bool = False

    def step(self, interval):
        if clock.now() >= self.end:
            return Done("value")
        if self.error:
            raise self.error
        return Pending()

    def abandon(self):
        self.abandoned = True


def delays(poller):
    seen = []
    while not isinstance(answer := poller.poll(), Done):
        seen.append(answer)
        clock.sleep(answer)
    return seen


def test_polls_start_fast_and_slow_to_the_interval():
    seen = delays(Poller(Until(1000), poll_interval=10))

    assert (seen[0], seen[-1]) == (1, 10)
    assert seen == sorted(seen)


def test_the_end_of_a_two_minute_wait_is_seen_within_two_seconds():
    assert max(delays(Poller(Until(120), poll_interval=10))) <= 2


def test_a_ten_minute_outage_costs_few_requests_and_fails_nothing():
    wait = Until(600, Unavailable("503"))

    assert len(delays(Poller(wait, 10))) < 25
    assert not wait.abandoned


def test_the_services_retry_after_is_honoured():
    assert delays(Poller(Until(100, Unavailable("429", retry_after=120)), 10)) == [120]


def test_an_outage_with_no_end_fails_the_try_and_leaves_the_job_for_the_retry():
    wait = Until(10**6, Unavailable("503"))

    with pytest.raises(TrainingFailed, match="has not answered for 1 h") as caught:
        delays(Poller(wait, 10))

    assert caught.value.retryable
    assert not wait.abandoned


def test_a_refusal_ends_the_wait_and_stops_the_work():
    wait = Until(100, Refused("no permission"))

    with pytest.raises(Refused):
        delays(Poller(wait, 10))

    assert wait.abandoned


def test_the_deadline_stops_the_work_on_time_but_not_work_that_has_ended():
    wait = Until(1000)
    with pytest.raises(TimedOut):
        delays(Poller(wait, 10, deadline=123))
    assert (wait.abandoned, clock.now()) == (True, pytest.approx(123))

    assert Poller(Until(0), 10, deadline=1).poll() == Done("value")


def test_a_poller_survives_json():
    poller = Poller(PoolRelease("local", "pool", False, True, 60), 7, deadline=99)

    again = Poller.from_json(json.loads(json.dumps(poller.to_json())))

    assert (again.wait, again.to_json()) == (poller.wait, poller.to_json())


def test_log_reads_are_spaced_by_the_budget_however_many_ask():
    backend = Mock(log_reads_per_minute=30)

    assert [log_turn(backend) for _ in range(100)] == list(range(0, 200, 2))


def test_stopping_takes_the_steps_that_it_needs_but_not_for_ever():
    stop_quietly(lambda: Pending() if clock.now() < 31 else None)
    assert clock.now() == 31

    stop_quietly(Pending)
    assert clock.now() == 31 + 40


def test_a_list_that_is_slower_than_the_polls_is_still_shared():
    class SlowBackend:
        lists = 0

        def statuses(self, scope):
            self.lists += 1
            clock.sleep(3)
            return []

    backend, listing = SlowBackend(), Listing()

    answers = [listing.jobs(backend, {}, key, max_age=1) for key in "abc"]

    assert (backend.lists, answers) == (1, [(0, [])] * 3)
