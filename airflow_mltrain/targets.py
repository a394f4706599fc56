"""The places where `Train` may run.

Each gives a plain dict, such as `{"backend": "vertex", "region": "europe-west4"}`. So a template, a
Param or a Variable can hold the list.
"""

from typing import Any, TypedDict, Unpack

from airflow_mltrain.operators import types

__all__ = ["AzureBatch", "Kubernetes", "Local", "Vertex"]


class _Any(TypedDict, total=False):
    storage: types.WritableUrl
    storage_conn_id: types.Text
    image: types.Text
    inputs: types.Inputs
    env: types.Env
    secrets: types.Secrets
    cpus: types.Cpus
    memory: types.Size
    gpus: types.CountOrZero
    gpu_type: types.Given
    spot: types.Flag
    overrides: types.Overrides
    price_per_hour: types.Money
    try_for: types.Duration
    conn_id: types.Text


class _Local(_Any, total=False):
    compute: types.Given
    job_priority: types.Priority


class _Kubernetes(_Any, total=False):
    cluster: types.Dict
    namespace: types.Given
    pod_template: types.Overrides
    cpu_limit: types.Cpus
    memory_limit: types.Size
    disk: types.Size
    gpu_resource: types.Given
    device_class: types.Given
    ports: types.Items | int
    service_account: types.Given
    node_selector: types.Dict
    tolerations: types.Items | types.Dict
    image_pull_secrets: types.Items
    volumes: types.Items | types.Dict
    annotations: types.Dict
    security_context: types.Dict
    queue_name: types.Given


class _Vertex(_Any, total=False):
    project: types.Given
    region: types.Given
    impersonation_chain: types.Items
    package_uris: types.Items | types.Path
    python_module: types.Given
    args: types.Items
    job_dir: types.WritableUrl
    machine: types.Text
    worker_machine: types.Text
    worker_count: types.CountOrZero
    parameter_server_count: types.CountOrZero
    parameter_server_machine: types.Text
    scale_tier: types.Text
    flex_start: types.Flag
    disk: types.Size
    service_account: types.Given
    network: types.Given
    encryption_key: types.Given


class _AzureBatch(_Any, total=False):
    compute: types.Compute
    job_priority: types.Priority
    machine: types.Text
    name: types.Given
    update: types.Flag
    max_nodes: types.Count
    slots_per_node: types.Count
    os_image: types.Dict
    disk: types.Size
    registry_conn_id: types.Items
    mounts: types.Items | types.Dict
    ssh: types.Dict
    subnet: types.Text
    account: types.Dict
    pool_setup: types.ShellCommands
    pool_overrides: types.Overrides


def Local(**arguments: Unpack[_Local]) -> dict[str, Any]:
    """The worker's own machine. `compute` names a local pool, in whose slots jobs take turns."""
    return {"backend": "local", **arguments}


def Kubernetes(**arguments: Unpack[_Kubernetes]) -> dict[str, Any]:
    """A namespace of a cluster. It takes the own arguments of `K8sTrainingJob`."""
    return {"backend": "kubernetes", **arguments}


def Vertex(**arguments: Unpack[_Vertex]) -> dict[str, Any]:
    """A region of Vertex AI. It takes the own arguments of `VertexTrainingJob`."""
    return {"backend": "vertex", **arguments}


def AzureBatch(**arguments: Unpack[_AzureBatch]) -> dict[str, Any]:
    """A Batch account, in which each job takes and ends a lease of its own.

    It takes the arguments of `ProvisionPool` that describe a pool, with `pool_setup` and
    `pool_overrides` for its `setup` and `overrides`. Or `compute` names a pool that is there.
    """
    return {"backend": "azure_batch", **arguments}
