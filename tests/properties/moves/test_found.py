"""Short schedules with one outcome each, many of which once went wrong.

Each is also held to every promise of the referee.
"""

import json

import pytest

from airflow_mltrain.config.connections import mask
from tests.properties.moves.fleet import Fleet
from tests.properties.schedules import Schedule
from tests.properties.simulation import play


@pytest.fixture
def story(service):
    return lambda text: play(service, Schedule.parse(text))


def places(played):
    return [job.target.name.removesuffix("-west1") for job in played.world.jobs]


def test_two_workers_that_race_for_a_turn_on_vertex_make_one_job(story):
    played = story("us+europe | retry, submit 0, double, poll 0, poll 1, prevail 0, prevail 0")
    assert places(played) == ["us"]


def test_a_turn_whose_worker_died_before_the_submit_is_given_to_the_same_target_again(story):
    assert places(story("us+europe | retry, submit 0, crash 0")) == ["us"]


def test_a_submit_that_arrives_after_the_task_has_moved_on_never_trains(story):
    played = story(
        "us+europe | retry, submit 0, relist 1 2, clear, retry, begin 0, step 1 1, crash 1"
    )
    assert [job.was_turned_away for job in played.world.jobs] == [False, True]


def test_a_duplicate_is_seen_to_stop_before_the_job_moves(story):
    lost_reply = "retry, submit 0, step 0 1, lose 0"
    played = story(f"us+europe lagging refusing | full 0, {lost_reply}, wait 30, room 0, prevail 0")
    assert places(played) == ["us", "us", "europe"]


def test_a_retry_that_finds_its_job_stopping_trains_again(story):
    played = story("us+europe | retry, begin 0, terminate 0, poll 0, crash 0, retry, prevail 0")
    assert played.last.result["attempts"] == 2


def test_a_retry_finishes_a_stop_that_was_cut_short_and_trains_again(story):
    story("us+europe | retry, poll 0, terminate 0, writes 0 1, crash 0, retry, prevail 0")


def test_a_task_that_was_stopped_between_two_jobs_starts_no_other(story):
    between = "full 0, retry, polls 0 3, up_to_write 0 3"
    played = story(f"us+europe | {between}, terminate 0, polls 0 3, quiet")
    assert played.first.error.reason == "cancelled"


def test_a_restarted_trigger_knows_why_a_job_was_cancelled_on_storage_that_it_cannot_read(story):
    cancelled = "retry, begin 0, starve 0, polls 0 2"
    played = story(f"unseen+us spot deferred | {cancelled}, crash 0, prevail 0")
    assert places(played) == ["batch", "us"]


def test_a_triggerer_that_reaches_no_service_shuts_no_job_out(story):
    played = story("us+europe deferred walled | full 0, retry, polls 0 3, room 0, prevail 0")
    assert not played.counts["shut out while queued"]


def test_a_job_that_trains_on_a_dark_target_is_waited_for_and_its_result_taken(story):
    played = story("us+europe | retry, begin 0, dark 9000, polls 0 5, succeed, prevail 0")
    assert places(played) == ["us"]


def test_a_job_that_enters_just_as_its_gate_is_closed_trains_to_its_end(story):
    closing = "full 0, retry, poll 0, dark 9000, up_to_write 0 0"
    assert places(story(f"us+europe | {closing}, room 0, wait 40, polls 0 3")) == ["us"]


def test_a_worker_whose_lease_the_winner_of_a_race_has_ended_takes_the_result(story):
    story("unseen+us | retry, up_to_write 0 3, step 0 1, double, prevail 0, prevail 0")


def test_a_lease_whose_worker_died_before_the_turn_was_written_has_no_node(story):
    played = story("unseen+us | retry, up_to_write 0 3, step 0 1, crash 0, relist 1 1")
    assert played.counts["empty leases left to expire"] == 1


def test_a_job_that_is_killed_on_a_dark_target_is_live_until_its_limit(story):
    played = story("us+europe spot | retry, begin 0, dark 90000, starve 0, prevail 0")
    first, second = played.world.jobs
    assert second.start.began > first.plan.ends_by


def test_a_success_is_not_thrown_away_for_a_short_outage_after_its_limit(story):
    late = "retry, begin 0, crash 0, succeed, wait 7000, dark 400, away 1 400"
    assert story(f"us+europe | {late}, retry, prevail 0").last.result["target"] == 0


def test_a_trainer_that_fails_on_a_dark_target_fails_the_try(story):
    played = story("us+europe | retry, begin 0, dark 9000, fail, polls 0 5")
    assert played.first.error.reason == "exit_code"


def test_a_wait_for_a_node_on_vertex_costs_nothing(story):
    played = story(
        "us+europe spot budget | full 0, retry, polls 0 2, terminate 0, polls 0 2, wait 0"
    )
    billed = sum(job.billed_seconds * job.target.price for job in played.world.jobs) / 3600
    assert played.last.result["attempts"] == 1
    assert played.last.result["cost"] == pytest.approx(billed, abs=0.02)


def test_a_start_that_was_killed_while_nobody_looked_is_paid_for(story):
    unseen = "retry, poll 0, crash 0, wait 700, starve 0, wait 200"
    played = story(f"us+europe spot budget | {unseen}, retry, begin 0, vanish")
    assert played.counts["budgets used up"] == 1


def test_a_queued_job_gives_way_at_once_if_its_target_has_left_the_list(story):
    played = story("us+europe | full 0, retry, poll 0, crash 0, relist 1 1, retry, poll 0")
    assert places(played) == ["us", "europe"]


def test_a_secret_that_a_service_repeats_is_not_stored(story, service, monkeypatch):
    mask(secret := "a-dummy-secret-that-the-service-repeats")
    reset = service.cloud.reset

    def refuse_with_the_secret():
        reset()
        service.cloud.faults.fail("jobs.list", 403, message=f"No: {secret}")
        service.cloud.faults.fail("jobs.create", 403, message=f"No: {secret}")

    monkeypatch.setattr(service.cloud, "reset", refuse_with_the_secret)
    played = story("us+europe+asia deferred | retry, prevail 0")

    folders = (played.world.folder, service.cloud.storage.mount)
    stored = [it.read_bytes() for each in folders for it in each.rglob("*") if it.is_file()]
    stored.append(json.dumps(played.first._instance.deferrals).encode())
    assert sum(b"No: ***" in each for each in stored) >= 3
    assert not any(secret.encode() in each for each in stored)


def test_a_submit_that_is_refused_as_a_mistake_holds_up_no_later_try(story, monkeypatch):
    training, mistakes = Fleet.training, iter([{"overrides": {"requiredSlots": 4}}])
    monkeypatch.setattr(
        Fleet, "training", lambda fleet, **given: training(fleet, **given, **next(mistakes, {}))
    )

    played = story("unseen+us | relist 0 1, retry, polls 0 5, clear")

    assert "requiredSlots" in str(played.first.error)
    [job] = played.world.jobs
    assert job.start.began - played.first.woke < 200


def test_a_success_whose_node_has_gone_is_taken_by_a_task_that_stores_in_a_folder(story):
    played = story("unseen+us | retry, begin 0, crash 0, succeed, wait 900")
    assert played.last.result["output_uri"].startswith("/mnt/share/")
