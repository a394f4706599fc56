"""A deadline does not rest on a checkpoint that cannot be read."""

import time

import pytest
from msgspec import structs

from airflow_mltrain.lifecycle.failover.steering import Steering
from airflow_mltrain.model import clock
from airflow_mltrain.targets import Local
from tests.failover.test_carrying import Journey
from tests.launcher.conftest import task, zipapp  # noqa: F401

HOUR = 3600


@pytest.mark.parametrize(
    ("is_away", "hours", "expected"),
    [
        pytest.param(False, 15.5, (0, True), id="saved work buys time"),
        pytest.param(True, 10, (0, False), id="there is time to wait for it"),
        pytest.param(True, 15.5, (1, True), id="only a fresh start is sure to be on time"),
        pytest.param(True, 17, (0, False), id="only the saved work can be on time"),
    ],
)
def test_the_job_starts_over_while_that_is_still_on_time(
    task,  # noqa: F811
    local_root,
    tmp_path,
    monkeypatch,
    is_away,
    hours,
    expected,
):
    now = time.time()
    monkeypatch.setattr(clock, "now", lambda: now + sum(slept))
    monkeypatch.setattr(clock, "sleep", (slept := []).append)
    listed = [Local(storage=str(tmp_path / name)) for name in "abc"]
    journey = Journey(task, listed, expected_runtime="8h", finish_within="24h")
    journey.train(0)
    if is_away:
        (folder := journey.folder(0)).rename(folder.with_name("unplugged"))
        folder.touch()
    journey.change(targets=listed[1:])
    standing = structs.replace(journey.standing, began=now - hours * HOUR, saved=6 * HOUR)
    steering = Steering(journey.route, standing.began)
    monkeypatch.setattr(steering, "_send", lambda turn: None)

    steering._move(1, standing, None)

    turn = steering._ledger.latest()
    assert (turn.target.index, bool(turn.handle)) == expected
