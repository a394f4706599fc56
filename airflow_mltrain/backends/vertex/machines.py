"""The machines that Vertex AI trains on, and which of them is the smallest that fits."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

from airflow_mltrain.model import gpus as gpu_names
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.units import show_size

T4, P4, P100, V100 = (f"NVIDIA_TESLA_{name}" for name in ("T4", "P4", "P100", "V100"))

_GIB = 2**30
# Google prices about this much memory like one CPU, which lets one number rank the machines.
_GIB_FOR_A_CPU = 7.5


@dataclass(frozen=True)
class Machine:
    name: str
    gpu_type: str | None = None
    gpus: int = 0

    @property
    def disk_type(self) -> str | None:
        """These cannot boot from Vertex AI's default, which it changes only for A3 Ultra."""
        return "hyperdisk-balanced" if self.name.startswith(("a4-", "a4x-", "g4-")) else None

    def __str__(self) -> str:
        return f"{self.name} with {self.gpus} {self.gpu_type}" if self.gpus else self.name


@dataclass(frozen=True)
class Needs:
    """What the user asked of each node."""

    cpus: float | None = None
    memory: int | None = None
    gpus: int = 0
    gpu_type: str | None = None

    def __str__(self) -> str:
        parts = [
            self.cpus and f"cpus={self.cpus:g}",
            self.memory and f"memory={show_size(self.memory)}",
            self.gpus and f"gpus={self.gpus}",
            self.gpu_type and f"gpu_type={self.gpu_type}",
        ]
        return ", ".join(part for part in parts if part)


class _Size(NamedTuple):
    cpus: int
    gib: float
    gpu_type: str | None = None
    gpus: int = 0

    def holds(self, needs: Needs) -> bool:
        return self.cpus >= (needs.cpus or 0) and self.gib * _GIB >= (needs.memory or 0)


def _family(prefix: str, gib_for_each_cpu: float, *cpus: int) -> dict[str, _Size]:
    return {f"{prefix}-{count}": _Size(count, count * gib_for_each_cpu) for count in cpus}


def _by_gpus(prefix: str, gpu: str, cpus: int, gib: float, *counts: int) -> dict[str, _Size]:
    return {f"{prefix}-{n}g": _Size(cpus * n, gib * n, gpu, n) for n in counts}


_SIZES = {
    **_family("n1-standard", 3.75, 4, 8, 16, 32, 64, 96),
    **_family("n1-highmem", 6.5, 2, 4, 8, 16, 32, 64, 96),
    **_family("n1-highcpu", 0.9, 16, 32, 64, 96),
    **_family("e2-standard", 4, 4, 8, 16, 32),
    **_family("e2-highmem", 8, 2, 4, 8, 16),
    **_family("e2-highcpu", 1, 16, 32),
    **_family("n2-standard", 4, 4, 8, 16, 32, 48, 64, 80),
    **_family("n2-highmem", 8, 2, 4, 8, 16, 32, 48, 64, 80),
    **_family("n2-highcpu", 1, 16, 32, 48, 64, 80),
    **_family("c2-standard", 4, 4, 8, 16, 30, 60),
    **_family("m1-ultramem", 24.025, 40, 80, 160),
    "m1-megamem-96": _Size(96, 1433.6),
    **{f"g2-standard-{n}": _Size(n, 4 * n, "NVIDIA_L4", 1) for n in (4, 8, 12, 16, 32)},
    **{f"g2-standard-{12 * n}": _Size(12 * n, 48 * n, "NVIDIA_L4", n) for n in (2, 4, 8)},
    **{
        f"g4-standard-{48 * n}": _Size(48 * n, 180 * n, "NVIDIA_RTX_PRO_6000", n)
        for n in (1, 2, 4, 8)
    },
    **_by_gpus("a2-highgpu", "NVIDIA_TESLA_A100", 12, 85, 1, 2, 4, 8),
    **_by_gpus("a2-megagpu", "NVIDIA_TESLA_A100", 6, 85, 16),
    **_by_gpus("a2-ultragpu", "NVIDIA_A100_80GB", 12, 170, 1, 2, 4, 8),
    **_by_gpus("a3-highgpu", "NVIDIA_H100_80GB", 26, 234, 1, 2, 4, 8),
    **_by_gpus("a3-megagpu", "NVIDIA_H100_MEGA_80GB", 26, 234, 8),
    **_by_gpus("a3-ultragpu", "NVIDIA_H200_141GB", 28, 369, 8),
    **_by_gpus("a4-highgpu", "NVIDIA_B200", 28, 496, 8),
    **_by_gpus("a4x-highgpu", "NVIDIA_GB200", 35, 221, 4),
}
# The GPUs that attach to an N1 machine: for each count, the most CPUs that the machine may have.
_ATTACHABLE = {
    T4: {1: 16, 2: 32, 4: 96},
    P4: {1: 24, 2: 48, 4: 96},
    P100: {1: 16, 2: 32, 4: 64},
    V100: {1: 12, 2: 24, 4: 48, 8: 96},
}
_MOST_GIB_WITH_P100 = 208
# Google warns that a job with a GPU and fewer CPUs may stop giving logs.
_FEWEST_CPUS_WITH_A_GPU = 4


def _short(gpu_type: str) -> str:
    return gpu_type.removeprefix("NVIDIA_").removeprefix("TESLA_")


_GPU_TYPES = {
    _short(name): name
    for name in (*_ATTACHABLE, *(size.gpu_type for size in _SIZES.values()))
    if name
}


