"""Break the product, and the same generated schedules must notice."""

import pytest

from airflow_mltrain.lifecycle import submit
from airflow_mltrain.lifecycle.verdict import Ending
from airflow_mltrain.model.launch import Launch
from airflow_mltrain.model.naming import History
from tests.properties.campaign import outcomes
from tests.properties.referee import DUPLICATE, FALSE_SUCCESS, LEAK
from tests.properties.schedules import generate


def remove_the_attach_step(monkeypatch):
    """A retry that finds its job running submits the next one."""

    def submit_another(self, found, jobs):
        sequence = found.job.identity.sequence + 1
        identity = self._identity(sequence, self._spec.generation, History())
        return self._submit(found.job.scope, identity)

    monkeypatch.setattr(submit._Submission, "_attach", submit_another)


def remove_the_deadline(monkeypatch):
    """The service is told of no limit that a schedule could reach. Airflow still knows it."""
    monkeypatch.setattr(Launch, "run_limit", 6 * 86400)


def remove_the_verdict(monkeypatch):
    """Whatever has ended has succeeded."""
    monkeypatch.setattr(Ending, "failure", None)


@pytest.mark.parametrize(
    ("mutate", "step", "promise"),
    [
        (remove_the_attach_step, "double", DUPLICATE),
        (remove_the_deadline, "vanish", LEAK),
        (remove_the_verdict, "fail", FALSE_SUCCESS),
    ],
    ids=["attach", "deadline", "verdict"],
)
def test_the_property_fails_without(service, monkeypatch, mutate, step, promise):
    mutate(monkeypatch)
    # The shortest of those that have a use for the missing part, until one fails.
    fitting = [each for each in map(generate, range(200)) if step in each.steps]
    for schedule in sorted(fitting, key=lambda each: len(each.steps)):
        if getattr(outcomes(service, [schedule])[schedule], "promise", None) == promise:
            return
    pytest.fail(f"No schedule showed {promise}.")
