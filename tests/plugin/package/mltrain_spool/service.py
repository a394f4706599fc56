"""The service, which knows nothing of Airflow or of training. A job is a folder, PARTITION/NAME.

request.json   what to run on each node, and for how long
lock           held by the job's runner, a process that outlives whoever submitted
node-N.log     what each node printed
cancel         made by a client, to stop the job
preempt        made by an administrator, to take its nodes away
ending.json    written last
"""

import contextlib
import errno
import fcntl
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Request:
    command: list[str]
    env: dict[str, str]
    nodes: int
    time_limit: float
    grace: float
    """The seconds from SIGTERM to SIGKILL."""
    labels: dict[str, str]
    comment: str | None


@dataclass(frozen=True)
class Ending:
    state: str
    """COMPLETED, FAILED, CANCELLED, PREEMPTED, TIMEOUT or NODE_FAIL."""
    message: str
    time: float


@dataclass(frozen=True)
class Job:
    folder: Path

    def submit(self, request: Request, files: Mapping[str, bytes], env: Mapping[str, str]) -> None:
        """A name that is taken is a `FileExistsError`. `env` is never written down."""
        with tempfile.TemporaryDirectory(dir=self.folder.parent, prefix=".") as drafts:
            (draft := Path(drafts, "job")).mkdir()
            (draft / "request.json").write_text(json.dumps(asdict(request)))
            for name, content in files.items():
                (draft / name).write_bytes(content)
            with (draft / "lock").open("w") as lock:
                # The folder appears whole and locked, and the runner inherits the lock.
                fcntl.flock(lock, fcntl.LOCK_EX)
                try:
                    draft.rename(self.folder)
                except OSError as error:
                    if error.errno == errno.ENOTEMPTY:
                        raise FileExistsError(self.folder) from None
                    raise
                with self.log(0).open("ab") as log:
                    subprocess.run(
                        [sys.executable, "-P", __file__],
                        cwd=self.folder,
                        env=env,
                        stdin=subprocess.DEVNULL,
                        stdout=log,
                        stderr=log,
                        pass_fds=[lock.fileno()],
                        start_new_session=True,
                        timeout=60,
                    )

    @property
    def request(self) -> Request:
        return Request(**json.loads((self.folder / "request.json").read_text()))

    @property
    def created(self) -> float:
        return (self.folder / "lock").stat().st_mtime

    @property
    def ending(self) -> Ending | None:
        with (self.folder / "lock").open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return None
        try:
            return Ending(**json.loads((self.folder / "ending.json").read_text()))
        except (FileNotFoundError, ValueError):
            return Ending("NODE_FAIL", "Its runner has gone.", self.created)

    @property
    def stop_asked(self) -> str | None:
        marks = {"cancel": "CANCELLED", "preempt": "PREEMPTED"}
        return next((state for name, state in marks.items() if (self.folder / name).exists()), None)

    def log(self, node: int) -> Path:
        return self.folder / f"node-{node}.log"

    def cancel(self) -> None:
        (self.folder / "cancel").touch()

    def preempt(self) -> None:
        (self.folder / "preempt").touch()


def _run(job: Job) -> Ending:
    request = job.request
    nodes = [_start(job, request, index) for index in range(request.nodes)]
    kill_at = job.created + request.time_limit
    cause: tuple[str, str] | None = None
    while True:
        codes, now = [node.poll() for node in nodes], time.time()
        if not cause and (cause := _cause(job, codes, now >= kill_at)):
            kill_at = min(kill_at, now + request.grace)
            # After a failure the other nodes get the same time to end, but by themselves.
            if cause[0] != "FAILED":
                _signal(nodes, signal.SIGTERM)
        if None not in codes:
            return Ending(*(cause or ("COMPLETED", "")), now)
        if now >= kill_at:
            _signal(nodes, signal.SIGKILL)
        time.sleep(0.05)


def _start(job: Job, request: Request, index: int) -> subprocess.Popen[bytes]:
    env = {**os.environ, **request.env, "SPOOL_NODE": str(index), "SPOOL_HEAD": "127.0.0.1"}
    with job.log(index).open("ab") as log:
        return subprocess.Popen(
            ["sh", "-c", 'exec "$@"', "spool", *request.command],
            env=env,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )


def _cause(job: Job, codes: list[int | None], is_late: bool) -> tuple[str, str] | None:
    if state := job.stop_asked:
        return state, "It was told to stop."
    for index, code in enumerate(codes):
        if code:
            return "FAILED", f"Node {index} exited with {code}."
    return ("TIMEOUT", "It reached its time limit.") if is_late and None in codes else None


def _signal(nodes: list[subprocess.Popen[bytes]], number: int) -> None:
    # Until a node is reaped, nobody else can have its id.
    for node in nodes:
        if node.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(node.pid, number)


if __name__ == "__main__" and not os.fork():
    Path("ending.json").write_text(json.dumps(asdict(_run(Job(Path.cwd())))))