def parse_gpu_type(name: str, value: object) -> str:
    """Give Vertex AI's name, or ours for a family such as `A100`, of which it has several."""
    gpu_type = gpu_names.find(str(value)[:100])
    if gpu_type and (found := _accelerators(gpu_type)):
        return gpu_type if len(found) > 1 else found[0]
    problem = (
        "is retired" if "K80" in str(value).upper() else "is not a GPU that Vertex AI trains on"
    )
    offered = gpu_names.shown(kind for kind in gpu_names.KINDS if kind.vertex)
    raise BadArgument(name, value, f"{problem}.", f"Write one of {offered}.")


def _accelerators(gpu_type: str) -> list[str]:
    """For a name of either sort. The cheapest comes first."""
    return [it.vertex for it in gpu_names.kinds_of(gpu_names.find(gpu_type) or "") if it.vertex]


def _settled(needs: Needs, on_the_machine: str | None = None) -> Needs:
    """With one kind of GPU in the place of a family."""
    if not needs.gpu_type or not (kinds := _accelerators(needs.gpu_type)):
        return needs
    return replace(needs, gpu_type=on_the_machine if on_the_machine in kinds else kinds[0])


def smallest(needs: Needs) -> Machine:
    needs = _settled(needs)
    gpu_type = needs.gpu_type or (T4 if needs.gpus else None)
    gpus = needs.gpus or (1 if gpu_type else 0)
    offered = [name for name in _SIZES if gpus in _gpu_counts(name, gpu_type)]
    if gpus:
        offered = [name for name in offered if _SIZES[name].cpus >= _FEWEST_CPUS_WITH_A_GPU]
    if not offered:
        counts = {count for name in _SIZES for count in _gpu_counts(name, gpu_type)}
        raise BadArgument(
            "gpus",
            gpus,
            f"is not a number of {gpu_type} that one node can have.",
            f"Write {_either(counts)}, choose another gpu_type=, or spread the GPUs over several "
            "nodes=.",
        )
    if fitting := [name for name in offered if _SIZES[name].holds(needs)]:
        return Machine(min(fitting, key=_weight), gpu_type, gpus)
    largest = max(offered, key=_weight)
    raise _too_small(Machine(largest, gpu_type, gpus), needs, "the largest such machine")


def named(argument: str, name: str, needs: Needs) -> Machine:
    """Give the machine of this name its GPUs, and check that it meets the needs."""
    if not re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)+", name):
        fix = "Write it like 'n1-standard-8'."
        raise BadArgument(argument, name, "is not a machine type.", fix)
    size = _SIZES.get(name)
    needs = _settled(needs, size.gpu_type if size else None)
    if size and size.gpu_type:
        needs = replace(
            needs, gpu_type=needs.gpu_type or size.gpu_type, gpus=needs.gpus or size.gpus
        )
    gpu_type = needs.gpu_type or (T4 if needs.gpus else None)
    machine = Machine(name, gpu_type, needs.gpus or (1 if gpu_type else 0))
    if size is None:
        # It may be newer than this table, and Vertex AI refuses a wrong one free of charge.
        return machine
    if machine.gpus not in _gpu_counts(name, gpu_type):
        raise BadArgument(
            argument,
            name,
            f"cannot have {machine.gpus} {gpu_type}. {_gpus_of(name)}",
            f"Change gpus= or gpu_type=, or leave {argument}= out to get the smallest machine "
            "that fits.",
        )
    if not size.holds(needs):
        raise _too_small(machine, needs, f"the {argument}")
    return machine


def nvidia_gpus(name: str, accelerator: str, count: int) -> int:
    """How many a machine has, given the accelerators that a request names for it."""
    if count:
        return count if accelerator.startswith("NVIDIA_") else 0
    if name in _SIZES:
        return _SIZES[name].gpus
    newer = re.fullmatch(r"\w+-[a-z]+gpu-(\d+)g", name)
    return int(newer[1]) if newer else 0


def _gpu_counts(name: str, gpu_type: str | None) -> set[int]:
    size = _SIZES[name]
    if size.gpu_type == gpu_type:
        return {size.gpus}
    if gpu_type == P100 and size.gib > _MOST_GIB_WITH_P100:
        return set()
    if gpu_type in _ATTACHABLE and name.startswith("n1-"):
        return {count for count, most in _ATTACHABLE[gpu_type].items() if size.cpus <= most}
    return set()


def _gpus_of(name: str) -> str:
    choices = [
        f"{_either(counts)} {short}"
        for short, gpu_type in _GPU_TYPES.items()
        if (counts := _gpu_counts(name, gpu_type))
    ]
    return f"It takes {'; '.join(choices) or 'no GPU'}."


def _weight(name: str) -> float:
    return _SIZES[name].cpus + _SIZES[name].gib / _GIB_FOR_A_CPU


def _too_small(machine: Machine, needs: Needs, role: str) -> BadArgument:
    size = _SIZES[machine.name]
    has = f"{size.cpus} CPUs and {show_size(size.gib * _GIB)}"
    fault = f"is more than {role}, {machine}, has: {has}."
    fix = "Ask for less, or for another machine or more GPUs."
    if (needs.cpus or 0) > size.cpus:
        return BadArgument("cpus", needs.cpus, fault, fix)
    return BadArgument("memory", show_size(needs.memory or 0), fault, fix)


def _either(counts: set[int]) -> str:
    *most, last = map(str, sorted(counts))
    return f"{', '.join(most)} or {last}" if most else last
