"""The plugin in a real Airflow, whose `base_url` has a path prefix."""

import json
import re
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

import airflow_mltrain
from tests.support.airflow import DagRun
from tests.support.servers import eventually
from tests.ui.site import open_tab, points, shown

pytestmark = pytest.mark.xdist_group("ui")

MARKUP = "<script>window.injected=1</script><img src=x>"
STATIC = sorted(each.name for each in Path(airflow_mltrain.__path__[0], "ui/static").iterdir())


def test_every_route_needs_a_sign_in(airflow):
    from airflow_mltrain.ui.app import app

    paths = [
        route.path.replace("{name:path}", name)
        for route in app.routes
        for name in (["", *STATIC] if "{" in route.path else [""])
    ]
    assert {"/", "/main.js", "/api/run", "/api/runs"} <= set(paths)
    for path in [*paths, "/docs", "/openapi.json"]:
        url = f"{airflow.url}/mltrain{path}"
        assert httpx.get(url, timeout=120).status_code == 401, path
        wrong = httpx.get(url, headers={"Cookie": "_token=wrong"}, timeout=120)
        assert wrong.status_code in (401, 403), path
    for name in STATIC:
        assert airflow.api.get(f"/mltrain/{name}").status_code == 200
    assert airflow.api.get("/mltrain/..%2Fapp.py").status_code == 404


def test_a_browser_that_is_not_signed_in_is_told_so_in_words(airflow):
    reply = httpx.get(f"{airflow.url}/mltrain/", headers={"Accept": "text/html"}, timeout=120)

    assert (reply.status_code, reply.headers["content-type"][:9]) == (401, "text/html")
    assert "sign in again" in reply.text


@pytest.mark.parametrize(("user", "status"), [("admin", 200), ("outsider", 403), ("no_xcom", 403)])
def test_a_user_sees_only_dags_whose_xcoms_they_may_read(airflow, sweep, user, status):
    client = airflow.client(user)
    query = {"dag_id": "awkward", "run_id": sweep.run_id}
    assert client.get("/mltrain/api/run", params=query).status_code == status
    for query in ({}, {"dag_id": "awkward"}):
        listed = client.get("/mltrain/api/runs", params=query)
        assert listed.status_code == 200
        assert ("awkward" in listed.text) == (status == 200)
        # No other DAG has this label, or a job that runs.
        assert ("note" in listed.json()["labels"]) == (status == 200)
        assert ("running" in listed.json()["totals"]["states"]) == (status == 200)


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("run?dag_id=awkward&run_id=none", 404),
        ("run?dag_id=&run_id=x", 403),
        ("run?dag_id=awkward&run_id=x&opened=trial", 422),
        ("run?dag_id=awkward&run_id=x&since=soon", 422),
        ("runs?days=0", 422),
    ],
)
def test_a_bad_request_is_refused(airflow, path, status):
    assert airflow.api.get(f"/mltrain/api/{path}").status_code == status


def test_links_are_there_while_a_job_runs_and_after_it_failed(airflow, sweep):
    for index in (0, 1):
        path = f"{sweep.path}/taskInstances/trial/links"
        assert airflow.call("GET", path, params={"map_index": index})["extra_links"] == {
            "Training": f"dags/awkward/runs/{sweep.run_id}/plugin/training-jobs",
            "Cloud console": None,
            "Output": None,
        }


def test_polls_write_no_file_to_an_object_storage_xcom_backend(airflow, sweep):
    def files(task_id):
        return list(airflow.home.glob(f"xcoms/awkward/*/{task_id}/*"))

    assert files("pool")
    assert files("trial") == []
    assert [job["state"] for job in shown(sweep)["jobs"]] == ["running", "failed", "failed"]


def test_a_job_that_no_task_waits_for_shows_as_submitted(airflow):
    run = airflow.trigger("unwatched")

    assert run.wait() == "success"
    assert [job["state"] for job in shown(run)["jobs"]] == ["submitted"]


def test_a_sweep_shows_its_trials_side_by_side_and_markup_as_text(page, sweep):
    tab = open_tab(page, sweep)

    failed = tab.get_by_role("rowgroup", name="trial 1")
    expect(failed.locator(".badge")).to_have_text("failed")
    expect(failed.locator(".why")).to_contain_text(re.compile("exit_code.*3.*clear the task", re.S))
    expect(failed.locator("pre")).to_contain_text(f"KeyError: {MARKUP}")
    expect(tab.get_by_role("rowgroup", name="no_code")).to_contain_text("missing' does not exist")
    expect(tab.locator("th.setting")).to_have_text(["RATE", "NOTE"])
    expect(tab.get_by_role("img", name="loss by step").locator("polyline")).to_have_count(2)

    failed.get_by_role("button", name="Details").click()
    expect(failed.get_by_role("group", name="Settings")).to_contain_text(f"label note{MARKUP}")
    expect(failed.locator("td.setting")).to_have_text(["2", f"2{MARKUP}"])
    expect(tab.locator("section > .charts h3")).to_have_text(["loss", MARKUP])
    tab.get_by_role("img", name="loss by step").hover()
    expect(tab.get_by_role("tooltip")).to_contain_text(f"NOTE=2{MARKUP}")
    expect(tab.locator("main script, main img")).to_have_count(0)
    assert [frame.evaluate("window.injected") for frame in page.frames] == [None, None]

    for _ in ("ascending", "descending"):
        tab.get_by_role("button", name="RATE").click()
    expect(tab.get_by_role("rowheader", name="trial")).to_have_text(["trial 1", "trial 0"])
    failed.get_by_role("checkbox").click()
    expect(tab.get_by_role("img", name="loss by step").locator("polyline")).to_have_count(1)

    failed.get_by_role("link", name="Log").click()
    page.wait_for_url(f"**/team/airflow/dags/awkward/runs/{sweep.run_id}/tasks/trial/mapped/1")


