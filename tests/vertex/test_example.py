import subprocess
import sys

import pytest

from tests.support import digits
from tests.support.servers import REPOSITORY


@pytest.mark.slow
def test_the_demo_model_trains_through_the_stand_in(vertex, run_example):
    done = run_example("vertex_training.py", conf={"storage": vertex.bucket})

    result = done.returned["train"]
    model = vertex.storage.path(result["output_uri"]) / "model.joblib"
    assert digits.score(model.read_bytes()) > 0.9
    assert "epoch 20/20" in done.output
    assert "n1-standard-4 (the smallest that fits cpus=4, memory=8 GiB)" in done.output
    assert (len(vertex.jobs.all), vertex.jobs.live) == (1, [])


def test_importing_the_package_and_parsing_the_example_load_no_google_client():
    script = """
import runpy, sys
import airflow.sdk
before = set(sys.modules)
assert "train" in runpy.run_path("dags/vertex_training.py")["dag"].task_ids
# Airflow itself loads the provider's description, and Python the empty namespace `google.cloud`.
clients = ("google.cloud.", "google.auth", "google.api_core", "airflow.providers.google.c")
print("loaded:", [name for name in sys.modules if name.startswith(clients)])
print("added:", [name for name in set(sys.modules) - before if name.startswith(("google", "grpc"))])
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=REPOSITORY, capture_output=True, text=True
    )
    assert done.stdout.splitlines()[-2:] == ["loaded: []", "added: []"], done.stderr
