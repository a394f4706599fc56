"""Trains as a `batch/v1` Job."""

from airflow_mltrain.backends.description import Description

DESCRIPTION = Description(
    title="Kubernetes",
    backend=f"{__name__}.backend:KubernetesBackend",
    requirement="airflow-mltrain[kubernetes]",
    connection_types=("kubernetes",),
    operators=("K8sTrainingJob",),
    chooses_machines=True,
    options={
        "namespace": "default: the connection's",
        "cluster": "on EKS, GKE or AKS, like eks=NAME,region=REGION",
    },
    chosen_by="cluster",
    nodes_use_connections=True,
    storage_scheme="s3://",
)
