from datetime import UTC, datetime, timedelta

import pytest

from tests.support import servers
from tests.support.airflow import examples
from tests.ui import site


@pytest.fixture(scope="package")
def airflow(new_airflow):
    dags = [*examples("train_digits.py", "sweep_digits.py"), *site.HERE.glob("dags/*.py")]
    airflow = site.configure(new_airflow(dags)).start()
    yield airflow
    airflow.stop()
    for job in airflow.home.glob("mltrain/jobs/*/[0-9]*"):
        (job / "cancel").touch()


@pytest.fixture(scope="package")
def sweep(airflow):
    """A run in which trial 0 goes on until the end of the suite, and trial 1 has failed."""
    run = airflow.trigger("awkward", folder=str(airflow.home))
    airflow.wait_for_dag("train_digits")

    def is_under_way():
        first, second = (run.xcom("trial", "mltrain_progress", index) for index in (0, 1))
        has_curves = first and len(first["curves"]["points"].get("loss", ())) == 3
        return has_curves and second and run.task("trial", 1)["state"] == "failed"

    servers.eventually(is_under_way, 400, 1, "one trial to run and the other to fail")
    run.wait_for_task("no_code")
    return run


@pytest.fixture(scope="package")
def history(airflow):
    from tests.ui.history import History

    return History(f"sqlite:///{airflow.home}/airflow.db")


@pytest.fixture(scope="package")
def nights(airflow, history):
    """36 runs that cost 0.25 each, of a model that gets worse. The first were for another team."""
    from tests.ui.history import report

    airflow.wait_for_dag("nightly")
    for night in range(36):
        labels = {"team name": "search" if night < 6 else "<b>ads</b>"}
        said = report(seconds=150, metrics={"val_accuracy": 0.9 - night / 100}, labels=labels)
        date = datetime(2024, 3, 1, tzinfo=UTC) + timedelta(night)
        history.add("nightly", f"night-{night}", [said], date)


@pytest.fixture(scope="package")
def browser():
    with site.run_browser() as browser:
        yield browser


@pytest.fixture(scope="package")
def session(browser, airflow):
    context = site.new_context(browser)
    with context.new_page() as page:
        site.sign_in(page, airflow)
    return context


@pytest.fixture
def page(session, airflow):
    """A signed-in page. It fails the test if our frame errs, or asks anything of another host."""
    problems = []

    def check_request(request):
        is_ours = request.frame.url.startswith(f"{airflow.url}/mltrain/")
        if is_ours and not request.url.startswith(f"{airflow.url}/"):
            problems.append(request.url)

    def check_message(message):
        if message.type == "error" and "/mltrain/" in message.location["url"]:
            problems.append(message.text)

    with session.new_page() as page:
        page.on("request", check_request)
        page.on("console", check_message)
        page.on("pageerror", lambda e: "/mltrain/" in (e.stack or "") and problems.append(e.stack))
        yield page
    assert problems == []
