"""A real sweep under a real scheduler stops trials, and ends green."""

from collections import Counter

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

TRIALS, EPOCHS = range(12), 50


def test_a_sweep_stops_trials_and_ends_green_and_a_clear_finishes_one(airflow, tmp_path):
    run = airflow.trigger("early_stop", file=str(file := tmp_path / "epochs"))

    assert run.wait(800) == "success"

    epochs = Counter(map(int, file.read_text().split()))
    states = [run.task("trial", index)["state"] for index in TRIALS]
    results = [run.xcom("trial", map_index=index) for index in TRIALS]
    winner = run.xcom("choose")
    print(f"{epochs.total()} of {len(TRIALS) * EPOCHS} epochs: {sorted(epochs.items())}")
    print(f"The winner has {winner['hyperparameters']} and {winner['metrics']}.")
    assert {(state, result["state"]) for state, result in zip(states, results, strict=True)} == {
        ("success", "succeeded"),
        ("skipped", "stopped"),
    }
    assert epochs.total() < 0.75 * len(TRIALS) * EPOCHS
    assert (winner["state"], winner["metrics"]["accuracy"] > 0.95) == ("succeeded", True)
    query = {"dag_id": "early_stop", "run_id": run.run_id}
    shown = airflow.api.get("/mltrain/api/run", params=query).json()["jobs"]
    assert [job["state"] for job in shown] == [result["state"] for result in results]

    run.clear(["trial", index := states.index("skipped")])

    assert run.wait(300) == "success"
    assert run.xcom("trial", map_index=index)["metrics"]["epoch"] == EPOCHS
    assert Counter(map(int, file.read_text().split()))[index] < EPOCHS + epochs[index]
