"""Airflow operators that train models on Azure Batch, Kubernetes, Vertex AI or a laptop."""

import pkgutil
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from airflow_mltrain.model.errors import TrainingFailed
    from airflow_mltrain.operators.account import ProvisionBatchAccount
    from airflow_mltrain.operators.batch import SubmitBatchTask
    from airflow_mltrain.operators.filesystem import DeleteFilesystem, ProvisionFilesystem
    from airflow_mltrain.operators.inputs import Input, PreviousOutput
    from airflow_mltrain.operators.kubernetes import K8sTrainingJob
    from airflow_mltrain.operators.pool import ProvisionPool, ScaleToZero
    from airflow_mltrain.operators.promotion import PromoteModel
    from airflow_mltrain.operators.staging import StageData
    from airflow_mltrain.operators.train import Train
    from airflow_mltrain.operators.trials import best_trial
    from airflow_mltrain.operators.vertex import VertexTrainingJob
    from airflow_mltrain.sensors import WaitForTask

__all__ = [
    "DeleteFilesystem",
    "Input",
    "K8sTrainingJob",
    "PreviousOutput",
    "PromoteModel",
    "ProvisionBatchAccount",
    "ProvisionFilesystem",
    "ProvisionPool",
    "ScaleToZero",
    "StageData",
    "SubmitBatchTask",
    "Train",
    "TrainingFailed",
    "VertexTrainingJob",
    "WaitForTask",
    "best_trial",
]

# Loaded on first use, so that the command line starts without Airflow.
_HOMES = {
    "DeleteFilesystem": "operators.filesystem",
    "Input": "operators.inputs",
    "K8sTrainingJob": "operators.kubernetes",
    "PreviousOutput": "operators.inputs",
    "PromoteModel": "operators.promotion",
    "ProvisionBatchAccount": "operators.account",
    "ProvisionFilesystem": "operators.filesystem",
    "ProvisionPool": "operators.pool",
    "ScaleToZero": "operators.pool",
    "StageData": "operators.staging",
    "SubmitBatchTask": "operators.batch",
    "Train": "operators.train",
    "TrainingFailed": "model.errors",
    "VertexTrainingJob": "operators.vertex",
    "WaitForTask": "sensors",
    "best_trial": "operators.trials",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(f"{__name__}.{_HOMES[name]}:{name}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
