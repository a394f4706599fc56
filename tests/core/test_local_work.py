"""On this machine, a task's jobs work in one folder, which goes once what matters is kept."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from airflow_mltrain import TrainingFailed
from airflow_mltrain.backends.local import work
from airflow_mltrain.backends.local.jobs import is_alive
from airflow_mltrain.testing import run
from tests.core.test_local_backend import failure_of, folder, sleeper, submit, training
from tests.support.servers import REPOSITORY, eventually
from tests.support.tasks import TaskInstance

pytestmark = pytest.mark.usefixtures("local_root")

WRITES_AND_HANGS = "mkdir -p out; echo weights > out/model; echo junk > junk; exec sleep 600"
FILLS_THE_DISK = """
from tests.core.test_local_backend import failure_of, submit, wait
print(failure_of(submit('echo weights > "$MLTRAIN_OUTPUT_DIR/model"; cat /dev/zero > junk')))
print("The next job", wait(submit("head -c 8000000 /dev/zero > junk"))["state"])
"""


def restart_machine(job):
    """End all of one job at once, so that none of it sees the rest go."""
    sleeper(job)
    supervisor = folder(job).processes()[0].parent()
    everything = [supervisor, *supervisor.children(recursive=True)]
    for end in (psutil.Process.suspend, psutil.Process.kill):
        for process in everything:
            end(process)
    eventually(lambda: not any(map(is_alive, everything)) and not folder(job).is_supervised())


def kill_launcher(job):
    sleeper(job)
    folder(job).processes()[0].kill()


@pytest.mark.parametrize("code", [False, True], ids=["no code", "code"])
def test_each_rank_has_the_same_paths_after_a_retry_and_a_clear(local_root, tmp_path, code):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/train.py").touch()
    script = (
        'echo "$(pwd) $MLTRAIN_OUTPUT_DIR $MLTRAIN_CHECKPOINT_DIR $(ls -d left* 2>&-)" '
        f">> {tmp_path}/rank-$NODE_RANK; mkdir -p left/over; "
        f'until [ "$(wc -l < {tmp_path}/rank-0)" = "$(wc -l < {tmp_path}/rank-1)" ]; '
        "do sleep 0.05; done; exit 1"
    )
    operator = training(script, nodes=2, code=tmp_path / "code" if code else None)
    instance = TaskInstance()

    for before in (lambda: None, lambda: None, instance.clear):
        before()
        with pytest.raises(TrainingFailed, match="exit_code"):
            instance.run(operator)
        assert list((local_root / "work").iterdir()) == []

    seen = [(tmp_path / f"rank-{rank}").read_text().splitlines() for rank in (0, 1)]
    assert [(len(lines), len(set(lines))) for lines in seen] == [(3, 1), (3, 1)]
    assert seen[0] != seen[1]


@pytest.mark.parametrize("kill", [restart_machine, kill_launcher])
def test_a_killed_jobs_output_is_kept_and_named_and_its_folder_goes(kill):
    job = submit(WRITES_AND_HANGS, output_dir="out")

    kill(job)

    failure = failure_of(job)
    kept = re.search(r"its output is kept in (\S+)\.\n", str(failure))[1]
    assert (failure.reason, Path(kept, "model").read_text()) == ("lost", "weights\n")
    assert not work.folder_of(folder(job)).exists()
    assert not folder(job).delivery.exists()


def test_another_dags_job_frees_the_disk_that_a_dead_job_holds(local_root):
    restart_machine(job := submit(WRITES_AND_HANGS, output_dir="out"))
    assert list(local_root.rglob("junk"))

    submit("true", launcher=False)

    # The new job removes folders as it ends, which `rglob` does not survive.
    assert not [top for top, _, names in os.walk(local_root) if "junk" in names]
    assert list(Path(job["job"]["notes"]["records"]).rglob("model"))


def test_a_trainer_that_fills_the_disk_is_told_so_and_blocks_no_other_dag(local_root):
    local_root.mkdir()
    mount = f"mount -t tmpfs -o size=16m tmpfs {local_root}"
    unshared = [shutil.which("unshare") or "false", "-rm", "sh", "-c"]
    if subprocess.run([*unshared, mount]).returncode:
        pytest.skip("It needs `unshare`, and the right to make a mount namespace.")
    script = f'{mount} && "$@" && cat {local_root}/runs/*/*/failed/*/model'

    ran = subprocess.run(
        [*unshared, script, "sh", sys.executable, "-c", FILLS_THE_DISK],
        cwd=REPOSITORY,
        capture_output=True,
        text=True,
    )

    assert re.search(r"^storage: Job \S+ failed\. Disk full", ran.stdout, re.M), ran.stderr
    assert ran.stdout.endswith("The next job succeeded\nweights\n"), ran.stderr


def test_output_that_cannot_be_stored_stays_until_the_next_job_can_store_it(tmp_path):
    instance, storage = TaskInstance(), tmp_path / "storage"
    job = instance.run(training(WRITES_AND_HANGS, output_dir="out", storage=storage, wait=False))
    restart_machine(job)
    storage.rename(tmp_path / "unplugged")
    storage.touch()

    assert f"stay in {work.folder_of(folder(job))}." in str(failure_of(job))
    assert list(work.folder_of(folder(job)).rglob("model"))

    storage.unlink()
    (tmp_path / "unplugged").rename(storage)
    instance.run(training("true", storage=storage))
    assert [file.read_text() for file in storage.rglob("model")] == ["weights\n"]
    assert not work.folder_of(folder(job)).exists()


def test_what_an_earlier_releases_launcher_left_is_not_removed(local_root):
    restart_machine(job := submit(["sleep", "600"], launcher=False))
    (model := folder(job).delivery / "rank-0/mltrain-0/output/model").parent.mkdir(parents=True)
    model.touch()

    run(training("true", launcher=False))

    assert model.exists()
    assert not folder(job).entry_in(local_root / "live").exists()
