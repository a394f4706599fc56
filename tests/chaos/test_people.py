"""People clear and mark tasks whose jobs are running."""

import pytest

from tests.chaos.runs import DEFERRED, TRAININGS, each


@pytest.mark.slow
def test_a_clear_replaces_each_job_with_no_overlap_and_marking_it_failed_stops_it(clouds, start):
    run = start("once")
    run.until_watched()

    run.api.clear(*TRAININGS)
    run.until_watched("started stopped started")
    run.mark("failed")

    run.until_nothing_is_live()
    assert run.until_ended() == "failed"
    assert (run.states(), run.events()) == (each("failed"), each("started stopped started stopped"))
    assert clouds.batch.billing_nodes == 0


@pytest.mark.slow
def test_marking_a_task_successful_stops_its_job_and_gives_no_result(start):
    run = start("once")
    run.until_watched()

    run.mark("success")

    run.until_nothing_is_live()
    assert (run.states(), run.events()) == (each("success"), each("started stopped"))
    assert {task: run.api.xcom(task) for task in TRAININGS} == each(None)


@pytest.mark.slow
def test_marking_the_run_failed_stops_every_job_and_frees_the_pool(airflow, clouds, start):
    run = start("once")
    run.until_watched()

    airflow.call("PATCH", run.api.path, json={"state": "failed"})

    run.until_nothing_is_live()
    assert (run.states(), run.events()) == (each("failed"), each("started stopped"))
    run.until(lambda: clouds.batch.billing_nodes, 0)


@pytest.mark.slow
def test_a_clear_that_no_triggerer_hears_of_still_replaces_the_job(airflow, start):
    run = start("once")
    run.until_watched()

    airflow.crash("triggerer")
    run.api.clear(*TRAININGS)
    run.until_logged("Waiting for the earlier job", DEFERRED)
    airflow.recover()
    run.until_watched("started stopped started")

    run.succeeds("started stopped started finished")
