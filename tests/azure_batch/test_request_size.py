"""With no Blob storage, the launcher and the code must fit into the request that adds the task."""

import random

import pytest

from airflow_mltrain.backends.azure.batch import task_request
from airflow_mltrain.backends.zipapp import launcher_zipapp
from airflow_mltrain.model.errors import BadArgument
from tests.azure_batch.runs import Run, only

LAUNCHER_BUDGET = 256 * 2**10
"""The most that the packed launcher may grow to, since Batch takes no request of 1 MiB.

In base64, it and the largest code take 350 kB each. The longest plan takes 262 kB if JSON escapes
its every character. That leaves over 80 kB for secrets, overrides and the rest.
"""

ZIP_OVERHEAD = 200


def test_the_launcher_is_within_its_budget():
    assert len(launcher_zipapp()) <= LAUNCHER_BUDGET


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_launcher_of_its_whole_budget_fits_beside_the_most_of_everything(
    batch, monkeypatch, tmp_path, nodes
):
    monkeypatch.setattr(task_request, "launcher_zipapp", lambda: bytes(LAUNCHER_BUDGET))
    monkeypatch.setenv("AIRFLOW_VAR_KEY", "k" * 64_000)
    (tmp_path / "code").write_bytes(random.Random(0).randbytes(256 * 2**10 - ZIP_OVERHEAD))
    run = Run().provision(nodes_per_job=nodes)

    def submit(quotes):
        # A quote is escaped in the plan, and both characters again in the request.
        env, secrets = {"TEXT": '"' * quotes}, {"KEY": "variable:key"}
        run.submit(code=tmp_path / "code", env=env, secrets=secrets, nodes=nodes)

    with pytest.raises(BadArgument, match="is too long"):
        submit(65_500)
    submit(63_000)

    variables = only(batch.tasks).body["environmentSettings"]
    assert max(len(f"{each['name']}={each['value']}") for each in variables) < 128 * 2**10
