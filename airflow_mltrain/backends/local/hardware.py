"""Whether this machine has the GPUs that a target asks for."""

import os
import re
from contextlib import suppress

from airflow_mltrain.launcher import gpus
from airflow_mltrain.launcher.nvidia import driver
from airflow_mltrain.model import gpus as gpu_names
from airflow_mltrain.model.errors import Reason, TrainingFailed
from airflow_mltrain.model.spec import JobSpec

_FIX = "Give Local() gpus=0 to train on the CPU, or its own gpus= or gpu_type=."


def require(spec: JobSpec) -> dict[str, str]:
    """Give the variables that keep the job on GPUs of its type."""
    if not (spec.is_strict and spec.gpus):
        return {}
    names, wanted = _visible(), spec.gpus * spec.nodes
    kinds = {kind.name for kind in gpu_names.kinds_of(spec.wanted_gpu)} if spec.wanted_gpu else None
    fitting = [gpu for gpu, name in names.items() if kinds is None or name in kinds]
    if len(fitting) < wanted:
        has = ", ".join(names.values()) or "none that nvidia-smi shows"
        message = f"It needs {wanted} {spec.wanted_gpu or 'GPU(s)'}, and this machine has {has}."
        raise TrainingFailed(Reason.NO_CAPACITY, message, retryable=False, fix=_FIX)
    return gpus.showing(fitting) if len(fitting) < len(names) else {}


def _visible() -> dict[str, str]:
    """By what `CUDA_VISIBLE_DEVICES` would call each GPU, its type."""
    query, answer = ["nvidia-smi", "--query-gpu=index,uuid,name", "--format=csv,noheader"], ""
    with suppress(OSError, driver.Unusable):
        answer = driver.run(query, os.environ)
    rows = re.findall(r"^\s*(\d+), (\S+), (.+?)\s*$", answer, re.MULTILINE)
    chosen = driver.chosen(os.environ)
    return {
        gpu: gpu_names.find(name) or name
        for index, uuid, name in rows
        for gpu in ([index] if chosen is None else chosen)
        if gpu == index or uuid.startswith(gpu)
    }
