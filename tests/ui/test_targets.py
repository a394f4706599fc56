"""What the page shows of a training that went from target to target."""

import time
from itertools import count

import pytest
from playwright.sync_api import expect

from airflow_mltrain.lifecycle.entries import spent_on, with_no_job
from airflow_mltrain.lifecycle.timeline import JobEntry
from airflow_mltrain.model.errors import Reason
from airflow_mltrain.model.naming import Generation
from airflow_mltrain.model.spec import TargetName
from airflow_mltrain.model.status import Failure
from airflow_mltrain.ui.jobs import jobs_of
from airflow_mltrain.ui.rows import rows
from airflow_mltrain.ui.tasks import Task
from tests.ui.history import report
from tests.ui.site import open_alone

pytestmark = pytest.mark.xdist_group("ui")

PLACES = ["Kubernetes, <b>ml</b>", "Vertex AI, europe-west4, spot", "Vertex AI, us-central1"]
CLUSTER, SPOT, SURE = (TargetName(*each) for each in enumerate(PLACES))


def night(**more):
    """Preempted after 2 h on spot, then ten rounds with no room, then 3 h on the sure target."""
    jobs, numbers, now = [], count(1), time.time() - 10 * 3600

    def job(target, ending, waits, runs=0, price=None, phase="training"):
        nonlocal now
        start, number = now + waits, next(numbers)
        ran = {"started": start, "run_seconds": runs, "attempts": 1}
        ran["phases"] = [("fetching", start + 120), (phase, start + 300)]
        jobs.append(
            JobEntry(
                name=f"train-{number}",
                generation="g0",
                backend="vertex",
                conn_id="google",
                where={"region": target.place.split(", ")[1]},
                target=target,
                nodes=1,
                price_per_hour=price,
                submitted=now,
                ended=start + runs,
                ending=ending,
                **ran if runs else {},
            )
        )
        now = start + runs

    job(SPOT, "preempted", 240, 7200, 1.5)
    for _ in range(10):
        refusal = Failure(Reason.QUOTA, "")
        jobs.append(with_no_job(next(numbers), Generation(0), CLUSTER, now, refusal))
        job(SPOT, "no_capacity", 600)
    job(SURE, "succeeded", 180, 10800, 4.0, "resumed")
    return report(job=jobs[-1].name, backend="vertex", jobs=jobs, **spent_on(jobs)._asdict() | more)


def test_the_command_that_stops_a_job_looks_in_its_targets_region():
    said = night(state="running")
    del said["jobs"][-1]["ended"]

    (row,) = rows(jobs_of([Task("train", state="failed", progress=said)], time.time()), (), {})

    assert row["command"] == "mltrain jobs cancel train-22 --conn-id google --region us-central1"


def test_each_target_has_one_lane_however_many_jobs_got_no_node(page, airflow, history):
    history.add("moved", "night", [night()])

    open_alone(page, airflow, dag_id="moved", run_id="night")

    lanes = page.get_by_role("list", name="Targets").get_by_role("listitem")
    expect(lanes.locator("b")).to_have_text(PLACES)
    expect(lanes.locator(".note")).to_have_text(
        [
            "no node · gave way for quota",
            "1 attempt · 2 h · cost 3.00 · preempted, gave way for no_capacity",
            "1 attempt · 3 h · cost 12.00 · succeeded",
        ]
    )
    trained, resumed = (lanes.locator(f"[data-phase={it}]") for it in ("training", "resumed"))
    before, after = trained.bounding_box(), resumed.bounding_box()
    assert before["x"] + before["width"] < after["x"]
    assert before["y"] < after["y"]
    expect(page.locator("[data-title=Target]")).to_have_text(PLACES[2])
    expect(page.locator("[data-title=Cost]")).to_have_text("15.00")
    page.get_by_role("button", name="Details").click()
    expect(page.locator(".ending")).to_have_text(["preempted", "succeeded"])
