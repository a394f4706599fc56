"""The arguments that only Kubernetes knows, and how each is read."""

import posixpath
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from airflow_mltrain.model import units
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.resources import FilesystemHandle
from airflow_mltrain.model.urls import is_under

from . import names
from .cluster import Cluster

OUR_FOLDER = "/mltrain"
"""Everything that we mount into a pod is under this."""
NO_NAMESPACE_YET = "<the connection's namespace>"
"""What a dry run shows, since it reads no connection."""

POD_SECURITY_FIELDS = {
    *("runAsUser", "runAsGroup", "runAsNonRoot", "fsGroup", "fsGroupChangePolicy", "sysctls"),
    *("supplementalGroups", "supplementalGroupsPolicy", "seccompProfile", "appArmorProfile"),
    *("seLinuxOptions", "seLinuxChangePolicy"),
}
CONTAINER_SECURITY_FIELDS = {
    *("allowPrivilegeEscalation", "capabilities", "privileged", "procMount"),
    "readOnlyRootFilesystem",
}
_TOLERATION_FIELDS = {"key", "operator", "value", "effect", "tolerationSeconds"}
_PORT_FIELDS = {"containerPort", "name", "protocol", "hostPort", "hostIP"}
_MOUNT_FIELDS = {
    *("mountPath", "readOnly", "recursiveReadOnly", "subPath", "subPathExpr", "mountPropagation"),
}
# A template gives text, and Python would take "False" for true.
_NOT_TEXT: dict[str, Callable[[str, object], Any]] = {
    **dict.fromkeys(("runAsUser", "runAsGroup", "fsGroup"), units.parse_count_or_zero),
    **dict.fromkeys(("runAsNonRoot", "privileged", "allowPrivilegeEscalation"), units.parse_flag),
    **dict.fromkeys(("readOnlyRootFilesystem", "readOnly"), units.parse_flag),
}
_WHOLE_NVIDIA_GPUS = ("nvidia.com/gpu", "gpu.nvidia.com")
# Several of these may all be of one GPU.
_PARTS_OF_NVIDIA_GPUS = ("nvidia.com/mig-", "nvidia.com/gpu.shared", "mig.nvidia.com")
_WITHOUT_DATA = ("name", "emptyDir", "ephemeral", "secret", "projected", "downwardAPI")
_VOLUME_EXAMPLE = "{'mountPath': '/data', 'persistentVolumeClaim': {'claimName': 'data'}}"


@dataclass(frozen=True)
class Volume:
    """Kubernetes' own `Volume` and `VolumeMount`, or one of them with the name that ties them."""

    source: Json
    mount: Json
    name: str | None = None


@dataclass(frozen=True)
class PodTemplate:
    """What is left of a `pod_template` once the task's arguments have taken their part."""

    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    spec: Json = field(default_factory=dict)
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Placement:
    cluster: Cluster | None = None
    namespace: str | None = None
    cpu_limit: float | None = None
    memory_limit: int | None = None
    disk: int | None = None
    gpu_resource: str = "nvidia.com/gpu"
    device_class: str | None = None
    ports: tuple[Json, ...] = ()
    service_account: str | None = None
    node_selector: Mapping[str, str] = field(default_factory=dict)
    tolerations: tuple[Json, ...] = ()
    image_pull_secrets: tuple[str, ...] = ()
    volumes: tuple[Volume | FilesystemHandle, ...] = ()
    annotations: Mapping[str, str] = field(default_factory=dict)
    security_context: Json = field(default_factory=dict)
    queue_name: str | None = None
    pod_template: PodTemplate = field(default_factory=PodTemplate)

    def data_volumes(self, overrides: Json) -> list[tuple[str, Json, Json]]:
        """Those in which a script can find data: the kind, the source and the mount of each."""
        added: Any = overrides
        for key in ("spec", "template", "spec", "volumes"):
            added = added.get(key) if isinstance(added, Mapping) else None
        written = [*(self.pod_template.spec.get("volumes") or ()), *(added or ())]
        volumes = [
            each if isinstance(each, Volume) else Volume({"lustre": each.to_json()}, {})
            for each in self.volumes
        ]
        volumes += [Volume(each, {}) for each in written if isinstance(each, dict)]
        return [
            (kind, source, each.mount)
            for each in volumes
            for kind, source in each.source.items()
            if kind not in _WITHOUT_DATA
        ]

    def nvidia_gpus(self, gpus: int) -> int:
        """How many of NVIDIA's GPUs a pod that asks for `gpus` is sure to see."""
        kind = self.device_class or self.gpu_resource
        count = gpus or int(bool(self.device_class))
        if kind in _WHOLE_NVIDIA_GPUS:
            return count
        return min(count, 1) if kind.startswith(_PARTS_OF_NVIDIA_GPUS) else 0


