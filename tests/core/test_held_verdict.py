"""The failure that a job was held for stands, whatever the service then says."""

import pytest

from airflow_mltrain.model.errors import Reason
from airflow_mltrain.model.status import Failure, State
from tests.core.test_decisions import ending, job, report

HELD = report("stalled", message="First.", is_held=True)


@pytest.mark.parametrize("later", Reason)
def test_neither_the_service_nor_our_own_cancel_replaces_it(later):
    status = job(State.FAILED, reason=later)

    for each in (ending(status, HELD), ending(status, None).with_hold(HELD.to_json())):
        assert each.failure_after(status.failure) == Failure(Reason.STALLED, "First.")


@pytest.mark.parametrize("line", ["", "{", report("stalled", "key-1", is_held=True).to_json()])
def test_the_hold_of_another_job_or_of_none_changes_nothing(line):
    status = job(State.FAILED, reason="cancelled")

    assert ending(status, None).with_hold(line).failure == status.failure
