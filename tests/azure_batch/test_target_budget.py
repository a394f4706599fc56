"""A lease under `max_cost` ends by the clock, also if it never gets a node."""

import pytest

from airflow_mltrain.targets import AzureBatch
from tests.azure_batch.test_target_pools import A100, T4, size_that_runs, train  # noqa: F401


@pytest.mark.parametrize(("try_for", "left"), [("10m", "3.00"), ("1h", "1.50")])
def test_a_target_whose_lease_ends_in_the_queue_gives_way(
    batch,
    train,  # noqa: F811
    monkeypatch,
    task_log,
    try_for,
    left,
):
    answer = batch.answer

    def find_nodes_only_for_the_second(*request):
        batch.timing.allocate = 1 if any("Trying targets[1]" in it for it in task_log) else 10**6
        return answer(*request)

    monkeypatch.setattr(batch, "answer", find_nodes_only_for_the_second)
    listed = AzureBatch(machine=T4, try_for=try_for), AzureBatch(machine=A100)
    operator = train(*listed, max_cost=3, price_per_hour=6, poll_interval=120)

    assert size_that_runs(batch, operator) == A100
    assert any("Trying targets[1]" in it and f"{left} of max_cost" in it for it in task_log)
