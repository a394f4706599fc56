"""What the page makes of the XComs in Airflow's tables, whoever left them there."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from airflow.models import DagModel, DagRun, TaskInstance, import_all_models
from airflow.models.tasklog import LogTemplate
from airflow.models.xcom import XComModel
from sqlalchemy import Text, literal, update
from sqlalchemy.orm import Session

from airflow_mltrain.lifecycle.progress import BRIEF_KEY, PROGRESS_KEY, brief_of
from airflow_mltrain.model.choices import CHOICES_KEY
from airflow_mltrain.model.results import Result, choose_trial
from airflow_mltrain.ui import app, database
from tests.ui.history import History, report

NAN = float("nan")


@pytest.fixture
def tables(monkeypatch):
    import_all_models()
    history = History("sqlite://")
    for model in (DagModel, DagRun, LogTemplate, TaskInstance, XComModel):
        model.__table__.create(history.engine)
    monkeypatch.setattr(database, "create_session", lambda: Session(history.engine))
    monkeypatch.setattr(app, "_may_read", lambda user, dag_id: True)
    return history


def change(tables, which, text, **columns):
    """Rewrite XComs of the task `odd`."""
    query = update(XComModel.__table__).where(XComModel.task_id == "odd", XComModel.key.in_(which))
    with tables.engine.begin() as connection:
        connection.execute(query.values(value=literal(text, Text), **columns))


def both_views(**query):
    """As a browser reads them, which takes no NaN."""
    replies = app.list_runs(None), app.show_run(None, "dag", "run", **query)
    return [json.loads(each.body, parse_constant=pytest.fail) for each in replies]


def odd(**fields):
    return json.dumps(report("odd") | fields)


ODD_REPORTS = {
    "no JSON": "{",
    "nested without end": "[" * 100_000 + "]" * 100_000,
    "a number without end": "9" * 5000,
    "too many nodes": odd(nodes=10**400),
    "too many nodes in a job": odd(jobs=[report()["jobs"][0] | {"nodes": 10**400}]),
    "a cost that overflows": odd(running_since=-1e308, price_per_hour=1e308),
    "a job's cost that overflows": odd(jobs=[report()["jobs"][0] | {"price_per_hour": 1e308}]),
    "hardware that is NaN": odd(hardware={"gpu": {"0": [[1, NAN, 1]]}}),
    "half a character in a URL": odd(output_uri="s3://models/\ud800"),
    "half a character in a state": odd(state="\ud800"),
    "half a character in a field": odd(**{"\ud800": 1}),
    "a broken URL": odd(output_uri="s3://[", url="https://["),
}


@pytest.mark.parametrize("text", ODD_REPORTS.values(), ids=ODD_REPORTS)
@pytest.mark.parametrize("has_briefs", [True, False])
def test_an_odd_report_spoils_no_other(tables, text, has_briefs):
    tables.add("dag", "run", [report("odd", price=None), report(cost=2)], has_briefs=has_briefs)
    change(tables, [PROGRESS_KEY, BRIEF_KEY], text)

    listed, run = both_views()

    assert listed["totals"]["job_count"] == 2
    assert [job["cost"] for job in run["jobs"] if job["task_id"] == "train"] == [2]


def test_an_odd_result_leaves_the_figures_of_the_report(tables):
    result = Result(output_uri=None, cost=NAN, best_metrics={"loss": NAN}).to_json()
    tables.add("dag", "run", [report(state="running", cost=2)], returned=result)

    listed, run = both_views()

    assert (listed["totals"]["cost"], run["states"]) == (2, {"succeeded": 1})


@pytest.mark.parametrize("key", [CHOICES_KEY, "return_value"])
@pytest.mark.parametrize("name", ["no JSON", "nested without end", "a number without end"])
def test_a_choice_or_a_result_that_is_no_json_is_passed_over(tables, key, name):
    tables.add("dag", "run", [report("odd", state="running", cost=2)], returned="reference")
    change(tables, ["return_value"], ODD_REPORTS[name], key=key)
    assert [view.get("totals", view)["cost"] for view in both_views()] == [2, 2]


@pytest.mark.parametrize(("score", "shown"), [(0.1, 0.1), (NAN, 0.9)])
def test_a_choice_counts_only_with_a_finite_score(tables, score, shown):
    said = report("odd")
    choice = choose_trial([said], "loss", None, "last")[1]
    fields = {name: getattr(choice, name) for name in choice.__struct_fields__} | {"score": score}
    tables.add("dag", "run", [said], returned="reference")
    text = json.dumps({"version": 1, "choices": [fields]})
    change(tables, ["return_value"], text, key=CHOICES_KEY)

    assert both_views()[0]["runs"][0]["main"]["value"] == shown


def test_a_brief_that_is_older_than_its_report_is_passed_over(tables):
    """The second of the two writes can fail, and an earlier release makes only the first."""
    tables.add("dag", "run", [report("odd", 0, state="failed", cost=5)])
    stale = json.dumps(brief_of(report("odd", 0, state="running", cost=1)))
    now = datetime.now(UTC)
    change(tables, [BRIEF_KEY], stale, timestamp=now - timedelta(minutes=1))

    listed, run = both_views(since=now - timedelta(seconds=5))

    assert (listed["totals"]["cost"], listed["totals"]["states"]) == (5, {"failed": 1})
    assert (run["cost"], run["states"]) == (5, {"failed": 1})


def test_a_report_that_was_deleted_takes_its_figures_from_both_views(tables):
    tables.add("dag", "run", [report("odd")])
    change(tables, [PROGRESS_KEY], "null", key="another")
    assert [view.get("totals", view)["cost"] for view in both_views()] == [None, None]
