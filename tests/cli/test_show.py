import pytest

from tests.cli.rigs import FOREVER, is_live, start_on
from tests.support.servers import eventually

TRAINER = """
import json, os, sys, time
with open(os.environ["MLTRAIN_METRICS_FILE"], "a") as metrics:
    for step, loss in enumerate([0.5, 0.125, 0.25]):
        print(json.dumps({"step": step, "loss": loss}), file=metrics)
time.sleep(2.5)
raise KeyError("\\x1b]0;title\\x07label")
"""


def test_a_failed_job_shows_its_error_its_timeline_its_metrics_and_its_hardware(mltrain, rig):
    handle = rig.start(TRAINER)
    eventually(lambda: not is_live(handle))

    facts = mltrain("jobs show --json", handle.job.identity.name).json

    assert (facts["state"], facts["reason"], facts["attempts"]) == ("failed", "exit_code", 1)
    assert "KeyError" in facts["log_tail"]
    assert "clear the task" in facts["advice"]
    assert {span["phase"]: span["seconds"] for span in facts["timeline"]}["training"] >= 2.5
    assert facts["metrics"]["loss"] == 0.25
    assert facts["curves"]["loss"] == [[0, 0.5], [1, 0.125], [2, 0.25]]
    assert facts["hardware"]["memory"]["0"][0][1] > 2**20


def test_the_text_has_the_same_facts_and_nothing_that_a_terminal_obeys(mltrain, local):
    handle = start_on("laptop", TRAINER, conn_id="local", price_per_hour=3600)
    eventually(lambda: not is_live(handle))

    facts = mltrain("jobs show --json", handle.job.id).json
    text = mltrain("jobs show", handle.job.id).out

    assert facts["cost"] == pytest.approx(facts["node_seconds"], abs=0.1)
    assert sum(span["cost"] for span in facts["timeline"]) == pytest.approx(facts["cost"], abs=0.05)
    for part in ("exit_code", "| KeyError", "training", "loss", "0.25", "PEAK MEMORY"):
        assert part in text
    assert "\x1b" not in text


def test_a_running_job_is_counted_up_to_now(mltrain, local):
    handle = start_on("laptop", FOREVER, conn_id="local", price_per_hour=3600)
    eventually(lambda: (handle.open_backend().status(handle.job).run_seconds or 0) > 2)

    facts = mltrain("jobs show --json", handle.job.id).json

    assert (facts["state"], facts["timeline"][-1]["phase"]) == ("running", "training")
    assert facts["cost"] > 2
