import itertools
import json
import signal
import subprocess
import sys

import pytest

from airflow_mltrain.launcher.protocol.staging import MARKER
from airflow_mltrain.storage.staging import lock
from airflow_mltrain.storage.staging.ends import PART_SIZE
from tests.staging.trees import stage
from tests.support.servers import REPOSITORY

OLD = {"same": b"same", "changed": b"old", "old/gone": b"gone"}
NEW = {"same": b"same", "changed": b"new", "new/added": b"added", "fleeting/a": b"fleeting"}
NEWEST = {"same": b"same", "changed": b"old", "new/added": b"added"}


@pytest.fixture(scope="module")
def stage_until(azurite, s3):
    """Says whether the stage was killed, or finished before that step."""
    command = [sys.executable, "-m", "tests.staging.killed"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(command, cwd=REPOSITORY, **pipes) as runner:

        def run(step, *ends):
            ends = [{"url": end.url, "conn_id": end.conn_id} for end in ends]
            print(json.dumps({"step": step, "ends": ends}), file=runner.stdin)
            code = int(runner.stdout.readline())
            assert code in (0, -signal.SIGKILL)
            return code != 0

        yield run


@pytest.fixture(autouse=True)
def quick_takeover(monkeypatch):
    monkeypatch.setattr(lock, "_SETTLE_SECONDS", 0)


def become(place, files):
    for name in place.read().keys() - files.keys():
        place.remove(name)
    return place.write(files)


@pytest.mark.parametrize(("kind", "to"), [("disk", "disk"), ("disk", "s3"), ("s3", "disk")])
def test_a_stage_killed_at_any_step_is_finished_by_a_rerun(stage_until, new_place, kind, to):
    source, parent = new_place(kind), new_place(to)
    destination = (parent / "out").write({"theirs": b"kept"})
    theirs = destination.read()
    for step in itertools.count():
        stage(become(source, OLD), destination)
        was_killed = stage_until(step, become(source, NEW), destination)
        found = destination.read()
        if MARKER not in found:
            data = {name: found[name] for name in found if not name.startswith(".mltrain-")}
            assert data in (OLD | theirs, NEW | theirs), f"half staged and unmarked at {step}"
        # The source moves on meanwhile, so the rerun must also undo what the killed stage did.
        stage(become(source, NEWEST), destination)
        assert destination.read() == NEWEST | theirs, step
        assert [name for name in parent.read() if "/" not in name] == [".mltrain-manifest-out"]
        if to == "disk":
            assert [path.name for path in destination.path.glob("*/")] == ["new"]
        if not was_killed:
            break
    assert step > 15


@pytest.mark.parametrize("to", ["disk", "azurite"])
def test_a_rerun_does_not_copy_again_what_was_recorded(stage_until, disk, new_place, to):
    small = {f"small/{number}": b"x" for number in range(3)}
    files = small | {"large": bytes(PART_SIZE + 1)}
    disk.write(files)
    for step in itertools.count(12, 2):
        destination = new_place(to) / "out"
        assert stage_until(step, disk, destination), "no kill fell inside the large file"
        outcome = stage(disk, destination)
        assert destination.read() == files
        if (outcome.copied, outcome.unchanged) == (1, len(small)):
            break


def test_one_file_is_marked_while_it_is_unfinished(stage_until, disk, new_place):
    marked = 0
    for step in itertools.count():
        parent = new_place("disk")
        was_killed = stage_until(step, disk.write({"a": b"1"}) / "a", parent / "b")
        marked += f"{MARKER}-b" in parent.read()
        stage(disk / "a", parent / "b")
        assert set(parent.read()) == {"b", ".mltrain-manifest-b"}
        if not was_killed:
            break
    assert marked > 2
