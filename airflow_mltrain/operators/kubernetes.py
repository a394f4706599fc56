"""`K8sTrainingJob`."""

import warnings
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Unpack

from airflow_mltrain.backends.kubernetes import names, placement
from airflow_mltrain.backends.kubernetes.cluster import names_a_cloud, parse_cluster
from airflow_mltrain.backends.kubernetes.placement import Placement
from airflow_mltrain.model import gpus
from airflow_mltrain.model.spec import fields_of

from . import arguments, types
from .arguments import each
from .base import Parser, is_literal
from .training import TrainingOperator
from .types import Parse


def _labels(name: str, value: object) -> dict[str, str]:
    return names.labels(name, arguments.labels(name, value))


def _pull_secrets(name: str, value: object) -> tuple[str, ...]:
    return tuple(secret for found in each(placement.pull_secrets)(name, value) for secret in found)


# Those of KubernetesPodOperator's names that change where or what a task trains.
_OF_THE_POD_OPERATOR = {
    **dict.fromkeys(
        ("kubernetes_conn_id", "in_cluster", "config_file", "cluster_context"), "conn_id"
    ),
    **dict.fromkeys(("cmds", "arguments"), "command"),
    "env_vars": "env",
    "volume_mounts": "volumes",
    "service_account_name": "service_account",
    "container_security_context": "security_context",
    "termination_grace_period": "grace_period",
    "active_deadline_seconds": "max_runtime",
    **dict.fromkeys(
        (
            *("pod_template_file", "pod_template_dict", "full_pod_spec", "container_resources"),
            *("env_from", "configmaps", "pod_runtime_info_envs", "init_containers", "affinity"),
            *("image_pull_policy", "runtime_class_name", "priority_class_name", "schedulername"),
            *("automount_service_account_token", "hostnetwork", "host_aliases", "dnspolicy"),
            "dns_config",
        ),
        "pod_template",
    ),
}
_ANOTHERS_CLUSTER = (
    "The task {!r} ignores the cluster {!r} of default_args, which is under none of 'eks', 'gke' "
    "and 'aks'. Pass cluster=None to say so."
)


class K8sTrainingJob(TrainingOperator[Placement]):
    """Trains as a Kubernetes Job. It takes every training argument.

    `cpus` and `memory` are the container's requests. `overrides` is merged into the Job, whose
    container is named `main`.

    :param cluster: An EKS, GKE or AKS cluster, like `{"eks": "training", "region": "eu-west-1"}`.
        `conn_id` is then that cloud's connection, and defaults to `aws_default`,
        `google_cloud_default` or `azure_default`.
    :param namespace: Defaults to the connection's, then to that of its context.
    :param pod_template: A Pod, as a file, a dict or a `V1Pod`. Its first container is the trainer,
        and the others become sidecars. The task's own arguments win over it.
    :param cpu_limit: Like `4` or `"1500m"`. None by default.
    :param memory_limit: Like `"32Gi"`. None by default. `/dev/shm` may grow to it.
    :param disk: How much of the node's disk to request, for inputs that are copied.
    :param gpu_resource: What `gpus` counts. `"nvidia.com/gpu"` by default.
    :param device_class: A DeviceClass. `gpus` devices of it, or one, are then claimed through
        dynamic resource allocation.
    :param ports: The container's ports, as numbers or `V1ContainerPort` objects.
    :param service_account: The pod's service account.
    :param node_selector: Labels that the node must have.
    :param tolerations: Kubernetes' own, as dicts or `V1Toleration` objects.
    :param image_pull_secrets: The names of Secrets for a private registry.
    :param volumes: Each is the output of `ProvisionFilesystem`, or a `mountPath` and one source,
        like `{"mountPath": "/data", "nfs": {"server": "nas", "path": "/data"}}`. A `V1Volume`
        and a `V1VolumeMount` in this one list are paired by name.
    :param annotations: For the Job and its pods.
    :param security_context: The fields of a pod's and a container's, in one dict. With a
        `runAsUser` other than root, the rest of the `restricted` level is filled in.
    :param queue_name: A Kueue LocalQueue, which then decides when the Job starts.
    """

    CLOUD = "kubernetes"
    DEFAULT_CONN_ID = "kubernetes_default"
    CLOUD_ONLY = (*TrainingOperator.CLOUD_ONLY, *Placement.__annotations__)
    ARGUMENTS: ClassVar[Mapping[str, Parser]] = {**TrainingOperator.ARGUMENTS, "labels": _labels}
    FOREIGN_NAMES: ClassVar[Mapping[str, str]] = _OF_THE_POD_OPERATOR

    def __init__(
        self,
        *,
        cluster: Annotated[types.Dict, Parse(parse_cluster)] = None,
        namespace: Annotated[types.Given, Parse(names.short_name)] = None,
        pod_template: types.Overrides = None,
        cpu_limit: types.Cpus = None,
        memory_limit: types.Size = None,
        disk: types.Size = None,
        gpu_resource: Annotated[types.Given, Parse(placement.gpu_resource)] = None,
        device_class: Annotated[types.Given, Parse(names.object_name)] = None,
        ports: Annotated[types.Items | int, Parse(each(placement.port))] = None,
        service_account: Annotated[types.Given, Parse(names.object_name)] = None,
        node_selector: Annotated[types.Dict, Parse(names.labels)] = None,
        tolerations: Annotated[types.Items | types.Dict, Parse(each(placement.toleration))] = None,
        image_pull_secrets: Annotated[types.Items, Parse(_pull_secrets)] = None,
        volumes: Annotated[types.Items | types.Dict, Parse(each(placement.volume))] = None,
        annotations: Annotated[types.Dict, Parse(names.annotations)] = None,
        security_context: Annotated[types.Dict, Parse(placement.security_context)] = None,
        queue_name: Annotated[types.Given, Parse(placement.queue_name)] = None,
        **kwargs: Unpack[types.TrainingArguments],
    ) -> None:
        super().__init__(**kwargs)
        # Operators for ECS and Dataproc have an argument of this name too.
        is_shared = cluster and cluster is (kwargs.get("default_args") or {}).get("cluster")
        if is_shared and is_literal(cluster) and not names_a_cloud(cluster):
            warnings.warn(_ANOTHERS_CLUSTER.format(self.task_id, cluster), stacklevel=1)
            cluster = None
        self.keep(locals())

    @classmethod
    def check_together(cls, given: Mapping[str, Any]) -> None:
        super().check_together(given)
        placement.check_limits(given)

    def adapt(self, given: dict[str, Any]) -> dict[str, Any]:
        served: dict[str, Any] = {}
        if "pod_template" in given:
            from airflow_mltrain.backends.kubernetes.template import adopt

            served = adopt(given["pod_template"], given)
        kinds = gpus.kinds_of(given["gpu_type"]) if "gpu_type" in given else []
        if kinds and kinds[0].is_amd and "gpu_resource" not in given:
            served["gpu_resource"] = "amd.com/gpu"
        chosen = Placement(**fields_of(Placement, given | served))
        if chosen.cluster and "conn_id" not in given:
            served["conn_id"] = chosen.cluster.service.default_conn_id
        volumes = chosen.data_volumes(given.get("overrides", {}))
        return {
            **served,
            "placement": chosen,
            "further_settings": {"pod_template": given.get("pod_template"), "volumes": volumes},
            "mounted": tuple(f"a volume of the kind {kind}" for kind, *_ in volumes),
        }
