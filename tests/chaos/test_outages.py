"""The services refuse, hang and forget us, and no healthy training fails."""

import pytest

from tests.chaos.runs import CLOUDS, ON_CLOUDS, WAITING, each

LOCAL = ("local_blocking", "local_deferred")
NOTICED = "The service cannot answer now"


def until_asked(run, clouds, times):
    before = clouds.requests()
    run.until(
        lambda: {name: n >= before[name] + times for name, n in clouds.requests().items()},
        each(True, CLOUDS),
    )


def finish_unseen(run):
    """The trainings end during the outage. Only the local ones can be known to have."""
    run.let_go()
    run.until(run.events, each("started finished"))
    run.until(lambda: run.states(LOCAL), each("success", LOCAL))
    assert run.states(ON_CLOUDS) == {task: WAITING[task] for task in ON_CLOUDS}


@pytest.mark.slow
def test_refusals_and_then_expired_tokens_fail_no_training(airflow, clouds, start):
    run = start("once")
    run.until_watched()

    for status in (429, 503):
        clouds.refuse(status)
        until_asked(run, clouds, times=2)
    run.until_logged(NOTICED, ON_CLOUDS)
    clouds.heal()
    azure, google = clouds.sign_ins()
    clouds.expire_tokens()
    airflow.store_connections(clouds.connections())

    run.succeeds()
    assert clouds.sign_ins()[0] > azure
    assert clouds.sign_ins()[1] > google


@pytest.mark.slow
def test_a_long_run_of_429_and_503_fails_no_training(clouds, start):
    run = start("once")
    run.until_watched()

    clouds.refuse(429)
    until_asked(run, clouds, times=14)
    clouds.refuse(503)
    until_asked(run, clouds, times=4)
    finish_unseen(run)
    clouds.heal()

    run.succeeds()


@pytest.mark.slow
def test_hung_connections_time_out_and_hold_up_no_other_backend(clouds, start):
    run = start("once")
    run.until_watched()

    clouds.hang()
    until_asked(run, clouds, times=2)
    finish_unseen(run)
    run.until_logged(NOTICED, ON_CLOUDS)
    clouds.heal()

    run.succeeds()


@pytest.mark.slow
def test_an_outage_from_before_the_first_request_only_delays_the_trainings(clouds, start):
    clouds.refuse(503)
    run = start("once")

    run.until_logged(NOTICED, ["pool", *(t for t in ON_CLOUDS if "batch" not in t)])
    until_asked(run, clouds, times=5)
    clouds.heal()
    run.until_watched()

    run.succeeds()
