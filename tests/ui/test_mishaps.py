"""What the page says when real trainings are stopped, fail, or report something odd."""

import os
import re
import shlex
import subprocess
import time

import pytest
from playwright.sync_api import expect

from tests.support.network import is_listening
from tests.support.servers import eventually
from tests.ui.site import frame_of, open_alone, open_tab, points, shown, tile

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ui")]


@pytest.fixture
def start(airflow, tmp_path):
    return lambda dag_id: airflow.trigger(dag_id, folder=str(tmp_path))


def watch(page, run):
    return open_alone(page, run.airflow, dag_id=run.dag_id, run_id=run.run_id)


def loss(view):
    return view.get_by_role("img", name="loss by").locator("polyline")


def test_a_training_that_is_stopped_and_cleared_keeps_its_time_cost_and_curve(page, start):
    run = start("resumes")
    tab = open_tab(page, run)
    run.wait_for_task("train", "deferred")
    eventually(lambda: points(loss(tab)) == 10, 120, 0.5, "the first ten steps")

    run.mark("train", "failed")
    expect(tab.locator(".why")).to_contain_text(re.compile("cancelled.*clear the task"))
    (first,) = shown(run)["jobs"]
    run.clear("train")
    expect(tab.locator("tbody .badge")).to_have_text("succeeded")

    (job,) = shown(run)["jobs"]
    before, after = job["details"]["jobs"]
    assert before["node_seconds"] >= first["node_seconds"] - 1 > 0
    both = before["node_seconds"] + after["node_seconds"]
    assert (job["node_seconds"], job["cost"] * 10) == pytest.approx((both, both), abs=0.2)
    expect(tab.locator("[data-title=Attempts]")).to_have_text("2")
    expect(tile(tab, "Cost").locator(".figure")).to_have_text(f"{job['cost']:.2f}")
    assert points(loss(tab)) == 20
    expect(tab.get_by_role("img", name="loss by step").locator(".resume")).to_have_text("resumed")
    phases = tab.get_by_role("group", name="Timeline").get_by_role("listitem")
    expect(phases).to_contain_text(["training", "stopped", "resumed"])
    tab.get_by_role("button", name="Details").click()
    expect(tab.locator(".ending")).to_have_text(["cancelled", "succeeded"])
    expect(tab.get_by_role("group", name="Hardware")).to_contain_text("Not measured: GPU use")


def test_curves_keep_every_epoch_and_a_spike_and_odd_endings_are_plain(page, start):
    run = start("shapes")
    assert run.wait() == "success"
    run.mark("batches", "failed")
    watch(page, run)

    for name in ("restarts", "batches"):
        assert points(loss(page.get_by_role("region", name=name))) == 20
    ticks = page.get_by_role("region", name="spike").locator(".tick.y")
    assert float(ticks.last.text_content()) >= 50
    expect(page.get_by_role("rowgroup", name="diverges").locator("[data-title=loss]")).to_have_text(
        "NaN"
    )
    expect(page.locator(".warning")).to_have_text(
        "The job succeeded, but its task 'batches' is failed."
    )


def test_curves_go_on_after_the_log_has_passed_its_limit(page, start, tmp_path):
    run = start("loud")
    run.wait_for_log("train", "max_log_size")
    watch(page, run)

    (tmp_path / "louder").touch()

    eventually(lambda: points(loss(page)) == 3, 120, 0.5, "the later points")
    expect(page.locator("tbody .badge")).to_have_text("running")
    (tmp_path / "quiet").touch()


def test_the_trial_that_the_dag_chose_is_the_one_that_stands_out(page, start):
    run = start("ranked")
    assert run.wait() == "success"
    watch(page, run)

    expect(tile(page, "Chosen by val_loss")).to_contain_text("0.3000trial 1")
    expect(page.get_by_role("rowheader")).to_have_text(["trial 0", "trial 1chosen", "trial 2"])
    expect(page.locator("mark")).to_have_text(["0.3000"])


def test_a_sensors_failure_and_a_job_that_it_has_left_say_what_to_do(airflow, page, start):
    run = start("observed")
    watch(page, run)
    failed, left = (page.get_by_role("rowgroup", name=name) for name in ("raises", "goes_on"))
    expect(failed.locator("pre")).to_contain_text("ValueError: no column named <b>label</b>")
    expect(failed).to_contain_text("The task to clear is 'raises'")
    expect(left.locator(".badge")).to_have_text("running")

    run.mark("wait_goes_on", "failed")

    expect(left).to_contain_text("may still be running and billing")
    expect(tile(page, "Cost")).to_contain_text("1 job may still bill")
    command = shlex.split(left.locator(".command code").inner_text())
    said = subprocess.check_output(command, env={**os.environ, **airflow.env}, text=True)
    assert "has stopped: cancelled" in said


def test_a_held_job_offers_its_shell(page, start):
    run = start("held")
    watch(page, run)

    expect(page.locator("tbody .badge")).to_have_text("held")
    name = shown(run)["jobs"][0]["name"]
    expect(page.locator(".command code")).to_have_text(f"mltrain jobs shell {name} --conn-id local")
    run.mark("train", "failed")


def test_a_pool_that_failed_is_named_with_its_log(airflow, page):
    run = airflow.trigger("train_digits", conn_id="locall")
    assert run.wait() == "failed"
    tab = open_tab(page, run)

    expect(tile(tab, "Jobs")).to_contain_text("1 upstream failed")
    expect(tab.get_by_role("link", name="Log", exact=True)).to_have_count(0)
    tab.get_by_role("link", name="Log of provision").click()
    page.wait_for_url("**/tasks/provision")
    expect(page.get_by_text("locall").first).to_be_visible()


def test_a_backfill_shows_each_days_date_and_metric_under_airflows_names(airflow, page):
    airflow.wait_for_dag("backfilled")
    days = {"from_date": "2025-02-01T00:00:00Z", "to_date": "2025-02-05T00:00:00Z"}
    airflow.call("POST", "backfills", json={"dag_id": "backfilled", **days})
    page.goto(f"{airflow.url}/plugin/training")
    frame = frame_of(page)
    frame.get_by_label("DAG", exact=True).select_option(label="Demand forecast")

    rows = [f"^Demand forecast.*Feb {day}, 2025.*{day}val_loss" for day in range(5, 0, -1)]
    expect(frame.locator("tr.opens")).to_have_text(list(map(re.compile, rows)), timeout=300_000)
    frame.get_by_role("link", name="Demand forecast").first.click()
    expect(frame.get_by_role("rowheader")).to_have_text("Fit the model")


def test_a_job_that_ends_while_the_api_server_is_down_shows_as_succeeded(
    airflow, page, start, tmp_path
):
    run = start("outage")
    eventually(lambda: shown(run)["states"] == {"running": 1}, 200, 1, "the job to run")

    airflow.kill("api-server")
    (tmp_path / "end").touch()
    time.sleep(12)  # And it takes about as long again to start.
    airflow.start_services("api-server")
    airflow.services["api-server"].wait_until(lambda: is_listening(airflow.port), timeout=240)

    assert run.wait() == "success"
    row = watch(page, run).get_by_role("rowgroup", name="train")
    expect(row.locator(".badge")).to_have_text("succeeded")
    expect(row.locator("[data-title=accuracy]")).to_have_text("0.7500")
    row.get_by_role("button", name="Details").click()
    expect(row.get_by_role("button", name="Copy the output")).to_be_visible()
