"""Break the product, and the same generated schedules must notice."""

import contextlib

import pytest

from airflow_mltrain.launcher import gate as launchers_gate
from airflow_mltrain.lifecycle.failover import settling
from airflow_mltrain.lifecycle.failover.gate import Gate
from airflow_mltrain.lifecycle.failover.watch import TurnWatch
from airflow_mltrain.lifecycle.verdict import Ending
from tests.properties.campaign import outcomes
from tests.properties.moves.referee import OVERSPEND
from tests.properties.moves.schedules import generate
from tests.properties.referee import DUPLICATE, WASTE


def skip_the_wait_for_the_old_job(monkeypatch):
    """A job counts as gone once it has been cancelled."""
    follow = TurnWatch._follow

    def follow_until_cancelled(self, status):
        pending = follow(self, status)
        if self._has_cancelled:
            self._ending = Ending(self.handle, None, None)
        return pending

    def step(self, interval, step=TurnWatch.step):
        answer = step(self, interval)
        return step(self, interval) if self._ending and self._has_cancelled else answer

    monkeypatch.setattr(TurnWatch, "_follow", follow_until_cancelled)
    monkeypatch.setattr(TurnWatch, "_read_last_lines", lambda self: None)
    monkeypatch.setattr(TurnWatch, "step", step)


def skip_the_look_inside(monkeypatch):
    """Airflow shuts out the job of a dark target, even one that trains."""
    monkeypatch.setattr(Gate, "_is_empty", lambda self: True)


def remove_the_launchers_gate(monkeypatch):
    monkeypatch.setattr(launchers_gate, "inside_gate", lambda *_: contextlib.nullcontext())


def forget_what_was_spent(monkeypatch):
    """Each target gets all of `max_cost`."""
    monkeypatch.setattr(settling, "most_spent", lambda *_: 0.0)


@pytest.mark.parametrize(
    ("mutate", "words", "promise"),
    [
        (skip_the_wait_for_the_old_job, ["full 0"], DUPLICATE),
        (skip_the_look_inside, ["begin 0", "dark 400, polls 0 4"], WASTE),
        (remove_the_launchers_gate, ["full 0", "dark 400", "room 0"], DUPLICATE),
        (forget_what_was_spent, ["budget", "wait 700", "begin 0, wait 2500"], OVERSPEND),
    ],
    ids=["the wait", "the look inside", "the gate", "the sum"],
)
def test_the_property_fails_without(service, monkeypatch, mutate, words, promise):
    mutate(monkeypatch)
    # The shortest of those that have a use for the missing part, until one fails.
    cheap = [each for each in map(generate, range(1000)) if each.traits[0] == "us+europe"]
    fitting = [each for each in cheap if all(word in str(each) for word in words)]
    for schedule in sorted(fitting, key=lambda each: len(each.steps))[:20]:
        if getattr(outcomes(service, [schedule])[schedule], "promise", None) == promise:
            return
    pytest.fail(f"No schedule showed {promise}.")
