"""The spec of a training's pod, less the launcher."""

import math

from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.launch import Launch
from airflow_mltrain.model.spec import JobSpec

from . import names
from .objects import MAIN, RANK_ANNOTATION
from .placement import (
    CONTAINER_SECURITY_FIELDS,
    POD_SECURITY_FIELDS,
    Placement,
    cpu_quantity,
    size_quantity,
)

UNPRIVILEGED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
_DEVICES = "devices"


def pod_spec(launch: Launch[Placement], owned_name: str) -> Json:
    """`owned_name` is what the Job's Secret, Service and ResourceClaimTemplate are called."""
    spec, placement = launch.spec, launch.spec.placement
    pod_security, container_security = _security_contexts(placement.security_context)
    container = {
        "name": MAIN,
        "image": spec.image,
        "env": _secret_variables(spec, owned_name) + _rank_variables(launch, owned_name),
        "ports": [{"containerPort": port} for port in dict.fromkeys(placement.ports)],
        "resources": _resources(spec, placement),
        "securityContext": container_security,
    }
    pod: Json = {
        "restartPolicy": "Never",
        "containers": [container],
        "terminationGracePeriodSeconds": math.ceil(spec.time_to_exit),
        # A Service named `master` would otherwise set MASTER_PORT.
        "enableServiceLinks": False,
        "securityContext": pod_security,
        "serviceAccountName": placement.service_account,
        "nodeSelector": dict(placement.node_selector),
        "tolerations": [*placement.tolerations],
        "imagePullSecrets": [{"name": name} for name in placement.image_pull_secrets],
    }
    # This clock also runs while the image is pulled. That is paid for, but it is not run time.
    if not spec.launcher or launch.is_limited_by_budget:
        pod["activeDeadlineSeconds"] = max(1, math.ceil(launch.hard_limit))
    if spec.nodes > 1:
        pod["subdomain"] = owned_name
    if placement.device_class:
        pod["resourceClaims"] = [{"name": _DEVICES, "resourceClaimTemplateName": owned_name}]
    if spec.gpus or placement.device_class:
        taint = {"key": placement.gpu_resource, "operator": "Exists", "effect": "NoSchedule"}
        pod["tolerations"].append(taint)
    return pod


def literal(text: str) -> str:
    """Keep a kubelet from expanding `$(NAME)` in a command or a variable."""
    return text.replace("$", "$$")


def literal_variables(variables: dict[str, str]) -> list[Json]:
    return [{"name": name, "value": literal(value)} for name, value in variables.items()]


def secret_variable(name: str, secret: str, key: str) -> Json:
    return {"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}


def _secret_variables(spec: JobSpec[Placement], owned_name: str) -> list[Json]:
    variables = []
    for name, reference in spec.secrets.items():
        argument = f"secrets[{name!r}]"
        if reference.is_airflows:
            variables.append(secret_variable(name, owned_name, name))
        elif reference.kind == "k8s":
            secret, _, key = reference.target.partition("/")
            secret, key = names.object_name(argument, secret), names.secret_key(argument, key)
            variables.append(secret_variable(name, secret, key))
        else:
            fix = "Write 'k8s:SECRET/KEY', 'variable:KEY' or 'connection:ID.password'."
            raise BadArgument(argument, str(reference), "is for Vertex AI.", fix)
    return variables


def _rank_variables(launch: Launch[Placement], service: str) -> list[Json]:
    if launch.spec.nodes == 1:
        return []
    rank = {"fieldRef": {"fieldPath": f"metadata.annotations['{RANK_ANNOTATION}']"}}
    return [
        {"name": "MLTRAIN_NODE_RANK", "valueFrom": rank},
        {"name": "MLTRAIN_MASTER_ADDR", "value": f"{launch.identity.name}-0.{service}"},
    ]


def _resources(spec: JobSpec[Placement], placement: Placement) -> Json:
    gpus = {placement.gpu_resource: str(spec.gpus)} if spec.gpus else {}
    if placement.device_class:
        gpus = {}
    return {
        "requests": {
            "cpu": cpu_quantity(spec.cpus),
            "memory": size_quantity(spec.memory),
            "ephemeral-storage": size_quantity(placement.disk),
            **gpus,
        },
        "limits": {
            "cpu": cpu_quantity(placement.cpu_limit),
            "memory": size_quantity(placement.memory_limit),
            **gpus,
        },
        "claims": [{"name": _DEVICES}] if placement.device_class else None,
    }


def _security_contexts(context: Json) -> tuple[Json, Json]:
    """Split the argument between pod and container.

    A user other than root loses nothing by the rest of the `restricted` level, so gets it unasked.
    Root would: with no capabilities, `apt-get` fails.
    """
    is_non_root = context.get("runAsNonRoot") or context.get("runAsUser")
    if is_non_root and not context.get("privileged"):
        restricted = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
        context = {**restricted, **UNPRIVILEGED, **context}
    return (
        {key: value for key, value in context.items() if key in POD_SECURITY_FIELDS},
        {key: value for key, value in context.items() if key in CONTAINER_SECURITY_FIELDS},
    )
