import shutil
import tempfile
import textwrap
from pathlib import Path

import pytest

from tests.support.servers import eventually
from tests.upgrade.release import Release, extract
from tests.upgrade.services import SERVICES

_PREAMBLE = """\
import json, os, pathlib, sys, time
signals = pathlib.Path(os.environ["SIGNALS"])
checkpoints = pathlib.Path(os.environ["MLTRAIN_CHECKPOINT_DIR"])
output = pathlib.Path(os.environ["MLTRAIN_OUTPUT_DIR"])
start = len(list(signals.glob("start-*"))) + 1
(signals / f"start-{start}").touch()
def wait_for(name):
    while not (signals / name).exists():
        time.sleep(0.05)
def report(**metrics):
    with open(os.environ["MLTRAIN_METRICS_FILE"], "a") as file:
        print(json.dumps(metrics), file=file)
"""


@pytest.fixture(scope="session")
def released_code(tmp_path_factory):
    return extract(tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="session")
def release(released_code):
    release = Release(released_code)
    yield release
    release.close()


@pytest.fixture
def service(request, release):
    """Its parameter is a backend's name."""
    return SERVICES[request.param](request)


@pytest.fixture
def trainer():
    # Not under `tmp_path`, which a pod's user cannot reach.
    folder = Path(tempfile.mkdtemp(prefix="mltrain-signals-"))
    folder.chmod(0o777)
    yield Trainer(folder)
    shutil.rmtree(folder, ignore_errors=True)


class Trainer:
    """Scripts that count their own starts, and go on when the test says so."""

    def __init__(self, folder):
        self._folder = folder

    def arguments(self, script, **env):
        return {
            "command": ["python3", "-c", _PREAMBLE + textwrap.dedent(script)],
            "env": {"SIGNALS": str(self._folder), **env},
        }

    @property
    def starts(self):
        return len(list(self._folder.glob("start-*")))

    def wait_until_started(self):
        eventually(lambda: self.starts, what="the trainer to start")

    def signal(self, name):
        (self._folder / name).touch()
