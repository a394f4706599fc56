"""Asks `nvidia-smi` how busy the command's GPUs are."""

from __future__ import annotations

import re
from typing import Mapping, NamedTuple

from . import driver

_QUERY = "--query-gpu=index,uuid,utilization.gpu,memory.used"
_ROW = re.compile(r"^(\d+), *(\S+), *([^,\n]+), *([^,\n]+?) *$", re.MULTILINE)
_PATIENCE = 20.0


class Load(NamedTuple):
    """None is what the driver does not tell, as under MIG."""

    busy: float | None
    """Percent of the last moment in which a kernel ran."""
    memory: float | None
    """Bytes."""


def of_gpus(env: Mapping[str, str]) -> list[Load]:
    try:
        answer = driver.run(["nvidia-smi", _QUERY, "--format=csv,noheader,nounits"], env, _PATIENCE)
    except (OSError, driver.Unusable):
        return []
    # It lists the node's other GPUs too. CUDA takes an index, or the start of a UUID.
    chosen = driver.chosen(env)
    return [
        Load(_number(busy, 1), _number(mebibytes, 2**20))
        for index, uuid, busy, mebibytes in _ROW.findall(answer)
        if chosen is None or index in chosen or uuid.startswith(tuple(chosen))
    ]


def _number(text: str, unit: int) -> float | None:
    return int(text) * unit if text.isdecimal() else None
