"""The arguments that only Kubernetes knows, and how each is read."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field

from airflow_mltrain.model import units
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.resources import FilesystemHandle
from airflow_mltrain.model.urls import is_under

from . import names

OUR_FOLDER = "/mltrain"
"""Everything that we mount into a pod is under this."""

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
_MOUNT_FIELDS = {"mountPath", "readOnly", "subPath", "mountPropagation"}
_VOLUME_EXAMPLE = "{'mountPath': '/data', 'persistentVolumeClaim': {'claimName': 'data'}}"


@dataclass(frozen=True)
class Volume:
    """Kubernetes' own `Volume` and `VolumeMount`, less the name that ties them together."""

    source: Json
    mount: Json
    name: str | None = None


@dataclass(frozen=True, kw_only=True)
class Placement:
    namespace: str | None = None
    cpu_limit: float | None = None
    memory_limit: int | None = None
    disk: int | None = None
    gpu_resource: str = "nvidia.com/gpu"
    device_class: str | None = None
    ports: tuple[int, ...] = ()
    service_account: str | None = None
    node_selector: Mapping[str, str] = field(default_factory=dict)
    tolerations: tuple[Json, ...] = ()
    image_pull_secrets: tuple[str, ...] = ()
    volumes: tuple[Volume | FilesystemHandle, ...] = ()
    annotations: Mapping[str, str] = field(default_factory=dict)
    security_context: Json = field(default_factory=dict)
    queue_name: str | None = None

    def check_limits(self, cpus: float | None, memory: int | None) -> None:
        if cpus and self.cpu_limit and cpus > self.cpu_limit:
            fix = "Lower it, or raise the limit."
            raise BadArgument("cpus", cpus, f"is above cpu_limit={self.cpu_limit:g}.", fix)
        if memory and self.memory_limit and memory > self.memory_limit:
            limit = size_quantity(self.memory_limit)
            fault = f"is above memory_limit={limit!r}."
            fix = "Lower it, or raise the limit."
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


def port(name: str, value: object) -> int:
    if not (str(value).isdecimal() and 0 < int(str(value)) < 2**16):
        raise BadArgument(name, value, "is not a port.", "Write a number from 1 to 65535.")
    return int(str(value))


def gpu_resource(name: str, value: object) -> str:
    if "/" not in (resource := names.qualified_name(name, value)):
        raise BadArgument(name, value, "names no vendor.", "Write it like 'amd.com/gpu'.")
    return resource


def queue_name(name: str, value: object) -> str:
    return names.label_value(name, names.object_name(name, value))


def _fields(name: str, value: object, known: set[str]) -> Json:
    if not isinstance(value, Mapping) or not value.keys() <= known:
        raise BadArgument(name, value, f"is not a dict of these keys: {', '.join(sorted(known))}.")
    return dict(value)


def toleration(name: str, value: object) -> Json:
    return _fields(name, value, _TOLERATION_FIELDS)


def security_context(name: str, value: object) -> Json:
    context = _fields(name, value, POD_SECURITY_FIELDS | CONTAINER_SECURITY_FIELDS)
    for key in context.keys() & {"runAsUser", "runAsGroup", "fsGroup"}:
        context[key] = units.parse_count_or_zero(f"{name}[{key!r}]", context[key])
    if context.get("runAsNonRoot") and context.get("runAsUser") == 0:
        raise BadArgument(name, value, "asks for root and forbids it.", "Choose another runAsUser.")
    return context


def volume(name: str, value: object) -> Volume | FilesystemHandle:
    if FilesystemHandle.matches(value):
        return FilesystemHandle.from_json(name, value)
    fields = dict(value) if isinstance(value, Mapping) else {}
    given_name = fields.pop("name", None)
    mount = {key: fields.pop(key) for key in sorted(_MOUNT_FIELDS & fields.keys())}
    if "mountPath" not in mount or [type(source) for source in fields.values()] != [dict]:
        fix = (
            "Pass the output of ProvisionFilesystem, or a mountPath and one source, like "
            f"{_VOLUME_EXAMPLE}."
        )
        raise BadArgument(name, value, "is not a volume.", fix)
    path = mount["mountPath"] = posixpath.normpath(str(mount["mountPath"]))
    if not path.startswith("/") or is_under(path, OUR_FOLDER) or path == "/":
        raise BadArgument(name, path, f"needs an absolute mountPath outside {OUR_FOLDER}.")
    if claim := fields.get("persistentVolumeClaim"):
        names.object_name(f"{name}'s claimName", claim.get("claimName"))
    return Volume(fields, mount, given_name and names.short_name(f"{name}['name']", given_name))
