import json
import os
import re
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from airflow_mltrain.backends.zipapp import launcher_zipapp
from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.launcher.protocol.plan import Location, Plan
from airflow_mltrain.launcher.protocol.report import ACTIVITY_PREFIX, Report
from tests.launcher.simulation import World
from tests.support.network import GUARD_ENV
from tests.support.servers import eventually

PRELUDE = """\
import json, os, signal, sys, time
from pathlib import Path
env = os.environ
out, saved = Path(env.get("MLTRAIN_OUTPUT_DIR", "")), Path(env.get("MLTRAIN_CHECKPOINT_DIR", ""))
resume_from = Path(env["MLTRAIN_RESUME_FROM"]) if "MLTRAIN_RESUME_FROM" in env else None
def put(path, text=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True); Path(path).write_text(text)
def hang():
    print("waiting")
    while True: time.sleep(0.02)
def wait_for(path):
    while not Path(path).exists(): time.sleep(0.02)
"""


def oldest_python():
    """The oldest interpreter that the launcher supports, if this machine has it."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    return str(next(pyenv.glob("versions/3.8.*/bin/python"), sys.executable))


def at(path):
    return Location("path", str(path), str(path))


def script(text):
    return [oldest_python(), "-S", "-c", PRELUDE + textwrap.dedent(text)]


class Run:
    """One launcher process."""

    def __init__(self, command, folder, **options):
        self.folder = folder
        with (folder / "stdout").open("wb") as stdout:
            self.process = subprocess.Popen(
                command, stdout=stdout, stderr=subprocess.STDOUT, cwd=folder, **options
            )

    @property
    def log(self):
        """Less the lines of activity, which Airflow does not show."""
        printed = (self.folder / "stdout").read_text(errors="replace")
        return re.sub(f"{ACTIVITY_PREFIX}.*\n", "", printed)

    @property
    def report(self):
        return Report.from_json((self.folder / "report.json").read_text())

    @property
    def status(self):
        return self.process.wait(60)

    def until(self, text):
        def is_there():
            has_ended = self.process.poll() is not None
            assert text in self.log or not has_ended, self.log
            return text in self.log

        eventually(is_there, interval=0.02, what=text)
        return self

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.wait()

    def wait(self):
        self.process.wait(60)
        return self

    def succeeds(self):
        assert (self.status, self.report.succeeded) == (0, True), self.log
        return self

    def fails(self, reason):
        assert self.status != 0, self.log
        assert (self.report.succeeded, self.report.reason) == (False, reason), self.log
        return self


class Task:
    """A task's folder, and launchers that run its jobs."""

    def __init__(self, folder, zipapp):
        self.folder, self.zipapp = folder, zipapp
        self.records = folder / "records"
        self.output = self.records / "g1" / "output"
        self.snapshots = self.records / "checkpoints/mltrain-checkpoints/g1-job"
        self.runs = []

    def start(self, command="", *, node_env=None, interpreter=None, user=None, under=(), **fields):
        folder = self.folder / f"node-{len(self.runs)}"
        folder.mkdir()
        records = fields.get("records", at(self.records))
        defaults = {
            "job": "job-1",
            "generation": "g1",
            "digest": "d1",
            "command": script(command) if isinstance(command, str) else command,
            "records": records,
            "output": records and records / fields.get("generation", "g1") / "output",
            "checkpoints": records and records / "checkpoints",
            "work_dir": str(folder / "work"),
            "report_file": str(folder / "report.json"),
            "secret_manager": "http://127.0.0.1:9",
            "google_token_url": "http://127.0.0.1:9",
        }
        (folder / "plan.json").write_text(Plan(**{**defaults, **fields}).to_json())
        if user:
            os.chown(folder, user, user)
        env = {"PATH": "/usr/bin:/bin", **GUARD_ENV, **(node_env or {})}
        launcher = [*under, interpreter or oldest_python(), self.zipapp, "plan.json"]
        self.runs.append(Run(launcher, folder, env=env, user=user))
        return self.runs[-1]

    def run(self, command="", **fields):
        return self.start(command, **fields).wait()

    def result(self, generation="g1", instance=""):
        return Report.from_json((self.records / paths.result(generation, instance)).read_text())

    def stored_log(self, job="job-1"):
        pieces = sorted((self.records / paths.logs(job)).glob("*.log"))
        return b"".join(piece.read_bytes() for piece in pieces).decode(errors="replace")

    def failed_output(self):
        [folder] = (self.records / paths.failed_output("g1")).iterdir()
        return folder

    def restored(self, **fields):
        """What the next start finds in its checkpoint folder."""
        run = self.run(
            """
            files = filter(Path.is_file, saved.rglob("*"))
            files = {str(path.relative_to(saved)): path.read_text() for path in files}
            print("found", json.dumps(files)); sys.exit(1)
            """,
            **fields,
        )
        assert "found " in run.log, run.log
        return json.loads(run.log.split("found ")[1].splitlines()[0])


def tree(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text() for path in files}


@pytest.fixture(scope="session")
def zipapp(tmp_path_factory):
    path = tmp_path_factory.mktemp("zipapp") / "launcher.pyz"
    path.write_bytes(launcher_zipapp())
    return path


@pytest.fixture
def task(tmp_path, zipapp):
    task = Task(tmp_path, zipapp)
    yield task
    for run in task.runs:
        run.process.kill()
        run.process.wait()


@pytest.fixture
def world(tmp_path, monkeypatch):
    return World(tmp_path, monkeypatch)
