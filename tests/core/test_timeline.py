"""A task's time and cost, by phase."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_mltrain.launcher.protocol.activity import Activity
from airflow_mltrain.launcher.protocol.report import Report
from airflow_mltrain.lifecycle.entries import as_left, as_seen, ended
from airflow_mltrain.lifecycle.idle import idle_notices
from airflow_mltrain.lifecycle.timeline import JobEntry, timeline
from airflow_mltrain.model import clock
from airflow_mltrain.model.money import Price
from airflow_mltrain.model.status import JobStatus, State


def job(name="job-1", **fields):
    usual = {"nodes": 2, "price_per_hour": 1800, "submitted": 100}
    return JobEntry(name=name, generation="g", backend="b", conn_id="c", **usual | fields)


def spans(*jobs, until=1000):
    return [(span.phase, span.seconds, span.cost) for span in timeline(jobs, until)]


def test_each_phase_has_its_time_and_only_time_on_nodes_costs():
    first = [("starting", 130), ("fetching", 135), ("installing", 150), ("training", 170)]
    first += [("storing", 260), ("stopped", 265)]

    assert spans(
        job(started=110, ended=270, run_seconds=160, phases=first),
        job("job-2", submitted=300, started=320, phases=[("starting", 320), ("resumed", 330)]),
    ) == [
        ("queued", 10, 0),
        ("starting", 25, 25),
        ("fetching", 15, 15),
        ("installing", 20, 20),
        ("training", 90, 90),
        ("storing", 10, 10),
        ("stopped", 30, 0),
        ("queued", 20, 0),
        ("starting", 10, 10),
        ("resumed", 670, 670),
    ]


def test_the_gap_in_a_job_that_its_service_started_again_is_free():
    phases = [("training", 100), ("stopped", 150), ("resumed", 400)]

    assert spans(job(started=100, ended=450, run_seconds=100, phases=phases)) == [
        ("training", 50, 50),
        ("stopped", 250, 0),
        ("resumed", 50, 50),
    ]


def test_a_job_with_no_launcher_or_no_price_has_only_what_is_known():
    bare = job(started=120, ended=150, run_seconds=30, price_per_hour=None)

    assert spans(bare) == [("queued", 20, None), ("running", 30, None)]
    assert spans(job()) == [("queued", 900, 0)]


@given(st.lists(st.floats(0, 500), max_size=6), st.floats(0, 199))
def test_clocks_that_disagree_leave_no_gap_and_change_no_total(times, started):
    phases = list(zip(["starting", "fetching", "training"] * 2, times, strict=False))

    found = timeline([job(started=started, ended=200, run_seconds=77, phases=phases)], 1000)

    assert all(span.seconds > 0 for span in found)
    assert sum(span.seconds for span in found) == pytest.approx(100)
    assert sum(span.cost for span in found) == pytest.approx(77)


def test_a_job_that_nobody_saw_end_ran_until_its_launcher_last_wrote():
    activity = Activity(written=400, phases={"g/job-1": [("starting", 110), ("fetching", 120)]})

    left = as_left(job(), activity)

    assert (left.ending, left.run_seconds, left.ended, left.attempts) == ("unknown", 290, 400, 1)


@pytest.mark.parametrize(
    ("idle", "measured", "said"),
    [
        (2700, 3600, "idle for 75% of 1 h of node time, which cost about 3."),
        (800, 3600, None),
        (20, 20, None),
        (0, 0, None),
    ],
)
def test_idle_gpus_are_named_with_their_cost_once_they_matter(idle, measured, said):
    report = Report("job", "g", True, gpu_idle_seconds=idle, gpu_measured_seconds=measured)

    notices = idle_notices(report, Price.fixed(4))

    assert [said in notice for notice in notices] == ([True] if said else [])


def status(state, **fields):
    return JobStatus(None, state, created=100, **fields)


@pytest.mark.parametrize("by_the_service", [10, 60], ids=["its last start", "all its starts"])
def test_a_job_that_is_back_in_the_queue_keeps_its_cost_and_adds_none(monkeypatch, by_the_service):
    monkeypatch.setattr(clock, "now", lambda: 200)
    running = job(started=100, phases=[("training", 100)])

    waiting = as_seen(running, status(State.QUEUED, queued_since=150))
    again = as_seen(waiting, status(State.RUNNING, run_seconds=by_the_service))

    assert spans(waiting, until=200) == [("training", 50, 50), ("queued", 50, 0)]
    assert as_seen(waiting, status(State.QUEUED, queued_since=150)) == waiting
    assert 100 <= sum(cost for _, _, cost in spans(again, until=250)) <= 110


RESTARTED = [("training", 100), ("stopped", 400), ("resumed", 500), ("stopped", 600)]


def test_a_job_that_its_service_started_again_ends_when_it_ended():
    entry = ended(job(started=500, phases=RESTARTED), "succeeded", 400)

    assert spans(entry) == [("training", 300, 300), ("stopped", 100, 0), ("resumed", 100, 100)]


def test_a_start_that_nobody_saw_and_the_service_leaves_out_still_counts():
    seen = as_seen(job(), status(State.SUCCEEDED, started=500, run_seconds=100))

    assert as_left(seen, Activity(phases={"g/job-1": RESTARTED})).run_seconds == 400
