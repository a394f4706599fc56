import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.network import install_guard
from tests.support.servers import summary_of_skips

# Each module of tests/fixtures holds the session fixtures of one kind of server.
pytest_plugins = [
    f"tests.fixtures.{module.stem}"
    for module in sorted(Path(__file__).with_name("fixtures").glob("[a-z]*.py"))
]

_LONGEST_SUITES = ("kubernetes_job", "end_to_end", "chaos", "azure_batch", "vertex", "ui", "docs")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    # Airflow reads its home on import, so this must come before any test module.
    home = tempfile.mkdtemp(prefix="mltrain-tests-")
    config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))
    if config.option.markexpr != "live":
        install_guard()
        for name in [name for name in os.environ if name.startswith("AIRFLOW")]:
            del os.environ[name]
    # The tests start Python very often, and without cached bytecode that is most of their time.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False
    os.environ["OMP_NUM_THREADS"] = "1"  # Trainers run side by side, on few cores.
    os.environ.update(AIRFLOW_HOME=home, AIRFLOW__CORE__LOAD_EXAMPLES="False")


@pytest.fixture(autouse=True)
def _prompt_triggers(monkeypatch):
    """A trigger in this process has no scheduler to wait for."""
    monkeypatch.setattr("airflow_mltrain.triggers._EARLIEST_EVENT", 0.0)


@pytest.fixture(autouse=True, scope="module")
def _no_earlier_secrets():
    """Another module's dummy password, such as "token", would be starred in this one's text."""
    from airflow.sdk._shared.secrets_masker import reset_secrets_masker

    reset_secrets_masker()


def pytest_unconfigure(config):
    """The last line says what was skipped. `-rs` lists each."""
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter and (skipped := reporter.stats.get("skipped")):
        reporter.write_line(summary_of_skips([each.longrepr[2] for each in skipped]))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep each suite on one worker, so that its servers start once. The longest go first."""
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(_suite(item)))
    rank = {suite: place for place, suite in enumerate(_LONGEST_SUITES)}
    items.sort(key=lambda item: rank.get(_suite(item), len(rank)))


def _suite(item):
    folder = item.path.parent.name
    if folder == "contract":
        backend = item.callspec.params["harness"]
        suites = {"kubernetes": "kubernetes_job", "local": "core", "spool": "plugin"}
        return suites.get(backend, backend)
    return folder
