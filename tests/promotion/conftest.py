import json
import os
import subprocess
import sys
from functools import partial

import pytest

from tests.promotion import models
from tests.support.servers import REPOSITORY


@pytest.fixture
def trained(tmp_path):
    return partial(models.trained, tmp_path / "outputs")


@pytest.fixture
def disk(tmp_path):
    return models.Place(tmp_path)


@pytest.fixture(params=["disk", "s3", "azurite"])
def place(request, tmp_path):
    server = None if request.param == "disk" else request.getfixturevalue(request.param)
    return models.Place(tmp_path, server)


@pytest.fixture(scope="package")
def at_once():
    """Runs promotions side by side, each in a process that may kill itself. Gives their endings."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    command = [sys.executable, "-m", "tests.promotion.killed"]
    with subprocess.Popen(command, cwd=REPOSITORY, **pipes) as runner:

        def run(*requests):
            connections = {name: it for name, it in os.environ.items() if "_CONN_" in name}
            print(json.dumps({"env": connections, "requests": requests}), file=runner.stdin)
            return json.loads(runner.stdout.readline())

        yield run
