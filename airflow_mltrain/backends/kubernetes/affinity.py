"""Narrows where a pod may run to the `gpu_type` and the `spot` of its target.

Nothing here looks at nodes, since a pool that is scaled to zero has none.
"""

import copy
from itertools import product

from airflow_mltrain.model import gpus
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.gpus import Kind
from airflow_mltrain.model.spec import JobSpec

from . import nodes
from .nodes import AKS_SPOT, GKE_GPU, GKE_SPOT, KARPENTER_SPOT, SPOT, GpuLabel, Platform

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_TAINT_OF_AKS_GPUS = {"key": "sku", "value": "gpu", "effect": "NoSchedule"}
_ON_GKE = (Platform.GKE, Platform.AUTOPILOT)
_KEEP_ONE = "Keep one of the two."

Term = list[Json]
"""Expressions that must all hold. Of several terms, one must."""


def narrowed(pod: Json, spec: JobSpec, platform: Platform) -> Json:
    pod = copy.deepcopy(pod)
    selector = pod.get("nodeSelector", {})
    if platform is Platform.EKS_AUTO_MODE and "eks.amazonaws.com/nodegroup" in selector:
        platform = Platform.ANY
    kinds, spot = _kinds_left(spec.wanted_gpu, selector), _spot_left(spec.wants_spot, selector)
    if platform in _ON_GKE:
        _on_gke(pod, kinds, spot, platform)
    else:
        _require(pod, _terms(kinds, spot, platform))
    if spec.wanted_gpu and platform is Platform.ANY:
        _tolerate(pod, _TAINT_OF_AKS_GPUS)
    for key in _spot_keys(platform) if spec.wants_spot else ():
        if key in (GKE_SPOT, AKS_SPOT):
            _tolerate(pod, {"key": key, "value": SPOT[key], "effect": "NoSchedule"})
    return pod


def _kinds_left(gpu_type: str | None, selector: Json) -> list[Kind]:
    """None are left to ask for if the pod's own selector has settled it."""
    wanted, chosen = gpus.kinds_of(gpu_type) if gpu_type else [], nodes.gpus_of(selector)
    if wanted and chosen and set(wanted).isdisjoint(chosen):
        fault = f"contradicts the pod's node selector, which asks for {gpus.shown(chosen)}."
        raise BadArgument("gpu_type", gpu_type, fault, _KEEP_ONE)
    return [] if chosen and set(chosen) <= set(wanted) else wanted


def _spot_left(spot: bool | None, selector: Json) -> bool | None:
    named = sorted(SPOT.keys() & selector.keys())
    if spot is not None and named and nodes.is_spot(selector) != spot:
        fault = f"contradicts the pod's node selector, {named[0]}={selector[named[0]]}."
        raise BadArgument("spot", spot, fault, _KEEP_ONE)
    return None if named else spot


def _on_gke(pod: Json, kinds: list[Kind], spot: bool | None, platform: Platform) -> None:
    """GKE makes a pool for a selector, and Autopilot takes a GPU's type in no other way."""
    names = nodes.ACCELERATOR.values(kinds)
    if kinds and not names:
        fix = f"It has {gpus.shown(kind for kind in gpus.KINDS if kind.gke)}."
        raise BadArgument("gpu_type", kinds[0].name, "is not a GPU of GKE.", fix)
    selector = {GKE_SPOT: SPOT[GKE_SPOT]} if spot else {}
    if names and (len(names) == 1 or platform is Platform.AUTOPILOT):
        selector[GKE_GPU], names = names[0], []
    if selector:
        pod["nodeSelector"] = {**selector, **pod.get("nodeSelector", {})}
    terms = [[_is(GKE_GPU, "In", [name])] for name in names] or [[]]
    _require(pod, [term + _off_spot(platform) * (spot is False) for term in terms])


def _terms(kinds: list[Kind], spot: bool | None, platform: Platform) -> list[Term]:
    labels = nodes.GPU_LABELS
    if platform is Platform.EKS_AUTO_MODE:
        labels = tuple(each for each in labels if not each.key.startswith("karpenter."))
    ways = [(term, each.beside) for each in labels for term in _with_gpus(each, kinds)]
    ways = ways or [([], tuple(SPOT))]
    if not spot:
        return [term + _off_spot(platform) * (spot is False) for term, _ in ways]
    keys = _spot_keys(platform)
    return [[*term, _is(it, "In", [SPOT[it]])] for term, at in ways for it in at if it in keys]


def _with_gpus(label: GpuLabel, kinds: list[Kind]) -> list[Term]:
    """A value that other kinds have too, as AWS's `a100` does, is left to the other labels."""
    values = [it for it in label.values(kinds) if set(label.kinds(it)) <= set(kinds)]
    return [[_is(label.key, "In", values)]] if values else []


def _spot_keys(platform: Platform) -> list[str]:
    """Autopilot and Auto Mode each turn down a pod that names the labels of the other kinds."""
    return {
        Platform.ANY: list(SPOT),
        Platform.GKE: list(nodes.ACCELERATOR.beside),
        Platform.AUTOPILOT: [GKE_SPOT],
        Platform.EKS_AUTO_MODE: [KARPENTER_SPOT],
    }[platform]


def _off_spot(platform: Platform) -> Term:
    if platform is Platform.EKS_AUTO_MODE:
        # A managed node group there has no such label, and may be spot.
        return [_is(KARPENTER_SPOT, "In", ["on-demand", "reserved"])]
    return [_is(key, "NotIn", [SPOT[key]]) for key in _spot_keys(platform)]


def _is(key: str, operator: str, values: list[str]) -> Json:
    return {"key": key, "operator": operator, "values": values}


def _require(pod: Json, ours: list[Term]) -> None:
    """Terms are alternatives, so one more beside the pod's own would let it past those."""
    if not any(ours):
        return
    affinity = pod.setdefault("affinity", {}).setdefault("nodeAffinity", {})
    theirs = affinity.setdefault(_REQUIRED, {}).get("nodeSelectorTerms") or [{}]
    affinity[_REQUIRED]["nodeSelectorTerms"] = [
        {**their, "matchExpressions": copy.deepcopy([*their.get("matchExpressions", ()), *our])}
        for their, our in product(theirs, ours)
    ]


def _tolerate(pod: Json, taint: Json) -> None:
    if taint not in pod.setdefault("tolerations", []):
        pod["tolerations"].append(taint)
