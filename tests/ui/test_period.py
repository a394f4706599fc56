"""What a period adds up to, and which trial and which metric stand for a run."""

from datetime import UTC, datetime

import pytest

from airflow_mltrain.model.results import Result, choose_trial
from airflow_mltrain.ui import period, ranking
from airflow_mltrain.ui.jobs import jobs_of
from airflow_mltrain.ui.tasks import Run, Task
from tests.ui.test_jobs import NOW, report


def jobs(*reports):
    tasks = [
        Task("train", index, "success", progress=report("succeeded", key=str(index), **fields))
        for index, each in enumerate(reports)
        for fields in [{"map_index": index, **each}]
    ]
    return jobs_of(tasks, NOW)


def run(*reports, day=1, dag_id="dag"):
    date = datetime(2025, 1, day, tzinfo=UTC)
    known = Run(day, dag_id, f"run-{day}", dag_id, "success", date, date, date, date)
    return period.Trained(known, jobs(*reports), [])


def choice_of(reports, *how):
    results = [
        Result(**{"output_uri": None, **each}, map_index=index).to_json()
        for index, each in enumerate(reports)
    ]
    return choose_trial(results, *how)[1]


@pytest.mark.parametrize(
    ("names", "main"),
    [
        ("loss accuracy val_loss val_accuracy epoch", "val_accuracy"),
        ("loss accuracy eval_loss", "eval_loss"),
        ("loss lr val_seconds", "loss"),
        ("epoch score step", "score"),
    ],
)
def test_the_main_metric_is_the_most_telling(names, main):
    assert ranking.best(jobs({"metrics": dict.fromkeys(names.split(), 1)}), []).metric == main


def test_no_trial_is_the_best_where_the_name_does_not_tell():
    assert ranking.best(jobs({"metrics": {"score": 1}}, {"metrics": {"score": 2}}), []) is None


def test_the_dags_own_choice_wins_until_that_trial_is_trained_again():
    reports = [{"metrics": {"val_acc": n, "size": -n}, "output_uri": f"gs://b/{n}"} for n in (1, 2)]
    choices = [choice_of(reports, "size", "max", "last")]

    pick = ranking.best(jobs(*reports), choices)
    assert (pick.job.map_index, pick.metric, pick.value) == (0, "size", -1)

    reports[0]["output_uri"] = "gs://b/again"
    pick = ranking.best(jobs(*reports), choices)
    assert (pick.job.map_index, pick.metric, pick.choice) == (1, "val_acc", None)


def test_a_choice_by_the_best_value_shows_that_value():
    lasts, ranges = [{"metrics": {"loss": last}} for last in (0.5, 0.4)], ([0.1, 1], [0.4, 1])
    ranged = [{**a, "metric_ranges": {"loss": b}} for a, b in zip(lasts, ranges, strict=True)]
    pick = ranking.best(jobs(*lasts), [choice_of(ranged, "loss", None, "best")])
    assert (pick.job.map_index, pick.value) == (0, 0.1)


def test_the_shares_of_the_spend_add_up_to_the_total_however_many_they_are():
    runs = [run({"cost": n, "node_seconds": 1}, dag_id=f"dag{n}") for n in range(1, 31)]
    runs.append(run({"cost": None, "node_seconds": 5}))

    found = period.overview(runs, 1, None)

    assert [each["name"] for each in found["spend"][:2]] == ["dag30", "dag29"]
    assert found["spend"][-1]["others"] == 24
    assert sum(each["cost"] for each in found["spend"]) == found["totals"]["cost"] == 465
    assert (found["totals"]["unpriced"], len(found["runs"])) == (1, 11)


def test_jobs_without_the_label_have_a_share_of_their_own():
    runs = [run({"cost": 2, "labels": {"team": "ads"}}, {"cost": 1})]
    spend = period.overview(runs, 0, "team")["spend"]
    assert [(each["name"], each["cost"]) for each in spend] == [("ads", 2), (None, 1)]


def test_across_runs_a_sweep_is_its_best_trial_in_the_order_of_logical_dates():
    runs = [run(*({"metrics": {"loss": day + n}} for n in (5, 0, 9)), day=day) for day in (2, 3, 1)]
    (line,) = period.trend(runs, None)["lines"]
    assert [value for _, value in line["points"]] == [1, 2, 3]


def test_across_runs_each_map_key_is_a_model_of_its_own():
    stores = [{"map_key": key, "metrics": {"mae": len(key), "r2": 0}} for key in ("lyon", "porto")]
    found = period.trend([run(*stores, day=day) for day in (1, 2)], "mae")
    values = {line["name"]: [value for _, value in line["points"]] for line in found["lines"]}
    assert values == {"train lyon": [4, 4], "train porto": [5, 5]}
