"""What a new user can type into the examples' forms."""

from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from tests.support.airflow import DagRun

pytestmark = pytest.mark.xdist_group("ui")


@pytest.mark.parametrize(
    ("dag_id", "conf"),
    [
        ("train_digits", {"learning_rate": "0,05"}),
        ("train_digits", {"learning_rate": "0.0"}),
        ("sweep_digits", {"learning_rates": ["0.01", "0,05"]}),
        ("sweep_digits", {"learning_rates": [""]}),
    ],
)
def test_what_is_no_learning_rate_starts_no_run(airflow, dag_id, conf):
    airflow.wait_for_dag(dag_id)
    body = {"logical_date": None, "conf": conf}

    reply = airflow.api.post(f"/api/v2/dags/{dag_id}/dagRuns", json=body)

    assert (reply.status_code, "learning_rate" in reply.text) == (400, True)


def test_the_daily_example_owes_no_run_when_it_is_first_unpaused(airflow):
    airflow.wait_for_dag("train_digits")
    dag = airflow.call("GET", "dags/train_digits")
    parsed = datetime.fromisoformat(dag["last_parsed_time"]).astimezone(UTC)

    assert datetime.fromisoformat(dag["next_dagrun_run_after"]) > parsed


@pytest.mark.slow
def test_the_sweeps_form_refuses_a_comma_and_passes_over_an_empty_line(airflow, page):
    airflow.wait_for_dag("sweep_digits")
    page.goto(f"{airflow.url}/dags/sweep_digits")
    page.get_by_role("button", name="Trigger").first.click()
    form = page.get_by_role("dialog")

    def trigger(text):
        form.locator("[name=element_learning_rates]").fill(text)
        form.locator("input[name=element_epochs]").fill("2")
        with page.expect_response(lambda reply: reply.request.method == "POST") as triggered:
            form.get_by_role("button", name="Trigger").click()
        return triggered.value

    assert trigger("0,05").status == 400
    expect(page.get_by_text("'0,05' does not match").first).to_be_visible()

    run = DagRun(airflow, "sweep_digits", trigger("1e-2\n \n").json()["dag_run_id"])
    assert run.wait(500) == "success"
    tasks = airflow.call("GET", f"{run.path}/taskInstances")["task_instances"]
    assert [each["state"] for each in tasks if each["task_id"] == "trial"] == ["success"]
