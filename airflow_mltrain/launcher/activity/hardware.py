"""Measures what each rank's processes use, and brings it together on rank 0."""

from __future__ import annotations

import time
from typing import Any, Callable, Mapping

from ..node import Node
from ..nvidia import load
from ..process import procfs
from ..protocol.activity import Activity
from ..threads import Periodic

_TICK = 2.0
_SETTLED_INTERVAL = 10.0
_IDLE_BELOW = 5.0
"""Percent."""


class Meters:
    def __init__(self, node: Node, note: Callable[[Activity], None]) -> None:
        self._node = node
        self._note = note
        self._env: Mapping[str, str] = {}
        self._began = self._sampled = self._cpu_seconds = 0.0
        self._measured = self._idle = 0.0
        self._gathered: dict[int, dict[str, Any]] = {}
        self._sampler: Periodic | None = None

    def start(self, env: Mapping[str, str]) -> None:
        """`env` is the command's, which tells which GPUs are this job's."""
        self._env = dict(env)
        self._began = self._sampled = time.monotonic()
        self._cpu_seconds = procfs.usage().cpu_seconds
        self._sampler = Periodic(self._sample_if_due, _TICK, self._complain)

    def stop(self) -> None:
        if self._sampler:
            self._sampler.stop(patience=0)  # A broken driver can hang `nvidia-smi` for good.

    @property
    def gpu_seconds(self) -> tuple[float, float]:
        """On rank 0, the node time in which the GPUs were measured, and the idle part of that."""
        ranks = list(self._gathered.values())
        measured, idle = (sum(each[part] for each in ranks) for part in ("measured", "idle"))
        return round(measured, 1), round(idle, 1)

    def _sample_if_due(self) -> None:
        now, team = time.monotonic(), self._node.team
        # Often at first, so that a short job has curves too.
        if (elapsed := now - self._sampled) < min(_SETTLED_INTERVAL, (now - self._began) / 10):
            return
        self._sampled = now
        values = {**self._of_processes(elapsed), **self._of_gpus(elapsed)}
        totals = {"measured": self._measured, "idle": self._idle}
        team.share("hardware", {"sampled": now, "values": values, **totals})
        if team.rank == 0:
            self._gather()

    def _of_processes(self, elapsed: float) -> dict[str, float]:
        if not procfs.is_available():
            return {}
        usage, before = procfs.usage(), self._cpu_seconds
        self._cpu_seconds = max(before, usage.cpu_seconds)
        return {"cpu": round((self._cpu_seconds - before) / elapsed, 2), "memory": usage.memory}

    def _of_gpus(self, elapsed: float) -> dict[str, float]:
        plan = self._node.plan
        gpus = load.of_gpus(self._env) if plan.gpus or plan.nvidia_gpus else []
        busy = [gpu.busy for gpu in gpus if gpu.busy is not None]
        memory = [gpu.memory for gpu in gpus if gpu.memory is not None]
        values = {}
        # A part of the GPUs would pass for all of them.
        if gpus and len(busy) == len(gpus):
            values["gpu"] = round(sum(busy) / len(gpus), 1)
            self._measured += elapsed
            self._idle += elapsed * sum(each < _IDLE_BELOW for each in busy) / len(gpus)
        if gpus and len(memory) == len(gpus):
            values["gpu_memory"] = sum(memory)
        return values

    def _gather(self) -> None:
        now, new = round(time.time(), 1), Activity()
        for rank, shared in self._node.team.shared("hardware").items():
            if shared != self._gathered.get(rank):
                self._gathered[rank] = shared
                for measure, value in shared["values"].items():
                    new.hardware.setdefault(measure, {})[str(rank)] = [(now, value, 1)]
        if new.hardware:
            self._note(new)

    def _complain(self, error: Exception) -> None:
        self._node.log.say(f"The hardware could not be measured: {error}")
