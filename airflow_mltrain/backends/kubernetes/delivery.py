"""Gets the launcher, its plan, the code and rclone into a pod whose image has none of them."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, replace

from airflow_mltrain.backends.zipapp import launcher_zipapp
from airflow_mltrain.config import settings
from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.launcher.protocol.plan import Location, Plan
from airflow_mltrain.model import lengths
from airflow_mltrain.model.bundle import Bundle, Content
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.launch import Launch
from airflow_mltrain.model.units import show_size
from airflow_mltrain.model.urls import Url
from airflow_mltrain.storage import rclone
from airflow_mltrain.storage.access import NodeAccess

from . import expiry
from .mounts import Mounts
from .placement import OUR_FOLDER, Placement
from .pod import UNPRIVILEGED

_FILES = f"{OUR_FOLDER}/files"
WORK = f"{OUR_FOLDER}/work"
_TOOLS = f"{OUR_FOLDER}/tools"
_ROOTS = f"{_TOOLS}/roots"
# rclone has no root certificates of its own, and the user's image may have none either.
_COPY_RCLONE = (
    f"cp /usr/local/bin/rclone {_TOOLS}/rclone && mkdir -p {_ROOTS} && "
    f"{{ cp /etc/ssl/certs/ca-certificates.crt {_ROOTS} || true; }}"
)
_ROOM_FOR_PLAN = 64 * 2**10
_NOBODY = 65534

CONFIG_MAP_LIMIT = 2**20
COMMAND = ["python3", f"{_FILES}/launcher.pyz", f"{_FILES}/plan.json"]


@dataclass(frozen=True)
class Delivery:
    config_maps: dict[str, Json]
    """The content of each by its name: the launcher's, and then that of the plan and the code."""
    upload: Url | None
    """Where the worker must put the code, if it is too large for the ConfigMap."""
    init_containers: list[Json]


def deliver(
    launch: Launch[Placement], config_map: str, mounts: Mounts, access: NodeAccess
) -> Delivery:
    """Plan the launcher's work, and add to `mounts` and `access` what that needs."""
    spec = launch.spec
    code: Content = spec.code if isinstance(spec.code, Bundle) else b""
    plan = launch.plan(
        access.locate, Location("path", f"{_FILES}/code.zip", "code") if code else None
    )
    certificates = _add_certificates(access)
    text, upload = _plan_text(launch, plan, access), None
    has_bucket = bool(spec.records and spec.records.is_bucket)
    # With no bucket to take the code, it is the plan that is refused for being long.
    beside_code = max(_ROOM_FOR_PLAN, len(text)) if has_bucket else _ROOM_FOR_PLAN
    if isinstance(spec.code, Bundle) and len(code) + beside_code > CONFIG_MAP_LIMIT:
        upload, code = _upload_url(spec.code, spec.records), b""
        text = _plan_text(launch, replace(plan, code=access.locate("storage", upload)), access)
    if len(text) > (room := CONFIG_MAP_LIMIT - len(code)):
        raise lengths.too_long(plan, len(text), room, "its ConfigMap")

    config_maps = {
        f"{config_map}-launcher": _binary({"launcher.pyz": launcher_zipapp(), **certificates}),
        config_map: {"data": {"plan.json": text}, **(_binary({"code.zip": code}) if code else {})},
    }
    # In one folder, since an override that wraps the launcher spells out both paths.
    sources = [{"configMap": {"name": name}} for name in config_maps]
    mounts.add("mltrain-files", {"projected": {"sources": sources}}, mountPath=_FILES)
    mounts.add("mltrain-work", {"emptyDir": {}}, mountPath=WORK)
    if access.remotes:
        mounts.add("mltrain-tools", {"emptyDir": {}}, mountPath=_TOOLS)
    return Delivery(config_maps, upload, [_rclone_container(launch)] if access.remotes else [])


def in_one(launcher: Json, files: Json) -> Json | None:
    """Add the launcher to the ConfigMap of the other files, or give None if it has no room."""
    binary = {**launcher["binaryData"], **files.get("binaryData", {})}
    size = sum(map(len, [*map(base64.b64decode, binary.values()), *files["data"].values()]))
    return {**files, "binaryData": binary} if size <= CONFIG_MAP_LIMIT else None


def _binary(files: Mapping[str, Content]) -> Json:
    return {
        "binaryData": {name: base64.b64encode(bytes(it)).decode() for name, it in files.items()}
    }


def _add_certificates(access: NodeAccess) -> dict[str, bytes]:
    """Tell the launcher where each remote's will be, and give the files of connections."""
    files = {}
    for name, remote in access.named_remotes.items():
        places: dict[str, str | None] = {"ca_folder": _ROOTS}
        if remote.certificates:
            files[f"{name}.pem"], places["ca_file"] = remote.certificates, f"{_FILES}/{name}.pem"
        access.variables |= rclone.variables(name, places)
    return files


def _plan_text(launch: Launch[Placement], plan: Plan, access: NodeAccess) -> str:
    return replace(
        plan,
        private_env=[*access.variables, *access.secrets],
        meeting_timeout=launch.spec.max_queue_time,
        deadline=expiry.deadline(launch.spec, access),
        deadline_advice=expiry.ADVICE if access.expiries else None,
        nvidia_gpus=launch.spec.placement.nvidia_gpus(launch.spec.gpus),
        work_dir=WORK,
        report_file="/dev/termination-log",
        rclone=f"{_TOOLS}/rclone",
    ).to_json()


def _upload_url(code: Bundle, records: Url | None) -> Url:
    if not records or not records.is_bucket:
        raise BadArgument(
            "code",
            f"{show_size(len(code))} when packed",
            "is too large for a ConfigMap.",
            "Give storage= a bucket, such as 's3://bucket/runs', or put the code on a claim and "
            "pass code='pvc://claim/path'.",
        )
    return records / paths.code(code.digest)


def _rclone_container(launch: Launch[Placement]) -> Json:
    """It copies a static program, and passes any quota and the `restricted` level by itself."""
    amounts = {"cpu": "100m", "memory": "128Mi"}
    return {
        "name": "rclone",
        "image": settings.get("kubernetes_rclone_image"),
        "command": ["sh", "-c", _COPY_RCLONE],
        "resources": {"requests": amounts, "limits": amounts},
        "securityContext": {
            **UNPRIVILEGED,
            "runAsNonRoot": True,
            "runAsUser": launch.spec.placement.security_context.get("runAsUser") or _NOBODY,
            "readOnlyRootFilesystem": True,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": "mltrain-tools", "mountPath": _TOOLS}],
    }
