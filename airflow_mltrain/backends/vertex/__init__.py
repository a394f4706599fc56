"""Vertex AI custom jobs. `arguments`, and what that imports, load no Google client."""

from airflow_mltrain.backends.description import Description

DEFAULT_REGION = "us-central1"

DESCRIPTION = Description(
    title="Vertex AI",
    backend=f"{__name__}.backend:VertexBackend",
    requirement="airflow-mltrain[google]",
    connection_types=("google_cloud_platform",),
    operators=("VertexTrainingJob",),
    chooses_machines=True,
    options={
        "project": "default: the connection's",
        "region": f"default: {DEFAULT_REGION}",
        "impersonation_chain": "accounts, joined by commas",
    },
    takes_airflows_secrets=False,
    storage_scheme="gs://",
)
