"""Finds, starts and stops the real servers that tests run against."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]
_TOOL_FOLDERS = [REPOSITORY / ".tools/conda/bin", REPOSITORY / ".tools/npm/node_modules/.bin"]


def missing(what, remedy="Run `make servers` to install it."):
    """Skip for want of a server. CI installs them all, so there it is a failure."""
    message = f"{what} is not installed. {remedy}"
    if os.environ.get("MLTRAIN_TESTS_REQUIRE_SERVERS"):
        pytest.fail(message, pytrace=False)
    pytest.skip(message)


def summary_of_skips(reasons):
    matches = (re.search(r"(\S+) is not installed\. Run `make servers`", it) for it in reasons)
    lacking = [each[1] for each in matches if each]
    parts = []
    if lacking:
        names = ", ".join(sorted(set(lacking)))
        parts.append(f"{len(lacking)} for want of {names}, which `make servers` installs")
    if others := len(reasons) - len(lacking):
        parts.append(f"{others} for reasons that `pytest -rs` lists")
    return f"Skipped: {'; '.join(parts)}."


def program(name):
    path = os.pathsep.join([*map(str, _TOOL_FOLDERS), os.environ["PATH"]])
    return shutil.which(name, path=path) or missing(name)


def eventually(condition, timeout=60, interval=0.05, what=None):
    """Return the first true value of `condition()`."""
    give_up = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > give_up:
            raise AssertionError(f"Waited {timeout} s for {what or condition}")
        time.sleep(interval)
    return value


class Server:
    """A process in a group of its own, with its output in a file."""

    def __init__(self, command, log, env=None, cwd=None):
        self.log = Path(log)
        with self.log.open("ab") as output:
            self.process = subprocess.Popen(
                [str(part) for part in command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                env={**os.environ, **(env or {})},
                cwd=cwd,
                start_new_session=True,
            )

    def wait_until(self, is_ready, timeout=120):
        def started():
            assert self.process.poll() is None, self.log.read_text(errors="replace")[-4000:]
            return is_ready()

        try:
            eventually(started, timeout, interval=0.1, what=f"a server to start; see {self.log}")
        except BaseException:
            self.stop(grace=0)
            raise
        return self

    def stop(self, grace=3):
        if self.process.returncode is not None:
            return
        if grace:
            self._signal(signal.SIGTERM)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(grace)
        self._signal(signal.SIGKILL)
        self.process.wait()

    def _signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
