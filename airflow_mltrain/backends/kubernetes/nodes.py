"""The labels by which nodes tell their GPUs, and whether they can be taken back."""

from collections.abc import Callable, Iterable, Mapping
from enum import Enum, auto
from typing import NamedTuple

from airflow_mltrain.model import gpus
from airflow_mltrain.model.gpus import Kind

GKE_GPU = "cloud.google.com/gke-accelerator"
GKE_SPOT = "cloud.google.com/gke-spot"
AKS_SPOT = "kubernetes.azure.com/scalesetpriority"
KARPENTER_SPOT = "karpenter.sh/capacity-type"
PRODUCT = "nvidia.com/gpu.product"


class Platform(Enum):
    """Some refuse a pod that names another's labels, or add no node for it."""

    ANY = auto()
    GKE = auto()
    AUTOPILOT = auto()
    EKS_AUTO_MODE = auto()


SPOT = {
    GKE_SPOT: "true",
    "cloud.google.com/gke-preemptible": "true",
    "eks.amazonaws.com/capacityType": "SPOT",
    KARPENTER_SPOT: "spot",
    AKS_SPOT: "spot",
}


class GpuLabel(NamedTuple):
    key: str
    values_for: Callable[[Kind], Iterable[str]]
    beside: tuple[str, ...]
    """The labels of `SPOT` that a node with this one may have."""

    def values(self, kinds: Iterable[Kind]) -> list[str]:
        return list(dict.fromkeys(it for kind in kinds for it in self.values_for(kind) if it))

    def kinds(self, value: str | None) -> list[Kind]:
        return [kind for kind in gpus.KINDS if value and value in self.values_for(kind)]


def _products(kind: Kind) -> list[str]:
    """Time-slicing adds to the name. So does MIG, whose parts are another thing."""
    return [name + end for name in kind.products.split() for end in ("", "-SHARED")]


_OF_GKE, _OF_OTHERS = tuple(SPOT)[:2], tuple(SPOT)[2:]
ACCELERATOR = GpuLabel(GKE_GPU, lambda kind: [kind.gke], _OF_GKE)
# Every autoscaler knows this of a pool that has no node yet.
MACHINE = GpuLabel(
    "node.kubernetes.io/instance-type", lambda it: it.ec2.split() + it.azure_sizes, _OF_OTHERS
)
OF_AUTO_MODE = GpuLabel(
    "eks.amazonaws.com/instance-gpu-name", lambda it: [it.aws], (KARPENTER_SPOT,)
)
GPU_LABELS: tuple[GpuLabel, ...] = (
    ACCELERATOR,
    MACHINE,
    GpuLabel(PRODUCT, _products, tuple(SPOT)),
    OF_AUTO_MODE._replace(key="karpenter.k8s.aws/instance-gpu-name"),
    OF_AUTO_MODE,
)


def gpus_of(labels: Mapping[str, str]) -> list[Kind]:
    """The kinds that a node with these labels may have, by the first label that tells."""
    return next(filter(None, (each.kinds(labels.get(each.key)) for each in GPU_LABELS)), [])


def is_spot(labels: Mapping[str, str]) -> bool:
    return not SPOT.items().isdisjoint(labels.items())


def describe(labels: Mapping[str, str]) -> tuple[str | None, bool]:
    """Give a node's type of GPU, in its label's own words if it is new to us, and `is_spot`."""
    kinds = gpus_of(labels)
    name = kinds and (kinds[0].name if len(kinds) == 1 else kinds[0].family)
    return name or labels.get(PRODUCT) or labels.get(GKE_GPU), is_spot(labels)
