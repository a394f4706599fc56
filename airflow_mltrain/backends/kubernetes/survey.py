"""What a cluster is, and which nodes it has, as far as any account may ask."""

from airflow_mltrain.model import gpus

from . import nodes
from .api import Api
from .nodes import Platform


def platform_of(api: Api) -> Platform:
    if api.kinds_in("auto.gke.io/v1"):
        return Platform.AUTOPILOT
    if "nodeclasses" in api.kinds_in("eks.amazonaws.com/v1"):
        return Platform.EKS_AUTO_MODE
    return Platform.GKE if "-gke." in api.version().get("gitVersion", "") else Platform.ANY


def shortage(api: Api, gpu_type: str | None, spot: bool | None) -> str:
    """Say what there is instead, if no node is of the kind and we may know that."""
    if (gpu_type is None and spot is None) or (labels := api.node_labels()) is None:
        return ""
    found = set(map(nodes.describe, labels))
    names = gpu_type and {gpu_type, *(kind.name for kind in gpus.kinds_of(gpu_type))}
    if any((not names or gpu in names) and spot in (None, is_spot) for gpu, is_spot in found):
        return ""
    wanted = [f"gpu_type={gpu_type!r}"] * bool(gpu_type) + [f"spot={spot}"] * (spot is not None)
    offered = sorted(f"{gpu}{' (spot)' * is_spot}" for gpu, is_spot in found if gpu)
    return (
        f"No node has {' with '.join(wanted)} now. "
        f"The nodes' GPUs are: {', '.join(offered) or 'none that a label names'}. "
        "A pool that is scaled to zero does not show."
    )