def test_hyperparameters_tell_trials_apart_and_name_the_best(page, sweep):
    run = shown(sweep)
    for job in run["jobs"]:
        job["hyperparameters"]["RATE"] = f"0.{job['map_index']}"
    best = {"task_id": "trial", "map_index": 0, "metric": "loss", "value": 0.3, "is_main": True}
    run["picks"] = [best]
    page.route("**/mltrain/api/run?*", lambda route: route.fulfill(json=run))

    tab = open_tab(page, sweep)

    expect(tab.locator(".chip").first).to_have_text("layers=[8, 4]")
    expect(tab.locator("th.setting")).to_have_text(["RATE", "env RATE", "NOTE"])
    expect(tab.locator("mark")).to_have_count(1)
    expect(tab.get_by_role("rowgroup", name="trial 0").locator("mark")).to_have_count(1)
    expect(tab.locator(".tiles")).to_contain_text(re.compile("Best loss.*trial 0 · RATE=0.0"))


def test_a_console_link_opens_beside_airflow_though_the_frame_may_open_no_window(page, sweep):
    elsewhere = f"{sweep.airflow.url}/api/v2/version"
    run = shown(sweep)
    run["jobs"][0]["console_url"] = elsewhere  # A local job has none.
    page.route("**/mltrain/api/run?*", lambda route: route.fulfill(json=run))

    link = open_tab(page, sweep).get_by_role("link", name="Console")
    with page.context.expect_page() as opened:
        link.click()
    with opened.value as console:
        console.wait_for_url(elsewhere)
        assert console.evaluate("window.opener") is None


def test_curves_and_cost_grow_while_the_job_runs(airflow, page, sweep):
    tab = open_tab(page, sweep)
    trial = tab.get_by_role("rowgroup", name="trial 0")
    curve = tab.locator("[data-trial='trial[0]'] polyline").first
    cost = trial.locator("td.number").last
    expect(trial.locator(".badge")).to_have_text("running")
    assert points(curve) == 3
    before = float(cost.inner_text())

    (airflow.home / "go").touch()

    eventually(lambda: points(curve) == 4, 120, 0.3, "a fourth point")
    eventually(lambda: float(cost.inner_text()) > before > 0, 120, 0.3, "the cost to rise")
    expect(trial.locator(".badge")).to_have_text("running")


def test_the_training_page_leads_to_a_run_and_follows_airflows_theme(airflow, page, sweep):
    page.goto(f"{airflow.url}/")
    page.get_by_role("link", name="Training").click()
    frame = page.frame_locator("iframe[title=Training]")
    expect(frame.get_by_role("row", name=sweep.run_id)).to_contain_text("2 failed, 1 running")
    frame.get_by_role("row", name=sweep.run_id).get_by_role("link").click()
    expect(frame.get_by_role("rowheader", name="trial")).to_have_count(2)

    expect(frame.locator("html")).to_have_css("color-scheme", "light")
    # Airflow's own switch sets this class, whatever the system prefers.
    page.evaluate("document.documentElement.className = 'dark'")
    expect(frame.locator("html")).to_have_css("color-scheme", "dark")


def test_the_example_runs_from_its_form_and_shows_its_curves(airflow, page):
    airflow.wait_for_dag("train_digits")
    page.goto(f"{airflow.url}/dags/train_digits")
    page.get_by_role("button", name="Trigger").first.click()
    form = page.get_by_role("dialog")
    form.locator("input[name=element_epochs]").fill("7")
    rate = form.locator("[name=element_learning_rate]")
    rate.clear()
    rate.press_sequentially("1e-4")
    rate.blur()
    with page.expect_response(lambda reply: reply.request.method == "POST") as triggered:
        form.get_by_role("button", name="Trigger").click()
    run = DagRun(airflow, "train_digits", triggered.value.json()["dag_run_id"])

    page.wait_for_url("**/dags/train_digits/runs/*")
    page.locator("a[href$='/plugin/training-jobs']").click()
    assert run.wait() == "success"

    tab = page.frame_locator("iframe[title=Training]")
    expect(tab.locator("tbody .badge")).to_have_text(["succeeded"])
    expect(tab.locator(".chip")).to_have_text(["EPOCHS=7", re.compile(r"RATE=(1e-4|0\.0001)$")])
    for name in ("loss", "accuracy"):
        assert points(tab.get_by_role("img", name=f"{name} by epoch").locator("polyline")) == 7
    tab.get_by_role("button", name="Details").click()
    stored = Path(run.xcom("wait", "output_uri").removeprefix("file://"))
    facts = tab.get_by_role("group", name="Job and data")
    expect(facts).to_contain_text(json.loads(stored.read_text()))
    expect(facts).to_contain_text(re.compile("Input data.*digits.*fingerprint"))
    phases = tab.get_by_role("group", name="Timeline").get_by_role("listitem")
    expect(phases).to_contain_text(["fetching", "training"])
    assert run.run_id in airflow.client("outsider").get("/mltrain/api/runs").text
