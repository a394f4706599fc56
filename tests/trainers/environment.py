"""The interpreter that has the training libraries, and the variables that keep them offline."""

import os
import subprocess
from pathlib import Path

from tests.support.network import GUARD_FOLDER
from tests.support.servers import REPOSITORY, missing

NODE = Path(__file__).with_name("node")
PYTHON = REPOSITORY / ".venv-trainers/bin/python"
OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "JAX_PLATFORMS": "cpu",
    "GLOO_SOCKET_IFNAME": "lo",
    "KERAS_BACKEND": "torch",
    "OMP_NUM_THREADS": "1",
    "TQDM_DISABLE": "1",
}


def libraries():
    found = next(PYTHON.parents[1].glob("lib/python*/site-packages/torch"), None)
    return found.parent if found else missing("PyTorch", "Run `make trainers`.")


def variables(home):
    """Any interpreter of the same version can train with these."""
    path = os.pathsep.join(map(str, [GUARD_FOLDER, libraries()]))
    return {**OFFLINE, "PYTHONPATH": path, "HOME": str(home)}


def digest_of_weights(file):
    return subprocess.check_output([PYTHON, NODE / "weights.py", file], text=True).strip()
