"""Azure: Batch in `batch/`, Managed Lustre in `lustre/`, and what they share.

Nothing here sleeps or starts a thread. Outside `batch/`, an SDK is imported where it is used.
"""

from airflow_mltrain.backends.description import Description

REQUIREMENT = "airflow-mltrain[azure]"

DESCRIPTION = Description(
    title="Azure Batch",
    backend=f"{__name__}.batch.backend:AzureBatchBackend",
    requirement=REQUIREMENT,
    connection_types=("azure", "azure_batch"),
    operators=("SubmitBatchTask",),
    target="airflow_mltrain.operators.batch:BatchTarget",
    chooses_machines=True,
    nodes_use_connections=True,
    storage_scheme="abfs://",
    # The portal finds an account only by its resource id, which a service's URL does not hold.
    console_url="https://portal.azure.com/#browse/Microsoft.Batch%2FbatchAccounts",
    has_pools=True,
    pool_names_ignore_case=True,
    filesystems=f"{__name__}.lustre.inventory",
    waits={
        "account-ready": f"{__name__}.waits:AccountReady",
        "filesystem-gone": f"{__name__}.waits:FilesystemGone",
        "filesystem-ready": f"{__name__}.waits:FilesystemReady",
    },
)
