"""Reading the page and getting about in it, in a browser, mostly on runs that have ended."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from airflow_mltrain.model.results import Result
from tests.support.airflow import DagRun
from tests.support.servers import eventually
from tests.ui import site
from tests.ui.history import report
from tests.ui.site import frame_of, open_alone, shown, tile

pytestmark = pytest.mark.xdist_group("ui")

NAME = "Churn <i>model</i>"


@pytest.fixture
def own_page(browser, session, airflow):
    """Signed in, with cookies and storage that the test may spoil."""
    with site.new_context(browser) as context:
        context.add_cookies(session.cookies())
        yield context.new_page()


def test_the_totals_and_the_spend_cover_the_period_and_not_one_page(page, airflow, nights):
    open_alone(page, airflow, dag_id="nightly")

    expect(page.locator("tr.opens")).to_have_count(20)
    expect(tile(page, "Cost").locator(".figure")).to_have_text("9.00")
    expect(tile(page, "Node time").locator(".figure")).to_have_text("3 h")
    shares = page.get_by_role("region", name="Spend").get_by_role("listitem")
    expect(shares).to_have_text(["train3 h9.00"])

    page.get_by_label("Group the spend").select_option("team name")
    expect(shares).to_have_text(["<b>ads</b>2 h 30 min7.50", "search30 min1.50"])
    page.get_by_role("link", name="Older").click()
    expect(page.locator("tr.opens")).to_have_count(16)
    expect(tile(page, "Cost").locator(".figure")).to_have_text("9.00")


def test_runs_have_their_dates_and_metrics_and_a_model_that_gets_worse_is_seen(
    page, airflow, nights
):
    open_alone(page, airflow, dag_id="nightly")

    newest = page.get_by_role("row", name="night-35")
    expect(newest).to_contain_text(re.compile(f"{NAME}.*Apr 5, 2024.*0.5500val_accuracy"))
    trend = page.get_by_role("region", name="Across runs")
    assert site.points(trend.locator("polyline")) == 36
    expect(trend).to_contain_text("0.5500, the worst of the period. The best was 0.9000.")


@pytest.mark.slow
def test_back_and_the_side_bar_lead_to_the_list_as_it_was(page, airflow, nights):
    frame = frame_of(page)

    def open_a_run():
        frame.get_by_role("row", name="night-15").get_by_role("link").click()
        expect(frame.get_by_role("group", name="Timeline")).to_be_visible()

    def is_as_it_was():
        expect(frame.locator("tr.opens")).to_have_count(16)
        expect(frame.get_by_label("DAG", exact=True)).to_have_value("nightly")
        expect(frame.get_by_label("Period")).to_have_value("30")

    page.goto(f"{airflow.url}/plugin/training")
    frame.get_by_label("DAG", exact=True).select_option("nightly")
    expect(frame.get_by_role("region", name="Across runs")).to_be_visible()
    frame.get_by_label("Period").select_option("30")
    expect(frame.locator("main:not([aria-busy])")).to_be_visible()
    frame.get_by_role("link", name="Older").click()

    open_a_run()
    page.reload()
    expect(frame.get_by_role("group", name="Timeline")).to_be_visible()
    page.go_back()
    is_as_it_was()

    open_a_run()
    frame.get_by_role("link", name="Log").click()
    page.wait_for_url("**/tasks/train")
    page.go_back()
    expect(frame.get_by_role("group", name="Timeline")).to_be_visible()
    page.go_back()
    is_as_it_was()

    for way_back in (page, frame):
        open_a_run()
        way_back.get_by_role("link", name="Training").click()
        is_as_it_was()


@pytest.mark.slow
def test_times_follow_airflows_time_zone_at_once_and_name_it(own_page, airflow, nights):
    own_page.goto(f"{airflow.url}/plugin/training/{site.PREFIX[1:]}/mltrain/?dag_id=nightly")
    frame = frame_of(own_page)
    frame.get_by_role("row", name="night-35").wait_for()

    own_page.get_by_role("button", name=re.compile(r"[+-]\d\d:\d\d|UTC")).click()
    own_page.get_by_role("combobox").press_sequentially("Asia/Tokyo")
    own_page.keyboard.press("Enter")

    expect(frame.locator(".pager")).to_contain_text("times in Asia/Tokyo", timeout=10_000)
    expect(frame.locator("td.date").first).to_contain_text("Apr 5, 2024, 09:00")


@pytest.mark.slow
def test_an_ended_sign_in_hides_the_figures_and_offers_a_way_in(own_page, airflow, nights):
    own_page.set_viewport_size({"width": 1200, "height": 500})
    own_page.goto(f"{airflow.url}/plugin/training/{site.PREFIX[1:]}/mltrain/?dag_id=nightly")
    frame = frame_of(own_page)
    last = frame.locator("tr.opens a").last
    last.scroll_into_view_if_needed()

    own_page.context.clear_cookies()
    last.click()

    expect(frame.get_by_role("alert")).to_contain_text("Your sign-in has ended.")
    expect(frame.get_by_role("alert")).to_be_in_viewport()
    expect(frame.locator("main")).to_be_empty()
    frame.get_by_role("link", name="Sign in").click()
    own_page.locator("input[name=username]").wait_for()


@pytest.mark.slow
def test_a_notice_stays_in_view_and_figures_go_at_a_sign_out(own_page, airflow, sweep):
    own_page.set_viewport_size({"width": 1200, "height": 300})
    open_alone(own_page, airflow, dag_id=sweep.dag_id, run_id=sweep.run_id)
    own_page.get_by_role("rowgroup", name="no_code").scroll_into_view_if_needed()

    own_page.context.set_offline(True)
    expect(own_page.get_by_role("alert")).to_contain_text("may be out of date")
    expect(own_page.get_by_role("alert")).to_be_in_viewport()
    expect(own_page.locator(".tiles")).not_to_be_in_viewport()

    own_page.context.clear_cookies()
    own_page.context.set_offline(False)
    expect(own_page.get_by_role("link", name="Sign in")).to_be_visible()
    expect(own_page.locator("main")).to_be_empty()


@pytest.mark.slow
def test_the_page_says_when_a_selection_holds_back_its_updates(page, airflow, sweep):
    open_alone(page, airflow, dag_id=sweep.dag_id, run_id=sweep.run_id)
    cost = tile(page, "Cost").locator(".figure")

    page.get_by_role("heading", name="no_code").dblclick()
    expect(page.get_by_role("status")).to_contain_text("paused while text is selected")
    expect(page.get_by_role("status")).to_be_in_viewport()
    assert page.evaluate("String(getSelection())").strip() == "no_code"
    before = cost.inner_text()

    page.evaluate("getSelection().removeAllRanges()")
    expect(cost).not_to_have_text(before)
    expect(page.get_by_role("status")).to_be_hidden()


def test_the_keyboard_reads_a_curve_and_a_refresh_keeps_the_focus(page, airflow, sweep):
    page.set_viewport_size({"width": 390, "height": 800})
    open_alone(page, airflow, dag_id=sweep.dag_id, run_id=sweep.run_id)
    cost, tooltip = tile(page, "Cost").locator(".figure"), page.get_by_role("tooltip")
    page.get_by_role("button", name="log").first.focus()

    for key in ("Tab", "Home", "ArrowRight"):
        page.keyboard.press(key)
    expect(cost).not_to_have_text(cost.inner_text())

    expect(tooltip).to_have_text(re.compile("step 2trial 1 .*1trial 0 .*0.5000"))
    expect(tooltip).to_be_in_viewport(ratio=1)
    assert tooltip.locator(".who").evaluate_all(
        "all => all.map(each => each.scrollWidth <= each.clientWidth)"
    ) == [True, True]
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.keyboard.press("ArrowLeft")
    expect(tooltip).to_contain_text("step 1")

    link = page.get_by_role("link", name="Log").last
    link.focus()
    expect(cost).not_to_have_text(cost.inner_text())
    expect(link).to_be_focused()


def test_a_training_shows_where_its_time_went_and_what_it_used(own_page, airflow, history):
    said = report(seconds=1000, price=3.6, warnings=["The GPUs sat idle."])
    said["best_metrics"] = {"loss": 0.125}
    del said["hardware"]["gpu_memory"]
    del said["hardware"]["cpu"]["0"][3:6]
    history.add("seen", "whole", [said])
    own_page.context.grant_permissions(["clipboard-read"])
    page = open_alone(own_page, airflow, dag_id="seen", run_id="whole")

    expect(page.get_by_role("group", name="Timeline").get_by_role("listitem")).to_have_text(
        [
            "queued1 min 40 sno cost",
            "starting50 scost 0.10",
            "fetching1 min 10 scost 0.14",
            "installing1 min 20 scost 0.16",
            "training12 min 30 scost 1.50",
            "storing50 scost 0.10",
        ]
    )
    expect(page.locator(".warning")).to_have_text("The GPUs sat idle.")
    page.get_by_role("button", name="Details").press("Enter")
    hardware = page.get_by_role("group", name="Hardware")
    expect(hardware.locator("h3")).to_have_text(["GPU use", "Processor", "Memory"])
    expect(hardware).to_contain_text("Not measured: GPU memory")
    expect(hardware.get_by_role("img", name="GPU use").locator("polyline")).to_have_count(2)
    # No line is drawn through the time in which rank 0 was not measured.
    expect(hardware.get_by_role("img", name="Processor").locator("polyline")).to_have_count(3)
    expect(page.get_by_role("group", name="Metrics")).to_contain_text("best 0.1250")
    expect(page.get_by_role("group", name="Job and data")).to_contain_text("s3://lake/reviews")

    page.get_by_role("button", name="Copy the output").press("Enter")
    assert page.evaluate("navigator.clipboard.readText()") == said["output_uri"]


def test_what_an_earlier_release_stored_shows_and_a_tiny_cost_has_digits(page, airflow, history):
    said = report(cost=0.000012)
    for name in ("jobs", "hardware", "inputs", "log_tail", "best_metrics"):
        del said[name]
    said["curves"] = {"axis": "step", "rows": 2, "points": {"loss": [[1, 2], [2, 1]]}}
    history.add("earlier", "run", [said], has_briefs=False)

    open_alone(page, airflow, dag_id="earlier")
    expect(tile(page, "Cost").locator(".figure")).to_have_text("0.000012")
    page.get_by_role("link", name="earlier").click()
    assert site.points(page.get_by_role("img", name="loss by step").locator("polyline")) == 2
    page.get_by_role("button", name="Details").click()
    expect(page.get_by_role("group", name="Job and data")).to_contain_text(said["output_uri"])


def test_a_tasks_result_stands_in_for_a_last_report_that_never_came(page, airflow, history):
    result = Result(output_uri="s3://models/last", metrics={"val_accuracy": 0.75}).to_json()
    history.add("lost", "returned", [report(state="running")], returned=result)
    history.add("lost", "marked", [report(state="running")])

    open_alone(page, airflow, dag_id="lost")

    expect(page.get_by_role("row", name="marked")).to_contain_text("1 unknownmay still bill")
    expect(page.get_by_role("row", name="returned")).to_contain_text("1 succeeded")
    page.get_by_role("row", name="returned").get_by_role("link").click()
    expect(tile(page, "val_accuracy")).to_contain_text("0.7500")
    page.get_by_role("button", name="Details").click()
    expect(page.get_by_role("group", name="Job and data")).to_contain_text("s3://models/last")


@pytest.mark.slow
def test_a_poll_of_a_sweep_brings_only_news_and_the_page_keeps_the_rest(page, airflow, history):
    history.add("large", "sweep", [report("trial", index, points=120) for index in range(30)])
    run = DagRun(airflow, "large", "sweep")
    later = (datetime.now(UTC) + timedelta(seconds=1)).isoformat()

    whole, polled = shown(run), shown(run, since=later, opened="trial:7")

    assert [job["map_index"] for job in polled["jobs"] if "curves" in job] == [7]
    assert [job["map_index"] for job in polled["jobs"] if "details" in job] == [7]
    assert (polled["cost"], polled["picks"]) == (whole["cost"], whole["picks"])

    eventually(lambda: "curves" not in shown(run, since=shown(run)["since"])["jobs"][0], 30, 1)
    open_alone(page, airflow, dag_id="large", run_id="sweep")
    trial = page.get_by_role("rowgroup", name="trial 7")
    with page.expect_response("**/api/run?*since=*") as poll:
        trial.get_by_role("button", name="Details").click()
    assert sum("curves" in job for job in poll.value.json()["jobs"]) == 1
    expect(trial.get_by_role("group", name="Hardware")).to_be_visible()
    expect(page.get_by_role("img", name="loss by step").locator("polyline")).to_have_count(30)
