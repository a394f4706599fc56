"""Builds the Job and all that goes with it. It sends nothing."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from msgspec import UNSET, structs

from airflow_mltrain.model.errors import BadArgument, Reason
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.launch import Launch
from airflow_mltrain.model.naming import fingerprint
from airflow_mltrain.model.urls import Url
from airflow_mltrain.storage.access import NodeAccess
from airflow_mltrain.storage.rclone import Remote

from . import affinity, changes, delivery, mesh, policy, spot
from .containers import all_of, main_of, with_native_sidecars
from .mounts import Mounts
from .nodes import Platform
from .objects import MAIN, NOTES_ANNOTATION, QUEUE_LABEL, Notes
from .placement import Placement, Volume
from .pod import given, literal, literal_variables, over_template, pod_spec, secret_variable
from .schema import typed

KEPT_SECONDS = 7 * 86400
"""How long the cluster keeps a Job that has ended, and all that the Job owns."""

_POD_ANNOTATIONS = {
    "kubectl.kubernetes.io/default-container": MAIN,
    # Or an autoscaler would stop a training to pack its nodes tighter.
    spot.SAFE_TO_EVICT: "false",
    "karpenter.sh/do-not-disrupt": "true",
}
_OUT_OF_REACH = (
    "is not on any of `volumes`, and a pod cannot see the worker's files.",
    "Write it like 'pvc://claim/path' or 's3://bucket/path', or mount it.",
)


@dataclass(frozen=True)
class Manifests:
    job: Json
    owned: list[Json] = field(repr=False)
    """Created after the Job, in this order, with the Job as their owner."""
    filesystems: list[tuple[Json, Json]]
    upload: Url | None
    """Where the worker must put the code before it creates the Job."""
    warnings: list[str]
    signs_in_to_azure: bool
    """Whether the pod opens Blob Storage as itself, with no key."""
    access: NodeAccess


def build(
    launch: Launch[Placement],
    namespace: str,
    open_remote: Callable[[str, Url], Remote],
    platform: Platform = Platform.ANY,
) -> Manifests:
    launch = _with_typed_template(launch)
    spec = launch.spec
    if not spec.image:
        raise BadArgument("image", None, "is needed on Kubernetes.", "Try 'python:3.12-slim'.")
    # A Job's name can come round again while what its namesake owned is still being collected.
    owned_name = f"{launch.identity.name}-{fingerprint(launch.identity.to_labels())[:5]}"
    pod = pod_spec(launch, owned_name)
    (main,) = pod["containers"]
    mounts = Mounts(spec.placement, namespace)
    access = NodeAccess(mounted=mounts.path_of, open_remote=open_remote, out_of_reach=_OUT_OF_REACH)
    config_maps: dict[str, Json] = {}
    upload = None
    if spec.launcher:
        delivered = delivery.deliver(launch, owned_name, mounts, access)
        config_maps, upload = delivered.config_maps, delivered.upload
        pod["initContainers"] = delivered.init_containers
        main["command"] = delivery.COMMAND
        main["env"] += literal_variables(access.variables)
        main["env"] += [secret_variable(name, owned_name, name) for name in access.secrets]
    else:
        main["command"] = [literal(word) for word in spec.command]
        main["env"] += literal_variables(launch.env)
    _add_scratch_space(mounts, spec.placement)

    pod["containers"] = [given({**main, "volumeMounts": mounts.mounts})]
    pod = over_template(given({**pod, "volumes": mounts.volumes}), launch)
    warnings = [*spec.placement.pod_template.warnings]
    job = _finished(_job(launch, namespace, pod), launch, platform, warnings)
    metadata = {"name": owned_name, "namespace": namespace, "labels": launch.labels}
    owned = _owned(launch, job, {**launch.secret_values, **access.secrets})
    # A pod starts once it has its files, so those come last.
    owned += [
        {"kind": "ConfigMap", "metadata": {**metadata, "name": name}, "immutable": True, **files}
        for name, files in config_maps.items()
    ]
    return Manifests(
        job=job,
        owned=[{"apiVersion": "v1", "metadata": metadata, **each} for each in owned],
        filesystems=mounts.filesystems,
        upload=upload,
        warnings=warnings,
        signs_in_to_azure=any(
            each.options["type"] == "azureblob" and each.options.get("env_auth")
            for each in access.remotes
        ),
        access=access,
    )


def _with_typed_template(launch: Launch[Placement]) -> Launch[Placement]:
    """Not when it is read, since that is also for `conn_id="local"`, which has no client."""
    placement = launch.spec.placement
    spec = typed("pod_template.spec", placement.pod_template.spec, "V1PodSpec")
    placement = replace(placement, pod_template=replace(placement.pod_template, spec=spec))
    return replace(launch, spec=replace(launch.spec, placement=placement))


def _finished(
    job: Json, launch: Launch[Placement], platform: Platform, warnings: list[str]
) -> Json:
    """The policy comes last, so that nothing a task says gets past it."""
    job = changes.overridden(job, launch, warnings)
    if launch.flags and not launch.spec.launcher:
        main = main_of(job["spec"]["template"]["spec"])
        main["args"] = [*main.get("args", ()), *map(literal, launch.flags)]
    template = job["spec"]["template"]
    template["spec"] = affinity.narrowed(template["spec"], launch.spec, platform)
    job = policy.apply(job, launch, warnings)
    template = job["spec"]["template"]
    template["spec"] = with_native_sidecars(template["spec"])
    spot.make_schedulable(template, launch, warnings)
    warnings += _unmounted(template["spec"], launch.spec.placement)
    return job


def _unmounted(pod: Json, placement: Placement) -> list[str]:
    uses = (it.get(key, ()) for it in all_of(pod) for key in ("volumeMounts", "volumeDevices"))
    idle = {each.get("name") for each in pod.get("volumes", ())}
    idle -= {mount.get("name") for mounts in uses for mount in mounts}
    return [
        f"The volume {each.name!r} is mounted nowhere. Put its V1VolumeMount in volumes= too."
        for each in placement.volumes
        if isinstance(each, Volume) and not each.mount and each.name in idle
    ]


def _add_scratch_space(mounts: Mounts, placement: Placement) -> None:
    # The default is 64 MiB, which a data loader fills. This one may grow to the memory limit.
    if not mounts.has("/dev/shm"):
        mounts.add("mltrain-shm", {"emptyDir": {"medium": "Memory"}}, mountPath="/dev/shm")
    theirs = main_of(placement.pod_template.spec).get("securityContext", {})
    security_context = {**theirs, **placement.security_context}
    if security_context.get("readOnlyRootFilesystem") and not mounts.has("/tmp"):
        mounts.add("mltrain-tmp", {"emptyDir": {}}, mountPath="/tmp")


def _job(launch: Launch[Placement], namespace: str, pod: Json) -> Json:
    spec, placement = launch.spec, launch.spec.placement
    template = placement.pod_template
    # Kubernetes cannot restart ranks together, and only a launcher with storage can count its
    # starts. Any other job ends when it is disrupted, and we submit the next.
    restarts_itself = spec.nodes == 1 and spec.launcher and spec.records
    rules = [
        {
            "action": "Ignore" if restarts_itself else "FailJob",
            "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}],
        },
        # This writes the exit code into the Job's condition, which outlives the pod.
        {
            "action": "FailJob",
            "onExitCodes": {"containerName": MAIN, "operator": "NotIn", "values": [0]},
        },
    ]
    annotations = {
        "mltrain/dag-id": spec.task.dag_id,
        "mltrain/run-id": spec.task.run_id,
        "mltrain/task-id": spec.task.task_id,
        "mltrain/map-index": str(spec.task.map_index),
        **placement.annotations,
    }
    job: Json = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {
            "name": launch.identity.name,
            "namespace": namespace,
            "labels": launch.labels,
            "annotations": {**annotations, NOTES_ANNOTATION: json.dumps(_notes(launch).to_json())},
        },
        "spec": {
            "completions": spec.nodes,
            "parallelism": spec.nodes,
            "completionMode": "Indexed" if spec.nodes > 1 else "NonIndexed",
            "backoffLimit": 0,
            "podFailurePolicy": {"rules": rules},
            "podReplacementPolicy": "Failed",
            "activeDeadlineSeconds": max(1, math.ceil(spec.max_queue_time + launch.hard_limit)),
            "ttlSecondsAfterFinished": KEPT_SECONDS,
            "template": {
                "metadata": {
                    "labels": {**template.labels, **launch.labels},
                    "annotations": {**_POD_ANNOTATIONS, **template.annotations, **annotations},
                },
                "spec": pod,
            },
        },
    }
    if placement.queue_name:
        job["metadata"]["labels"][QUEUE_LABEL] = placement.queue_name
        job["spec"]["suspend"] = True
    return job


def _notes(launch: Launch[Placement]) -> Notes:
    spec, records = launch.spec, launch.spec.records
    notes = Notes(
        spec.launcher,
        Reason(launch.limit_reason),
        gpu_type=spec.wanted_gpu or UNSET,
        spot=UNSET if spec.wants_spot is None else spec.wants_spot,
    )
    if spec.launcher and records and records.is_bucket and not records.query:
        return structs.replace(notes, records=str(records), storage_conn_id=spec.storage_conn_id)
    return notes


def _owned(launch: Launch[Placement], job: Json, secrets: dict[str, str]) -> list[Json]:
    spec = launch.spec
    owned: list[Json] = []
    if spec.nodes > 1:
        service = {
            "clusterIP": "None",
            "selector": {"batch.kubernetes.io/job-name": launch.identity.name},
            "publishNotReadyAddresses": True,
            "ports": mesh.service_ports(main_of(job["spec"]["template"]["spec"])),
        }
        owned.append({"kind": "Service", "spec": service})
    if device_class := spec.placement.device_class:
        exactly = {"deviceClassName": device_class, "count": spec.gpus or 1}
        claim = {"devices": {"requests": [{"name": "device", "exactly": exactly}]}}
        kind = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaimTemplate"}
        owned.append({**kind, "spec": {"spec": claim}})
    if secrets:
        owned.append({"kind": "Secret", "immutable": True, "stringData": secrets})
    return owned
