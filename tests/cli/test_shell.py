"""`mltrain jobs shell`."""

import re

import pytest

from airflow_mltrain import backends
from tests.cli.rigs import FOREVER, Rig, provision, start_on
from tests.support.keys import PUBLIC_SSH_KEY
from tests.support.servers import eventually

FAILS = """\
import os, sys
print(len(os.environ["TOKEN"]), open("data.txt").read(), os.environ["RATE"], sys.argv[1:])
raise KeyError(os.environ["MLTRAIN_NODE_RANK"])
"""


def said(handle, pattern):
    backend = backends.for_jobs(handle.backend, handle.conn_id)

    def search():
        streams = backend.read_log(handle.job, {}, False).streams
        return re.search(pattern, b"".join(streams.values()).decode())

    eventually(search, 120, 0.2, pattern)
    return search()


def test_in_a_held_jobs_shell_its_command_fails_again_in_the_same_way(
    local, mltrain, tmp_path, monkeypatch
):
    (code := tmp_path / "code").mkdir()
    (code / "data.txt").write_text("rows")
    monkeypatch.setenv("AIRFLOW_VAR_TOKEN", "hunter2-hunter2")
    arguments = {"env": {"RATE": "0.1"}, "secrets": {"TOKEN": "variable:token"}, "code": str(code)}
    arguments |= {"hyperparameters": {"name": "it's"}, "keep_on_failure": "10m"}
    handle = start_on("laptop", FAILS, conn_id="local", **arguments)
    first = said(handle, r"(?s)(15 rows .*?\n)(Traceback.*KeyError: '0'\n).*is held until")

    text = 'eval "$MLTRAIN_COMMAND" 2>&1'
    done = mltrain("jobs shell", handle.job.id, "-c", text, exits=1)

    assert done.out == first[1] + first[2]
    on_disk = [path.read_bytes() for path in local.rglob("*") if path.is_file()]
    assert not any(b"hunter2" in content for content in on_disk)
    assert "No node runs rank 1" in mltrain("jobs shell --rank 1", handle.job.id, exits=3).err
    assert "has stopped" in mltrain("jobs cancel", handle.job.id).out
    assert mltrain("jobs list --json").json[0]["reason"] == "exit_code"
    assert "keep_on_failure=" in mltrain("jobs shell", handle.job.id, exits=3).err


def test_a_running_jobs_other_rank_has_its_own_variables(local, mltrain):
    handle = start_on("laptop", conn_id="local", nodes=2)
    said(handle, "(?s)begun.*begun")

    done = mltrain("jobs shell --rank 1", handle.job.id, "-c", "echo $MLTRAIN_NODE_RANK")

    assert done.out == "1\n"
    mltrain("jobs cancel", handle.job.id)


@pytest.mark.parametrize(
    ("backend", "begins", "needs"),
    [("kubernetes", "kubectl exec -it -n ", "pods/exec"), ("vertex", "https://", "bash")],
)
def test_a_cloud_gives_its_own_way_to_the_script_that_the_launcher_left(
    request, mltrain, backend, begins, needs
):
    rig = Rig(backend, request.getfixturevalue(f"{backend}_harness"))
    handle = rig.start("exit(3)", keep_on_failure="10m")
    script = said(handle, "on the node `sh (.*?)`")[1]
    shell = f"jobs shell --conn-id {rig.conn_id} {handle.job.identity.name}"

    done = mltrain(shell)

    assert done.out.startswith(begins)
    assert needs in done.err
    # The stand-ins keep a node's folders elsewhere.
    assert script.split("/")[-2:] == done.out.strip().split("/")[-2:]
    assert mltrain(f"{shell} --json").json["steps"] == done.out.splitlines()
    mltrain(f"{shell} --rank 1", exits=3)
    mltrain(f"{shell} -c ls", exits=2)
    mltrain(shell.replace("shell", "cancel"))


def test_vertex_ai_says_how_to_turn_its_shell_on(vertex_harness, mltrain):
    rig = Rig("vertex", vertex_harness)
    handle = rig.start(FOREVER)
    said(handle, "begun")

    done = mltrain(f"jobs shell --conn-id {rig.conn_id} {handle.job.id}", exits=1)

    assert "enableWebAccess" in done.err


@pytest.mark.parametrize(
    ("image", "enters"),
    [
        (None, "sudo sh /mnt/batch/tasks/shared/mltrain-work-{}/mltrain-0/shell"),
        (
            "python:3.12-slim",
            "sudo docker exec -it CONTAINER sh -c "
            "'sh \"$AZ_BATCH_NODE_SHARED_DIR/mltrain-work-{}/mltrain-0/shell\"'",
        ),
    ],
)
def test_batch_gives_ssh_and_then_the_step_into_the_task(batch, mltrain, image, enters):
    ssh = {"user": "ada", "public_key": PUBLIC_SSH_KEY}
    pool = provision(
        "azure_batch_default", machine="Standard_D2ds_v5", containers=bool(image), ssh=ssh
    )
    handle = start_on(pool, image=image)
    batch.advance(600)

    first, second = mltrain("jobs shell --json", handle.job.id).json["steps"]

    assert re.fullmatch(r"ssh -p \d+ ada@[\d.]+", first)
    assert second == enters.format(handle.job.identity.key)


def test_a_pool_with_no_login_says_so(batch, mltrain):
    handle = start_on(provision("azure_batch_default", machine="Standard_D2ds_v5"))
    batch.advance(600)

    assert "ssh=" in mltrain("jobs shell", handle.job.id, exits=1).err
