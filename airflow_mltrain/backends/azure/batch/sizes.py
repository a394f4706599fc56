"""Chooses the smallest VM size that has what a training asks of each node."""

import logging
import re
from typing import NamedTuple

from airflow_mltrain.model import gpus
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.units import show_size

from . import machines

log = logging.getLogger(__name__)

_USUAL_GPU = "T4"
_GIB = {
    f"Standard_{size}": gib
    for size, gib in {
        **{f"D{cores}ds_v5": 4 * cores for cores in (2, 4, 8, 16, 32, 48, 64, 96)},
        **{f"E{cores}ds_v5": 8 * cores for cores in (2, 4, 8, 16, 20, 32, 48, 64)},
        "E96ds_v5": 672,
        "NC4as_T4_v3": 28,
        "NC8as_T4_v3": 56,
        "NC16as_T4_v3": 110,
        "NC64as_T4_v3": 440,
        "NV36ads_A10_v5": 440,
        "NV36adms_A10_v5": 880,
        "NV72ads_A10_v5": 880,
        "NC24ads_A100_v4": 220,
        "NC48ads_A100_v4": 440,
        "NC96ads_A100_v4": 880,
        "ND40rs_v2": 672,
        "ND96asr_v4": 900,
        "ND96amsr_A100_v4": 1900,
        "NC40ads_H100_v5": 320,
        "NC80adis_H100_v5": 640,
        "ND96isr_H100_v5": 1900,
        "ND96isr_H200_v5": 1850,
        "ND96isr_MI300X_v5": 1850,
    }.items()
}
_OF_ND40 = 40  # Its name is older than the rule that the number counts the cores.


class Needs(NamedTuple):
    gpu_type: str | None = None
    gpus: int = 0
    cpus: float | None = None
    memory: int | None = None


def smallest(needs: Needs) -> str:
    gpu_type = needs.gpu_type or (_USUAL_GPU if needs.gpus else None)
    sizes = _with(gpu_type) if gpu_type else [it for it in _GIB if not machines.gpus_of(it)]
    sizes.sort(key=lambda size: (machines.gpus_of(size), _cores(size), _GIB[size]))
    size = next((each for each in sizes if not _lack(each, needs)), sizes[-1])
    if lack := _lack(size, needs):
        name, value, has = lack
        fault = f"is more than the largest such size has. {size} has {has}."
        fix = "Ask for less, give another gpu_type= or a machine=, or use several nodes=."
        raise BadArgument(name, value, fault, fix)
    if (count := machines.gpus_of(size) or 0) > max(needs.gpus, 1):
        log.warning("The smallest size that fits, %s, bills for %d GPUs.", size, count)
    return size


def check(argument: str, value: str, size: str, needs: Needs) -> None:
    """Refuse the `value` that leads to this size. What is not known of a size is let pass."""
    size = next((each for each in _GIB if each.lower() == size.lower()), size)
    start = "has" if argument == "machine" else f"is a pool of {size}, which has"
    fix = f"Change one of the two, or leave {argument}= out to get the smallest size that fits."
    kind = next((each.name for each in gpus.KINDS if size in each.azure_sizes), None)
    if needs.gpu_type and machines.gpus_of(size) is not None and not _is_of(size, needs.gpu_type):
        has = kind or ("another GPU" if machines.gpus_of(size) else "no GPU")
        raise BadArgument(argument, value, f"{start} {has}, and gpu_type={needs.gpu_type!r}.", fix)
    if lack := _lack(size, needs):
        name, wanted, has = lack
        raise BadArgument(argument, value, f"{start} {has}, and {name}={wanted!r}.", fix)


def _is_of(size: str, gpu_type: str) -> bool:
    """A size that we would not choose, such as one with part of a GPU, may still name its own."""
    if size in _GIB:
        return any(size in kind.azure_sizes for kind in gpus.kinds_of(gpu_type))
    if machines.driver_of(size) is machines.Driver.VOLTA:
        return gpu_type in ("V100", "V100-16GB")
    return bool(re.search(rf"_{gpu_type.replace('-', '')}(_|BSE)", size.upper()))


def _with(gpu_type: str) -> list[str]:
    if sizes := [size for kind in gpus.kinds_of(gpu_type) for size in kind.azure_sizes]:
        return sizes
    fix = f"It has {gpus.shown(kind for kind in gpus.KINDS if kind.azure)}."
    raise BadArgument("gpu_type", gpu_type, "is in no size of Azure Batch.", fix)


def _cores(size: str) -> int | None:
    return _OF_ND40 if size == "Standard_ND40rs_v2" else machines.most_cores(size)


def _lack(size: str, needs: Needs) -> tuple[str, object, str] | None:
    """Give the argument that asks for more than the size has, its value, and what the size has."""
    count, cores, gib = machines.gpus_of(size), _cores(size), _GIB.get(size)
    if count is not None and needs.gpus > count:
        return "gpus", needs.gpus, f"{count} GPU(s)"
    if cores and (needs.cpus or 0) > cores:
        return "cpus", needs.cpus, f"{cores} cores"
    if gib and needs.memory and needs.memory > gib * 2**30:
        return "memory", show_size(needs.memory), show_size(gib * 2**30)
    return None
