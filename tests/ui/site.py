"""A real Airflow below a path prefix, and a real browser that can reach nothing else."""

import contextlib
import json
import shutil
from pathlib import Path
from urllib.parse import quote, urlencode

from tests.support import servers
from tests.support.airflow import OBJECT_STORAGE_XCOMS, PASSWORD

HERE = Path(__file__).parent
PREFIX = "/team/airflow"
USERS = {"admin": "admin", "outsider": "viewer", "no_xcom": "viewer"}


def configure(airflow):
    airflow.url += PREFIX
    (airflow.home / "config").mkdir(exist_ok=True)
    shutil.copy(HERE / "strict_auth.py", airflow.home / "config")
    (airflow.home / "passwords.json").write_text(json.dumps(dict.fromkeys(USERS, PASSWORD)))
    airflow.env.update(
        AIRFLOW__API__BASE_URL=airflow.url,
        AIRFLOW__CORE__EXECUTION_API_SERVER_URL=f"{airflow.url}/execution/",
        AIRFLOW__CORE__AUTH_MANAGER="strict_auth.StrictAuthManager",
        AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS=",".join(map(":".join, USERS.items())),
    )
    # The harder case for the page: every value that goes through the backend is a file.
    airflow.configure(
        core={"xcom_backend": OBJECT_STORAGE_XCOMS},
        workers={"max_failed_heartbeats": 100},  # So that a task outlives an outage.
        mltrain={"max_log_size": "100KB"},
        common_io={
            "xcom_objectstorage_path": (airflow.home / "xcoms").as_uri(),
            "xcom_objectstorage_threshold": 0,
        },
    )
    return airflow


@contextlib.contextmanager
def run_browser():
    from playwright.sync_api import expect, sync_playwright

    chromium = servers.program("chromium")
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium,
            args=[
                "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
                # Chromium never sends loopback through a proxy, and nothing listens at this one.
                "--proxy-server=http://127.0.0.1:9",
                "--disable-background-networking",
                "--disable-component-update",
            ],
        )


def new_context(browser):
    context = browser.new_context(viewport={"width": 1500, "height": 1000}, reduced_motion="reduce")
    context.set_default_timeout(120_000)
    return context


def sign_in(page, airflow, user="admin"):
    page.goto(f"{airflow.url}/")
    page.locator("input[name=username]").fill(user)
    page.locator("input[name=password]").fill(PASSWORD)
    page.locator("[type=submit]").click()
    page.get_by_role("link", name="Training").wait_for()


def frame_of(page):
    return page.frame_locator("iframe[title=Training]")


def open_tab(page, run):
    page.goto(f"{run.airflow.url}/dags/{run.dag_id}/runs/{run.run_id}/plugin/training-jobs")
    return frame_of(page)


def open_alone(page, airflow, **query):
    """Without Airflow around it, which takes seconds to load."""
    page.goto(f"{airflow.url}/mltrain/?{urlencode(query, quote_via=quote)}")
    return page


def shown(run, **more):
    query = {"dag_id": run.dag_id, "run_id": run.run_id, **more}
    return run.airflow.api.get("/mltrain/api/run", params=query).raise_for_status().json()


def points(curve):
    return len(curve.get_attribute("points").split())


def tile(view, name):
    return view.locator(".tile", has=view.get_by_title(name, exact=True))
