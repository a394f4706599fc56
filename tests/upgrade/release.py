"""The first release, taken from git's history, as a worker in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.support.servers import REPOSITORY, missing

COMMIT = "6fd1091595cfe533217e89f24a1f1e22ddf0fe05"
# Without its `__init__.py`, a package loses to the checkout's, which is on the path too.
_PARTS = (
    "airflow_mltrain",
    *("tests/__init__.py", "tests/support/__init__.py", "tests/support/tasks.py"),
)


class ReleaseRaised(Exception):
    """Its text is the class and the message of what the release raised."""


def extract(folder):
    command = ["git", "-c", f"safe.directory={REPOSITORY}", "archive", COMMIT, *_PARTS]
    archive = subprocess.run(command, cwd=REPOSITORY, capture_output=True)
    if archive.returncode:
        missing(f"The release {COMMIT[:7]}", "Run `git fetch --unshallow` to get its commit.")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def first_on_the_path(folder):
    """The variable with which a new Python imports the release, and not the current code."""
    return {"PYTHONPATH": os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", "")])}


class Release:
    """Each call sees the connections and settings that the test has at that moment."""

    def __init__(self, folder):
        self._log = folder / "worker.log"
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, Path(__file__).with_name("released_worker.py"), folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env={**os.environ, **first_on_the_path(folder)},
                cwd=folder,
                text=True,
            )

    def run(self, instance, task):
        """Run the instance's next try, and give what it returns."""
        return self._try("run", instance, task)

    def defer(self, instance, task):
        """Give the `classpath`, `kwargs` and `method` that Airflow's database would hold."""
        return self._try("defer", instance, task)

    def die_at_first_pause(self, instance, task):
        """Begin a try whose worker is killed when it first waits."""
        self._try("die_at_first_pause", instance, task)

    def fire(self, deferral):
        """Run a trigger, and give its event."""
        return self._call("fire", deferral=deferral)

    def accepts(self, task):
        return self._call("accepts", task=task)

    def mltrain(self, *words):
        return self._call("mltrain", words=words)

    def close(self):
        self._process.stdin.close()
        try:
            self._process.wait(10)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _try(self, action, instance, task):
        state = {
            "run_id": instance.run_id,
            "started": instance.dag_run.start_date.isoformat(),
            "tries": instance.try_number,
        }
        instance.try_number += 1
        return self._call(action, instance=state, task=task)

    def _call(self, action, **arguments):
        env = {name: value for name, value in os.environ.items() if name.startswith("AIRFLOW")}
        print(json.dumps([action, env, arguments]), file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        assert line, self._log.read_text(errors="replace")[-4000:]
        answer = json.loads(line)
        if "error" in answer:
            raise ReleaseRaised(answer["error"])
        return answer["value"]
