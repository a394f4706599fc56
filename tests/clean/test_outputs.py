"""With `outputs=True`, each output that a later run would use stays."""

from pathlib import Path

from airflow_mltrain import PreviousOutput
from airflow_mltrain.clean.removal import Removal
from airflow_mltrain.lifecycle.cache import lookup
from tests.clean.conftest import days_later, exists, read, reasons
from tests.support.tasks import TaskInstance

WARM = {"inputs": {"previous": PreviousOutput()}}
CACHED = {"cache": "300d"}


def nights(site, *days, **arguments):
    return [site.train(TaskInstance(day=day), day, **arguments) for day in days]


def test_outputs_go_only_when_told_to(site):
    results = nights(site, 1, 2)

    assert "only with --outputs" in reasons(site.clean())
    assert list(map(exists, results)) == [True, True]
    site.clean(outputs="True")
    assert list(map(exists, results)) == [False, True]


def test_the_next_run_and_a_clear_of_the_latest_go_on_as_they_would_have(site):
    results = nights(site, 2, 4, **WARM)
    results.append(site.train(latest := TaskInstance(day=6), 6, **WARM))

    site.clean(outputs=True)

    assert list(map(exists, results)) == [False, True, True]
    latest.clear()
    assert read(site.train(latest, 6, **WARM)) == ["2", "4", "6"]
    assert read(*nights(site, 7, **WARM)) == ["2", "4", "6", "7"]
    assert read(*nights(site, 3, **WARM)) == ["3"], "No entry is left of an output that is gone."


def test_what_a_failed_task_has_chosen_stays_for_its_retry(site):
    [chosen] = nights(site, 1)
    site.fail(waiting := TaskInstance(day=5), retries=1, **WARM)
    others = nights(site, 2, 3)

    site.clean(outputs=True)

    assert list(map(exists, [chosen, *others])) == [True, False, True]
    assert read(site.train(waiting, retries=1, **WARM))[0] == "1"


def test_a_live_tasks_input_stays_until_that_task_has_ended(site):
    taken, _ = nights(site, 1, 2)
    site.start(task_id="evaluate", inputs={"model": taken})

    assert "has it as an input" in reasons(site.clean(outputs=True))
    assert exists(taken)
    site.let_go()
    site.wait()
    site.clean(outputs=True)
    assert not exists(taken)


def test_an_output_that_is_chosen_while_clean_runs_stays(site, monkeypatch):
    chosen, _ = nights(site, 1, 5)
    remove = Removal.remove

    def after_a_backfill(*arguments):
        nights(site, 2, **WARM)
        return remove(*arguments)

    site.age(40)
    monkeypatch.setattr(Removal, "remove", after_a_backfill)
    site.clean(after=0, outputs=True)

    assert exists(chosen)
    assert len((site.storage / "mltrain-successes").read()) == 3


def test_the_next_run_still_hits_the_cache_and_a_removed_output_is_a_plain_miss(site, task_log):
    removed, hit, newest = nights(site, 1, 2, 3, **CACHED)
    assert site.train(TaskInstance(day=4), 2, **CACHED)["cached"]
    site.train(TaskInstance(day=5), 5, **CACHED)

    site.clean(outputs=True)

    assert list(map(exists, [removed, hit, newest])) == [False, True, False]
    assert site.train(TaskInstance(day=6), 5, **CACHED)["cached"]
    assert read(site.train(TaskInstance(day=7), 2, **CACHED)) == ["2"]
    assert not site.train(TaskInstance(day=8), 1, **CACHED).get("cached")
    assert not any("deleted since" in line for line in task_log)


def test_an_outputs_age_counts_from_its_latest_hit(site):
    first, _ = nights(site, 1, 2, **CACHED)
    with days_later(20):
        for day, step in ((3, 1), (4, 2)):
            assert site.train(TaskInstance(day=day), step, **CACHED)["cached"]

    assert "The cache gave it out" in reasons(site.clean(after=40, outputs=True))
    assert exists(first)
    site.clean(after=60, outputs=True)
    assert not exists(first)


def test_a_run_whose_entry_is_removed_as_it_looks_trains(site, monkeypatch):
    first, _ = nights(site, 1, 2, **CACHED)
    find = lookup._find

    def then_clean(*arguments):
        entry = find(*arguments)
        site.clean(outputs=True)
        return entry

    monkeypatch.setattr(lookup, "_find", then_clean)
    result = site.train(TaskInstance(day=3), 1, **CACHED)

    assert not exists(first)
    assert read(result) == ["1"]


def test_no_output_goes_beside_a_later_releases_entry(site):
    results = nights(site, 1, 2)
    [series] = Path(site.storage.url, "mltrain-successes").iterdir()
    (series / "20250103T000000000000.1.a.b.json").write_text('{"version": 97}')

    assert "A later release" in reasons(site.clean(outputs=True))
    assert all(map(exists, results))
