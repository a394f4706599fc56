import pytest

from airflow_mltrain import backends
from airflow_mltrain.model import clock

pytest.importorskip("airflow.providers.google", reason="needs the `google` extra")


@pytest.fixture
def cloud(vertex, monkeypatch):
    """The stand-in with no processes, on a clock that the code under test shares."""
    vertex.jobs.runs_processes = False
    monkeypatch.setattr(clock, "now", vertex.clock.now)
    monkeypatch.setattr(clock, "sleep", vertex.clock.advance)
    return vertex


@pytest.fixture
def backend(cloud):
    return backends.for_jobs("vertex", "google_cloud_default")
