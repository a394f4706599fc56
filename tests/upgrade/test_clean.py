"""`clean` on what each backend leaves in storage, under the release and under the current code."""

import os
import re

import pytest

from airflow_mltrain import TrainingFailed
from tests.clean.conftest import DAY, cleaned, outcomes, reasons
from tests.support.servers import eventually
from tests.support.tasks import TaskInstance
from tests.upgrade import current
from tests.upgrade.release import ReleaseRaised
from tests.upgrade.services import on

TRAIN = """
print("training", flush=True)
(checkpoints / "state").write_text("1")
(output / "model").write_text("weights")
wait_for("end")
sys.exit(3)
"""
SOON = {"after": 5 / DAY, "older_than": "1s"}
SMALL_RECORD = r".*/(\w+\.jsonl?|result-\d+\.json|(starts|writers|finishers|setup)/.*)"


@pytest.mark.parametrize("by", ["release", "current"])
@pytest.mark.parametrize(
    "service",
    [on("local"), on("azure_batch"), on("kubernetes", is_slow=True), on("vertex", is_slow=True)],
    indirect=True,
)
def test_a_live_job_loses_nothing_and_then_only_small_records_stay(
    service, release, trainer, tmp_path, by
):
    (code := tmp_path / "code").mkdir()
    (code / "large").write_bytes(os.urandom(2**20 if service.conn_id[0] != "k" else 10))
    script = trainer.arguments(TRAIN, MLTRAIN_CHECKPOINT_QUIET="0.2")
    task = service.training(**script, code=str(code))
    run, url = release.run if by == "release" else current.run, task["storage"]
    place = service.path(url) if hasattr(service, "path") else url
    names_no_deployment = by == "release" or url.startswith("pvc:")
    terms = {"conn_id": service.conn_id, "adopt": names_no_deployment}
    handle = run(TaskInstance(), {**task, "wait": False})
    eventually(lambda: any("/000001" in it for it in service.files(url)), 60, 0.2, "a snapshot")

    live = cleaned(place, **SOON, **terms)
    assert {outcome for _, outcome in outcomes(live)} == {"kept"}
    assert "is running" in reasons(live)

    trainer.signal("end")
    sensor = {"operator": "WaitForTask", "task_id": "wait", "poll_interval": 0.2}
    with pytest.raises((ReleaseRaised, TrainingFailed), match="exit_code"):
        run(TaskInstance(), {**sensor, "job": handle})
    if names_no_deployment:
        assert "--adopt" in reasons(cleaned(place, **SOON))
        assert "where it ran" in reasons(cleaned(place, **SOON, adopt=True))
    ended = cleaned(place, **SOON, **terms)

    assert {("snapshots", "done"), ("logs", "done")} <= outcomes(ended)
    assert [name for name in service.files(url) if not re.fullmatch(SMALL_RECORD, name)] == []
