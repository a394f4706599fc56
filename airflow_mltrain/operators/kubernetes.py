"""`K8sTrainingJob`."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Unpack

from airflow_mltrain.backends.kubernetes import names, placement
from airflow_mltrain.backends.kubernetes.placement import Placement
from airflow_mltrain.model.spec import Adapted, fields_of

from . import arguments, types
from .arguments import each
from .base import Parser
from .training import TrainingOperator
from .types import Parse


def _labels(name: str, value: object) -> dict[str, str]:
    return names.labels(name, arguments.labels(name, value))


class K8sTrainingJob(TrainingOperator[Placement]):
    """Trains as a Kubernetes Job. It takes every training argument.

    `cpus` and `memory` are the container's requests. `overrides` is merged into the Job, whose
    container is named `main`.

    :param namespace: Defaults to the connection's, then to that of its context.
    :param cpu_limit: Like `4` or `"1500m"`. None by default.
    :param memory_limit: Like `"32Gi"`. None by default. `/dev/shm` may grow to it.
    :param disk: How much of the node's disk to request, for inputs that are copied.
    :param gpu_resource: What `gpus` counts. `"nvidia.com/gpu"` by default.
    :param device_class: A DeviceClass. `gpus` devices of it, or one, are then claimed through
        dynamic resource allocation.
    :param ports: The container's ports.
    :param service_account: The pod's service account.
    :param node_selector: Labels that the node must have.
    :param tolerations: Kubernetes' own, as dicts.
    :param image_pull_secrets: The names of Secrets for a private registry.
    :param volumes: Each is the output of `ProvisionFilesystem`, or a `mountPath` and one source,
        like `{"mountPath": "/data", "nfs": {"server": "nas", "path": "/data"}}`.
    :param annotations: For the Job and its pods.
    :param security_context: The fields of a pod's and a container's, in one dict. With a
        `runAsUser` other than root, the rest of the `restricted` level is filled in.
    :param queue_name: A Kueue LocalQueue, which then decides when the Job starts.
    """

    CLOUD = "kubernetes"
    DEFAULT_CONN_ID = "kubernetes_default"
    CLOUD_ONLY = (*TrainingOperator.CLOUD_ONLY, *Placement.__annotations__)
    ARGUMENTS: ClassVar[Mapping[str, Parser]] = {**TrainingOperator.ARGUMENTS, "labels": _labels}

    def __init__(
        self,
        *,
        namespace: Annotated[types.Given, Parse(names.short_name)] = None,
        cpu_limit: types.Cpus = None,
        memory_limit: types.Size = None,
        disk: types.Size = None,
        gpu_resource: Annotated[types.Given, Parse(placement.gpu_resource)] = None,
        device_class: Annotated[types.Given, Parse(names.object_name)] = None,
        ports: Annotated[types.Items | int, Parse(each(placement.port))] = None,
        service_account: Annotated[types.Given, Parse(names.object_name)] = None,
        node_selector: Annotated[types.Dict, Parse(names.labels)] = None,
        tolerations: Annotated[types.Items | types.Dict, Parse(each(placement.toleration))] = None,
        image_pull_secrets: Annotated[types.Items, Parse(each(names.object_name))] = None,
        volumes: Annotated[types.Items | types.Dict, Parse(each(placement.volume))] = None,
        annotations: Annotated[types.Dict, Parse(names.annotations)] = None,
        security_context: Annotated[types.Dict, Parse(placement.security_context)] = None,
        queue_name: Annotated[types.Given, Parse(placement.queue_name)] = None,
        **kwargs: Unpack[types.TrainingArguments],
    ) -> None:
        super().__init__(**kwargs)
        self.keep(locals())

    def adapt(self, given: dict[str, Any]) -> Adapted[Placement]:
        chosen = Placement(**fields_of(Placement, given))
        chosen.check_limits(given.get("cpus"), given.get("memory"))
        return {"placement": chosen}
