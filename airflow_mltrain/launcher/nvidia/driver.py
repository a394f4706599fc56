"""Asks NVIDIA's driver which GPUs a process with the command's variables can use."""

from __future__ import annotations

import json
import os
import pkgutil
import re
import subprocess
from typing import Any, Mapping

VARIABLE = "CUDA_VISIBLE_DEVICES"

_DEVICE = "/dev/nvidiactl"
_PATIENCE = 120.0
_LONGEST_QUOTE = 200
_CHECK_THE_DRIVER = "Repair the node's NVIDIA driver, or use another node image."


class Unusable(Exception):
    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"{cause} What to do: {fix}")
        self.cause, self.fix = cause, fix


def check(wanted: int, env: Mapping[str, str]) -> str:
    """Say what works, or raise `Unusable`.

    CUDA is asked first, since `nvidia-smi` lists GPUs on which CUDA cannot start, and an image may
    lack it.
    """
    cuda, visible = _ask_cuda(env), chosen(env)
    if visible is not None and len(visible) < wanted:
        raise Unusable(f"{VARIABLE} is {env[VARIABLE]!r}.", "Take it out of env= or the image.")
    if "error" in cuda:
        raise Unusable(f"CUDA does not start: {cuda['error']}.", _CHECK_THE_DRIVER)
    count = cuda["count"] if "count" in cuda else len(listed(env))
    if count < wanted:
        raise Unusable(f"The driver shows only {count}.", "Check the machine and its GPUs.")
    if "missing" in cuda and os.path.exists(_DEVICE):
        raise Unusable(
            "nvidia-smi works, but libcuda.so.1 does not load.",
            "Add its folder to LD_LIBRARY_PATH, or `compute` to NVIDIA_DRIVER_CAPABILITIES.",
        )
    if "version" not in cuda:
        return f"nvidia-smi shows {count} GPU(s)."
    # A driver runs every CUDA of its own major version.
    if cuda["torch"] and _major(cuda["torch"]) > _major(cuda["version"]):
        raise Unusable(
            f"PyTorch is built for CUDA {cuda['torch']}, and the driver runs up to CUDA "
            f"{cuda['version']}.",
            "Install a PyTorch for that CUDA, or use a newer driver.",
        )
    return f"CUDA {cuda['version']} can use {count} GPU(s)."


def chosen(env: Mapping[str, str]) -> list[str] | None:
    """Give the GPUs that `VARIABLE` leaves, or None if it hides none."""
    if env.get(VARIABLE, "all") == "all":
        return None
    return [gpu for gpu in re.findall(r"[^,\s]+", env[VARIABLE]) if gpu != "-1"]


def listed(env: Mapping[str, str]) -> list[str]:
    try:
        answer = run(["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"], env)
    except OSError:
        raise Unusable(
            "The job sees no NVIDIA driver.",
            "Use nodes that have one for this GPU, and whose container runtime passes it on.",
        ) from None
    if not (gpus := re.findall(r"^\s*(\d+)\s*$", answer, re.MULTILINE)):
        said = " ".join(answer.split())[:_LONGEST_QUOTE]
        raise Unusable(f'nvidia-smi says "{said}"', _CHECK_THE_DRIVER)
    return gpus


def _ask_cuda(env: Mapping[str, str]) -> dict[str, Any]:
    """Give nothing where the command has no Python that can ask."""
    script = (pkgutil.get_data(__package__, "probe.py") or b"").decode()
    try:
        return dict(json.loads(run(["python", "-c", script], env).splitlines()[-1]))
    except (OSError, ValueError, LookupError, TypeError):
        return {}


def run(command: list[str], env: Mapping[str, str], patience: float = _PATIENCE) -> str:
    try:
        return subprocess.run(
            command,
            env=env,
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            timeout=patience,
        ).stdout
    except subprocess.TimeoutExpired:
        raise Unusable(f"No answer came in {patience:g} s.", _CHECK_THE_DRIVER) from None


def _major(version: str) -> int:
    return int(version.partition(".")[0])
