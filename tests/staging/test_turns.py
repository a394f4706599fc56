import contextlib
import json
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from airflow_mltrain.launcher.protocol.staging import MARKER
from airflow_mltrain.model.errors import Unavailable
from airflow_mltrain.storage.staging import lock
from airflow_mltrain.storage.staging.copier import Copier
from airflow_mltrain.storage.staging.marker import Marker
from airflow_mltrain.storage.staging.stage import Outcome
from tests.staging.trees import TREE, stage
from tests.support.servers import eventually

LOCK = ".mltrain-lock-out"
ELSEWHERE = json.dumps({"version": 1, "token": "t", "host": "elsewhere", "pid": 1}).encode()


@contextlib.contextmanager
def held_stage(*ends):
    """A stage on another thread, which stops short of copying until the block ends."""
    arrived, go, copy = threading.Event(), threading.Event(), Copier.copy

    def held(*arguments):
        arrived.set()
        go.wait()
        copy(*arguments)

    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(2) as pool:
        patch.setattr(Copier, "copy", held)
        try:
            first = pool.submit(stage, *ends)
            eventually(lambda: arrived.is_set() or (first.done() and first.result()))
            yield first, pool
        finally:
            go.set()


def test_a_second_run_waits_and_then_finds_nothing_to_do(disk, place, caplog):
    destination = place / "out"
    caplog.set_level(logging.INFO, "airflow_mltrain")
    with held_stage(disk.write(TREE), destination) as (first, pool):
        assert set(destination.read()) == {MARKER}
        second = pool.submit(stage, disk, destination)
        eventually(lambda: "Waiting for a stage" in caplog.text)
    assert (first.result().copied, second.result().copied) == (len(TREE), 0)
    assert destination.read() == TREE


@pytest.mark.parametrize("kind", ["disk", "azurite", "s3"])
def test_runs_that_start_together_copy_each_file_once(disk, new_place, kind):
    destination = new_place(kind) / "out"
    disk.write(TREE)
    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(lambda _: stage(disk, destination), range(4)))
    assert sum(outcome.copied for outcome in outcomes) == len(TREE)
    assert destination.read() == TREE


def test_an_unchanged_rerun_never_marks_the_input(disk, place, monkeypatch):
    stage(disk.write(TREE), place / "out")
    monkeypatch.setattr(Marker, "set", lambda _: pytest.fail("It set the marker."))
    assert stage(disk.write(TREE), place / "out") == Outcome(0, len(TREE), 0)


def test_the_lock_of_a_machine_that_went_silent_is_taken_over(disk, place, monkeypatch):
    monkeypatch.setattr(lock, "SILENT_SECONDS", 0.1)
    stage(disk.write({"a": b"1"}), place.write({LOCK: ELSEWHERE}) / "out")
    assert set(place.read()) == {"out/a", ".mltrain-manifest-out"}


def test_the_holder_keeps_its_lock_fresh(disk, new_place, monkeypatch):
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.01)
    parent = new_place("disk")
    with held_stage(disk.write(TREE), parent / "out"):
        first = (parent.path / LOCK).read_bytes()
        eventually(lambda: (parent.path / LOCK).read_bytes() != first)


def test_a_stage_that_lost_its_lock_waits_for_the_new_holder(disk, new_place, monkeypatch, caplog):
    monkeypatch.setattr(lock, "SILENT_SECONDS", 0.1)
    caplog.set_level(logging.INFO, "airflow_mltrain")
    parent = new_place("disk")
    with held_stage(disk.write(TREE), parent / "out") as (first, _):
        parent.write({LOCK: ELSEWHERE})
    first.result()
    assert "Waiting for a stage on elsewhere" in caplog.text
    assert (parent / "out").read() == TREE


def test_one_stages_success_does_not_hide_anothers_failure(disk, out, monkeypatch):
    def fail(*_):
        raise Unavailable("The line is down.")

    disk.write({"images/a": b"1", "labels/b": b"2"})
    with monkeypatch.context() as patch:
        patch.setattr(Copier, "copy", fail)
        with pytest.raises(Unavailable):
            stage(disk / "images", out, task="images")
    stage(disk / "labels", out, task="labels")
    assert set(out.read()) == {"b", MARKER}
    stage(disk / "images", out, task="images")
    assert set(out.read()) == {"a", "b"}