def check_limits(given: Mapping[str, Any], fix: str = "Lower it, or raise the limit.") -> None:
    cpus, memory = given.get("cpus"), given.get("memory")
    if cpus and (limit := given.get("cpu_limit")) and cpus > limit:
        raise BadArgument("cpus", cpus, f"is above cpu_limit={limit:g}.", fix)
    if memory and (limit := given.get("memory_limit")) and memory > limit:
        fault = f"is above memory_limit={size_quantity(limit)!r}."
        raise BadArgument("memory", size_quantity(memory), fault, fix)


def cpu_quantity(count: float | None) -> str | None:
    return None if count is None else f"{round(count * 1000)}m"


def size_quantity(size: int | None) -> str | None:
    if size is None:
        return None
    for unit, length in (("Gi", 2**30), ("G", 10**9), ("Mi", 2**20), ("M", 10**6)):
        if size % length == 0:
            return f"{size // length}{unit}"
    return str(size)


def port(name: str, value: object) -> Json:
    fields = _fields(name, value, _PORT_FIELDS) if isinstance(value, Mapping) else {}
    number = str(fields.get("containerPort", value))
    if not (number.isdecimal() and len(number) < 10 and 0 < int(number) < 2**16):
        raise BadArgument(name, value, "is not a port.", "Write a number from 1 to 65535.")
    return {**fields, "containerPort": int(number)}


def pull_secrets(name: str, value: object) -> tuple[str, ...]:
    """Also as KubernetesPodOperator takes them: references, or names with commas between."""
    if isinstance(value, Mapping) and value.keys() == {"name"}:
        value = value["name"]
    found = [each.strip() for each in value.split(",")] if isinstance(value, str) else [value]
    return tuple(names.object_name(name, each) for each in found)


def gpu_resource(name: str, value: object) -> str:
    if "/" not in (resource := names.qualified_name(name, value)):
        raise BadArgument(name, value, "names no vendor.", "Write it like 'amd.com/gpu'.")
    return resource


def queue_name(name: str, value: object) -> str:
    return names.label_value(name, names.object_name(name, value))


def _fields(name: str, value: object, known: set[str]) -> Json:
    if not isinstance(value, Mapping) or not value.keys() <= known:
        raise BadArgument(name, value, f"is not a dict of these keys: {', '.join(sorted(known))}.")
    return {
        key: _NOT_TEXT[key](f"{name}[{key!r}]", each) if key in _NOT_TEXT else each
        for key, each in value.items()
        if each is not None
    }


def toleration(name: str, value: object) -> Json:
    return _fields(name, value, _TOLERATION_FIELDS)


def security_context(name: str, value: object) -> Json:
    context = _fields(name, value, POD_SECURITY_FIELDS | CONTAINER_SECURITY_FIELDS)
    if context.get("runAsNonRoot") and context.get("runAsUser") == 0:
        raise BadArgument(name, value, "asks for root and forbids it.", "Choose another runAsUser.")
    return context


def volume(name: str, value: object) -> Volume | FilesystemHandle:
    if FilesystemHandle.matches(value):
        return FilesystemHandle.from_json(name, value)
    fields = dict(value) if isinstance(value, Mapping) else {}
    given_name = fields.pop("name", None)
    mount = {key: fields.pop(key) for key in sorted(_MOUNT_FIELDS & fields.keys())}
    mount = _fields(name, mount, _MOUNT_FIELDS)
    has_source = [type(source) for source in fields.values()] == [dict]
    is_whole = "mountPath" in mount and has_source
    is_half = not fields if "mountPath" in mount else not mount and (has_source or not fields)
    if not (is_whole or (given_name and is_half)):
        fix = (
            "Pass the output of ProvisionFilesystem, a V1Volume and its V1VolumeMount, or a "
            f"mountPath and one source, like {_VOLUME_EXAMPLE}."
        )
        raise BadArgument(name, value, "is not a volume.", fix)
    if mount:
        path = mount["mountPath"] = posixpath.normpath(str(mount["mountPath"]))
        if not path.startswith("/") or is_under(path, OUR_FOLDER) or path == "/":
            raise BadArgument(name, path, f"needs an absolute mountPath outside {OUR_FOLDER}.")
    if claim := fields.get("persistentVolumeClaim"):
        names.object_name(f"{name}'s claimName", claim.get("claimName"))
    source = fields or ({} if mount else {"emptyDir": {}})
    return Volume(source, mount, given_name and names.short_name(f"{name}['name']", given_name))
