"""The local backend's real supervisors, and a trainer that waits on a pipe for its exit code."""

import contextlib
import fcntl
import functools
import itertools
import json
import os
import shutil
import time

import psutil

from airflow_mltrain import SubmitBatchTask
from airflow_mltrain.backends.local import backend
from airflow_mltrain.backends.local.jobs import is_alive
from airflow_mltrain.config import settings
from airflow_mltrain.model.errors import Unavailable
from tests.properties import workers
from tests.properties.worlds import LIMITS, Job, World
from tests.support.servers import eventually

_SHORT_RUNTIME = 2
"""For a schedule in which Airflow goes, because a supervisor keeps real time."""
_TRAINER = """
job=$(readlink /proc/$PPID/cwd) && job=${job%/work/rank-0}
mkfifo "$job/orders" && exec 3<>"$job/orders"
echo $$ > "$job/pid"
read code <&3 || exit 9
if [ "$code" = 0 ]; then
    echo '{"job": "'${job##*/}'"}' >> "${MLTRAIN_METRICS_FILE:-/dev/null}"
    : > "$job/trained"
fi
exit $code
"""
_READS = ("find", "status", "statuses", "read_log", "report")
_WRITES = ("submit", "repair", "cancel")


class Service:
    lanes = 4

    def __init__(self, request, monkeypatch):
        folder = request.getfixturevalue("tmp_path")
        self._roots = map(folder.joinpath, map(str, itertools.count()))
        monkeypatch.setattr(settings, "local_root", lambda: workers.here.world.root)
        for name in (*_READS, *_WRITES):
            _stop_around(monkeypatch, name, is_write=name in _WRITES)
        start_supervisor = backend._start_supervisor

        def stop_halfway(*arguments):
            workers.current().pause(workers.After("the job's folder", is_write=True))
            start_supervisor(*arguments)

        monkeypatch.setattr(backend, "_start_supervisor", stop_halfway)

    @contextlib.contextmanager
    def world(self, schedule):
        world = Local(schedule, next(self._roots))
        try:
            yield world
        finally:
            world.close()


def _stop_around(monkeypatch, name, is_write):
    """There is no socket, so the backend's own methods are the calls to the service."""
    call = getattr(backend.LocalBackend, name)

    @functools.wraps(call)
    def stopping(*arguments):
        worker = workers.current()
        if worker.pause(workers.Before(name, is_write)):
            raise Unavailable("The request was lost.")
        answer = call(*arguments)
        if worker.pause(workers.After(name, is_write)):
            raise Unavailable("The reply was lost.")
        return answer

    monkeypatch.setattr(backend.LocalBackend, name, stopping)


class Local(World):
    def __init__(self, schedule, root):
        super().__init__(schedule)
        self.root = root
        self._skipped, self._told = 0.0, set()
        self._max_runtime = _SHORT_RUNTIME if "vanish" in schedule.steps else LIMITS["max_runtime"]

    def training(self, **arguments):
        trap = "trap 'exit 0' TERM" if "polite" in self.traits else ""
        return SubmitBatchTask(
            conn_id="local",
            compute="laptop",
            command=trap + _TRAINER,
            launcher=self.has_launcher,
            **{**LIMITS, "max_runtime": self._max_runtime, **arguments},
        )

    def now(self):
        return time.time() + self._skipped

    def skip(self, seconds):
        self._skipped += seconds

    def sleep(self, seconds):
        self.settle()
        self.skip(seconds)

    def settle(self):
        eventually(lambda: all(map(self._is_steady, self._folders())), what="the supervisors")

    def outlast_the_limit(self):
        limits = [_read(job / "request.json")["run_limit"] for job in self._folders()]
        if max(limits, default=0) <= self._max_runtime:
            with contextlib.suppress(AssertionError):
                eventually(lambda: not any(job.is_live for job in self.jobs()))
        self._max_runtime = LIMITS["max_runtime"]

    def jobs(self):
        return [
            Job(
                job.name,
                is_live=_is_live(job),
                is_cancelled=(job / "cancel").exists(),
                succeeded=_read(job / "state.json").get("failure", "not yet") is None,
                is_trained=(job / "trained").exists(),
            )
            for job in self._folders()
        ]

    def trainers(self):
        return [job for job in self._folders() if _trainer(job) and not self._is_told(job)]

    def finish(self, job, code):
        self._told.add(job)
        pipe = os.open(job / "orders", os.O_RDWR)
        os.write(pipe, f"{code}\n".encode())
        os.close(pipe)

    def preempt(self, job):
        """As a machine that shuts down does, tell this job's own supervisor to stop."""
        self._told.add(job)
        with contextlib.suppress(psutil.NoSuchProcess):
            for parent in trainer.parents() if (trainer := _trainer(job)) else ():
                if str(self.root) in parent.cmdline():
                    return parent.terminate()
        return None

    def close(self):
        for job in self._folders():
            (job / "cancel").touch()
        eventually(lambda: not any(map(_is_live, self._folders())), what="the jobs to stop")
        shutil.rmtree(self.root, ignore_errors=True)

    def _folders(self):
        return sorted(self.root.glob("jobs/*/[0-9]*"))

    def _is_told(self, job):
        return job in self._told or (job / "cancel").exists()

    def _is_steady(self, job):
        is_half_made = not (job / "supervisor").exists()
        return is_half_made or not _is_live(job) or (_trainer(job) and not self._is_told(job))


def _read(file):
    return json.loads(file.read_text()) if file.exists() else {}


def _trainer(job):
    """The process that wrote this job's `pid`, and not a later one with its number."""
    with contextlib.suppress(OSError, ValueError, psutil.Error):
        process = psutil.Process(int((job / "pid").read_text()))
        if is_alive(process) and os.readlink(f"/proc/{process.pid}/fd/3") == f"{job}/orders":
            return process
    return None


def _is_live(job):
    with (job / "lock").open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            if "ended" not in _read(job / "state.json"):
                return True
    return bool(_trainer(job))
