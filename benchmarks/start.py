"""From a node's start to the trainer's first line, beside the first release's launcher."""

import contextlib
import json
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from importlib import metadata
from pathlib import Path

import psutil
from packaging.requirements import Requirement

from airflow_mltrain.backends.zipapp import launcher_zipapp
from benchmarks.table import Row
from tests.fixtures.storage import run_seaweedfs
from tests.support.index import repack, serve
from tests.support.network import GUARD_ENV
from tests.support.servers import program
from tests.upgrade import release

PACKAGES = ("numpy", "scipy", "pandas", "scikit-learn")
SIZE, SHARDS, CHECKPOINT_FILES, ROUNDS = 2**30, 64, 4, 3
SAVES = f"""
import os, pathlib, time
(folder := pathlib.Path(os.environ["MLTRAIN_CHECKPOINT_DIR"], "step-1.tmp")).mkdir()
for number in range({CHECKPOINT_FILES}):
    (folder / f"part-{{number}}").write_bytes(os.urandom({SIZE // CHECKPOINT_FILES}))
folder.rename(folder.with_suffix(""))
time.sleep(120)
"""
TRAINS = """
print("began")
import os, pathlib, time
import numpy, pandas, scipy.stats, sklearn.ensemble
places = [pathlib.Path(os.environ[f"MLTRAIN_{name}"]) for name in ("INPUT_DATA", "CHECKPOINT_DIR")]
print("first line", *(sum(f.stat().st_size for f in at.rglob("part-*")) for at in places))
time.sleep(600)
"""


def rows():
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        s3 = stack.enter_context(run_seaweedfs())
        (folder / "wheels").mkdir()
        for name in _with_dependencies([*PACKAGES, "uv"]):
            repack(name, folder / "wheels")
        node = _Node(folder, s3, stack.enter_context(serve(folder / "wheels")))
        ours = node.job("ours", launcher_zipapp(), installer="uv")
        released = node.job("released", _released_zipapp(folder))
        rounds = [(node.time(released), node.time(ours)) for _ in range(ROUNDS)]
    then, now = (
        {part: statistics.median(run[part] for run in runs) for part in runs[0]}
        for runs in zip(*rounds, strict=True)
    )
    what, beside = "From a node's start to the trainer's first line", "release 6fd1091"
    whole = now.pop("whole"), then["whole"], beside, "at most 40%", 0.4 * then["whole"]
    parts = (Row(f"Of that, {part}", "s", now[part], then[part], beside) for part in now)
    return [Row(what, "s", *whole), *parts]


class _Node:
    """An image with Python and pip alone. Each start has a new disk, and so no cache."""

    def __init__(self, folder, s3, index):
        self._folder, self._bucket = folder, s3.new_bucket()
        venv.create(folder / "image", with_pip=True, symlinks=True)
        remote = {"TYPE": "s3", "PROVIDER": "Other", "ENDPOINT": s3.endpoint}
        remote |= {"ACCESS_KEY_ID": s3.access_key, "SECRET_ACCESS_KEY": s3.secret_key}
        self._env = {
            **GUARD_ENV,
            **{f"RCLONE_CONFIG_STORE_{key}": value for key, value in remote.items()},
            "PATH": f"{folder}/image/bin:/usr/bin:/bin",
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": index.url,
        }
        client = s3.client(self._bucket)
        client.put("code/train.py", TRAINS.encode())
        for number in range(SHARDS):
            client.put(f"data/part-{number}", os.urandom(SIZE // SHARDS))

    def job(self, name, zipapp, **own):
        """Have a first start leave a checkpoint, and give what starts the job again."""
        (launcher := self._folder / f"{name}.pyz").write_bytes(zipapp)
        plan = {"version": 1, "job": "job-1", "generation": "g", "digest": "d", "code": None}
        plan |= {"records": self._at(name), "checkpoints": self._at(f"{name}/checkpoints")}
        plan |= {"output": self._at(f"{name}/g/output"), "inputs": {"data": self._at("data")}}
        plan |= {"rclone": str(program("rclone")), **own}
        with self._started(launcher, {**plan, "command": ["python", "-c", SAVES]}) as process:
            if not any("Stored checkpoint" in line for line in process.stdout):
                raise RuntimeError(f"The first start of {name} stored no checkpoint.")
        plan |= {"code": self._at("code"), "requirements": PACKAGES}
        return launcher, {**plan, "command": ["python", "train.py"]}

    def time(self, job):
        os.sync()
        with self._started(*job) as process:
            start, busy, log, began = time.monotonic(), _busy_seconds(), "", 0
            for line in process.stdout:
                log += f"{time.monotonic() - start:5.1f} {line}"
                if line == "began\n":
                    began = time.monotonic()
                if line.startswith("first line"):
                    break
            end, busy = time.monotonic(), _busy_seconds() - busy
        if line != f"first line {SIZE} {SIZE}\n" or "installs them instead" in log:
            raise RuntimeError(f"The start was not the one to be measured:\n{log}")
        if os.environ.get("MLTRAIN_BENCH_LOG"):
            print(log, file=sys.stderr)
        return {
            "whole": end - start,
            "until the command starts": began - start,
            "the trainer's imports": end - began,
            "processor time on all cores, with the servers'": busy,
        }

    def _at(self, path):
        place = f"{self._bucket}/{path}"
        return {"kind": "rclone", "address": f"store:{place}", "uri": f"s3://{place}"}

    @contextlib.contextmanager
    def _started(self, launcher, plan):
        with tempfile.TemporaryDirectory(dir=self._folder, ignore_cleanup_errors=True) as disk:
            env = {**self._env, "HOME": disk, "TMPDIR": disk}
            env["MLTRAIN_PLAN"] = json.dumps({**plan, "work_dir": f"{disk}/work"})
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            with subprocess.Popen(["python", launcher], env=env, cwd=disk, **pipes) as process:
                try:
                    yield process
                finally:
                    process.kill()  # As a spot node ends. Its watchdog ends the trainer.


def _busy_seconds():
    times = psutil.cpu_times()
    return times.user + times.nice + times.system


def _with_dependencies(names):
    found = set(names)
    for name in names:
        needs = map(Requirement, metadata.requires(name) or ())
        needed = [at.name for at in needs if not at.marker or at.marker.evaluate({"extra": ""})]
        found |= _with_dependencies(needed)
    return found


def _released_zipapp(folder):
    (source := folder / "release").mkdir()
    packer = release.extract(source) / "airflow_mltrain/zipapp.py"
    return runpy.run_path(str(packer))["launcher_zipapp"]()
