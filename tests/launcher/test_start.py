"""Fetching and installing go on side by side, and in order where one needs the other."""

import contextlib
import json
import os
import threading
import time

import psutil
import pytest

from airflow_mltrain.launcher.failure import Failure, preempted
from airflow_mltrain.launcher.process.halt import Halt
from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.launcher.protocol.activity import Activity
from airflow_mltrain.launcher.protocol.plan import Location, Plan
from airflow_mltrain.launcher.stores.base import Transient, with_retries
from airflow_mltrain.launcher.threads import in_parallel
from tests.launcher.conftest import at, oldest_python
from tests.launcher.test_ranks import NODES
from tests.shipping.files import WHEELS, wheel, write, zipped
from tests.support.index import serve
from tests.support.network import free_port
from tests.support.servers import eventually

SAYS = ["python", "-c", "import alpha; print('has', alpha.says)"]
SAVES = "put(saved / 'step-1.tmp/pins.txt', 'alpha==1'); os.rename(saved / 'step-1.tmp', "
SAVES += "saved / 'step-1'); sys.exit(1)"


@pytest.fixture
def index(tmp_path):
    with serve(write(tmp_path / "index", WHEELS)) as index:
        yield index


@pytest.fixture
def web(tmp_path):
    """A server of code and data, which a test can keep waiting like an index."""
    files = {"code.whl": zipped({"pins.txt": "alpha==1"}), **wheel("alpha", 3)}
    with serve(write(tmp_path / "web", files)) as web:
        yield web


def on(web, name="alpha-3-py3-none-any.whl"):
    return Location("http", f"{web.origin}/files/{name}", f"{web.origin}/files/{name}")


@pytest.fixture
def start(task, index):
    def start(requirements=("alpha",), env=(), command=SAYS, **fields):
        env = {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": index.url, **dict(env)}
        fields = {"python": oldest_python(), "requirements": list(requirements), **fields}
        return task.start(command, env={**env, "PIP_NO_CACHE_DIR": "1"}, **fields)

    return start


def phases(task):
    [marks] = Activity(**json.loads((task.records / paths.ACTIVITY).read_text())).phases.values()
    return [phase for phase, _ in marks]


def test_the_requirements_are_installed_while_code_and_inputs_wait(task, start, web):
    web.is_open.clear()
    setup = ['test -f "$MLTRAIN_INPUT_DATA" -a -f pins.txt', "python -c 'import alpha'"]
    code = {"code": on(web, "code.whl"), "code_is_bundle": True}

    run = start(inputs={"data": on(web)}, setup=setup, **code).until("Successfully installed")
    web.is_open.set()

    assert "has 2" in run.succeeds().log
    assert phases(task) == ["starting", "fetching", "installing", "training", "storing", "stopped"]


def test_every_rank_fetches_inputs_and_checkpoint_while_the_index_waits(task, start, index, web):
    task.run(SAVES, inputs={"data": on(web)}).fails("exit_code")
    index.is_open.clear()
    team = {"nodes": 2, "launcher_port": free_port(), "inputs": {"data": on(web)}}

    runs = [start(node_env=NODES["env"](rank), **team) for rank in range(2)]
    for run in runs:
        run.until("Restored checkpoint")
    index.is_open.set()

    assert ["has 2" in run.succeeds().log for run in runs] == [True, True]


@pytest.mark.parametrize(
    ("lines", "env", "says"),
    [
        (["-r pins.txt"], {}, 1),
        (["alpha"], {"PIP_CONSTRAINT": "pins.txt"}, 1),
        (["${MLTRAIN_INPUT_DATA}"], {}, 3),
        pytest.param(["-r ${MLTRAIN_RESUME_FROM}/step-1/pins.txt"], {}, 1, marks=pytest.mark.slow),
    ],
)
def test_a_requirement_waits_for_what_it_names(task, start, web, lines, env, says):
    task.run(SAVES, inputs={"data": on(web)}).fails("exit_code")
    web.is_open.clear()
    threading.Timer(2, web.is_open.set).start()
    code = {"code": on(web, "code.whl"), "code_is_bundle": True}

    run = start(lines, env, inputs={"data": on(web)}, **code)

    assert f"has {says}" in run.succeeds().log


def test_a_requirement_in_the_code_does_not_wait_for_the_inputs(start, web, tmp_path):
    web.is_open.clear()
    code = at(write(tmp_path / "code", {"pins.txt": "alpha==1"}))

    run = start(["-r pins.txt"], code=code, inputs={"data": on(web)}).until("Successfully inst")
    web.is_open.set()

    assert "has 1" in run.succeeds().log


def test_a_failed_install_does_not_wait_for_the_inputs(start, web):
    web.is_open.clear()
    run = start(["absent"], inputs={"data": on(web)})

    run.process.wait(30)

    assert "Installing the requirements exited" in run.fails("setup_failed").report.message


def test_a_job_that_is_held_for_a_failed_install_gets_its_inputs_first(start, web):
    web.is_open.clear()
    run = start(["absent"], inputs={"data": on(web)}, keep_on_failure=60).until("No matching")
    time.sleep(0.5)
    web.is_open.set()

    run.until("is held until")

    assert list(run.folder.glob("work/*/inputs/data/data/*.whl"))


@pytest.mark.parametrize("reason", ["storage", "preempted"])
def test_a_missing_input_or_sigterm_stops_both_and_leaves_nothing(start, index, web, reason):
    index.is_open.clear()
    web.is_open.clear()
    shared = web.folder.parent / "shared"
    run = start(inputs={"data": on(web, "absent")}, shared_dir=str(shared))
    eventually(lambda: index.asked and web.asked)
    children = psutil.Process(run.process.pid).children(recursive=True)

    web.is_open.set() if reason == "storage" else run.process.terminate()
    run.process.wait(30)

    assert run.fails(reason).status == (1 if reason == "storage" else 143)
    assert [child for child in children if child.is_running()] == [] != children
    assert [path for path in shared.glob("environments-*/*") if path.is_dir()] == []


def test_work_that_is_abandoned_starts_no_more_transfers_and_no_retry():
    halt, tries, ended = Halt(Plan("job", "g", "d", [])), [], threading.Event()
    both_began = threading.Barrier(2, timeout=10)

    def transfer(name):
        tries.append(name)
        both_began.wait()
        halt.request(preempted("Stop."))
        time.sleep(0.5)
        if name == 0:
            raise Transient("It may pass.")

    def fetch():
        with contextlib.suppress(Exception):
            in_parallel(lambda name: with_retries(lambda: transfer(name)), range(9), width=2)
        ended.set()

    with pytest.raises(Failure, match="Stop"):
        halt.run(fetch)

    assert (ended.wait(10), sorted(tries)) == (True, [0, 1])
