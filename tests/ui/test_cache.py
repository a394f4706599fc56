"""What the page shows of a cache hit."""

import pytest
from playwright.sync_api import expect

from tests.ui.history import report
from tests.ui.site import open_alone, tile

pytestmark = pytest.mark.xdist_group("ui")


def test_a_hit_is_marked_and_its_saving_is_not_spend(page, airflow, history):
    saving = {"run_id": "<b>monday</b>", "node_seconds": 7200, "cost": 8.4}
    unused = {"job": "", "jobs": [], "hardware": {}, "attempts": 0, "node_seconds": 0, "cost": 0}
    history.add("unchanged", "tuesday", [report(saving=saving, **unused)])

    open_alone(page, airflow, dag_id="unchanged", run_id="tuesday")

    expect(page.locator(".flag")).to_have_text("cached")
    expect(page.get_by_text("Run <b>monday</b> did the same work")).to_be_visible()
    expect(tile(page, "Saved")).to_contain_text("8.40")
    expect(tile(page, "Cost")).to_contain_text("0.00")
    page.get_by_role("button", name="Details").click()
    expect(page.get_by_text("Job and data")).to_be_visible()
