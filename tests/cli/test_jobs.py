import json

import pytest

from airflow_mltrain import backends
from airflow_mltrain.launcher.protocol.report import PROGRESS_PREFIX
from tests.cli.rigs import FOREVER, is_live, start_on

TRAINER = """
import os, sys
print("first", flush=True)
with open(os.environ["MLTRAIN_METRICS_FILE"], "a") as metrics:
    print('{"loss": 0.125}', file=metrics)
print("last", end="")
sys.exit(3)
"""


def test_a_job_is_followed_to_its_end_without_the_progress_lines(mltrain, rig):
    handle = rig.start(TRAINER)
    name = handle.job.identity.name

    followed = mltrain("jobs logs --follow", name, exits=1)
    lines = followed.out.splitlines()
    assert [line for line in lines if line in ("first", "last")] == ["first", "last"]
    assert "The job failed: exit_code" in followed.err
    raw = backends.for_jobs(handle.backend, handle.conn_id).read_log(handle.job, {}, True)
    assert PROGRESS_PREFIX.encode() in raw.streams[""]
    assert PROGRESS_PREFIX not in followed.out

    again = mltrain("jobs logs --json", handle.job.id).out.splitlines()
    assert len(again) == len(lines)
    assert {"stream": "", "text": "last"} in map(json.loads, again)
    [job] = mltrain("jobs list --json").json
    assert (job["name"], job["state"], job["reason"]) == (name, "failed", "exit_code")


def test_cancel_stops_the_job_and_can_be_repeated(mltrain, rig):
    handle = rig.start(FOREVER)
    name = handle.job.identity.name
    assert name in mltrain("jobs list --ended 0").out

    assert mltrain("jobs cancel --json", name).json["reason"] == "cancelled"
    assert not is_live(handle)
    assert "already failed" in mltrain("jobs cancel", name).out
    assert mltrain("jobs list --ended 0 --json").json == []


def test_following_a_job_that_succeeds_exits_with_zero(mltrain, local):
    handle = start_on("laptop", "print('done')", conn_id="local")
    assert "done" in mltrain("jobs logs -f", handle.job.id).out.splitlines()


def test_only_a_trainers_colours_reach_the_terminal(mltrain, local):
    script = r"print('\x1b]0;title\x07\x1bc\x9b2J\x1b[31mred\x1b[0m\x1b[?1049h'); exit(1)"
    handle = start_on("laptop", script, conn_id="local")

    done = mltrain("jobs logs -f", handle.job.id, exits=1)

    assert "\x1b[31mred\x1b[0m" in done.out.splitlines()
    assert (done.out + done.err).count("\x1b") == 2


def test_the_list_has_every_live_job_and_the_newest_ended_ones(mltrain, batch):
    mltrain("pools create gpu")
    live, older, newer = [(start_on("gpu"), batch.advance(5))[0] for _ in range(3)]
    for handle in (older, newer):
        mltrain("jobs cancel", handle.job.id)

    done = mltrain("jobs list --ended 1 --json")
    assert [job["id"] for job in done.json] == [live.job.id, newer.job.id]
    assert "--ended 2" in done.err


@pytest.mark.parametrize("command", ["logs", "cancel"])
def test_an_unknown_job_is_not_found(mltrain, local, command):
    done = mltrain(f"jobs {command} nothing --json", exits=3)
    assert (done.out, "mltrain jobs list" in done.err) == ("", True)
