"""`SubmitBatchTask`."""

from typing import Any, Unpack

from airflow_mltrain.model.spec import Adapted, Compute, Lease

from . import types
from .pool import DEFAULT_CONN_ID, conn_id_for
from .training import TrainingOperator


class SubmitBatchTask(TrainingOperator[Compute]):
    """Trains on an Azure Batch pool. It takes every training argument.

    :param compute: The output of `ProvisionPool`, or the name of a pool.
    """

    CLOUD = "azure_batch"
    DEFAULT_CONN_ID = DEFAULT_CONN_ID

    def __init__(
        self, *, compute: types.Compute, **kwargs: Unpack[types.TrainingArguments]
    ) -> None:
        super().__init__(**kwargs)
        self.keep(locals())

    def adapt(self, given: dict[str, Any]) -> Adapted[Compute]:
        compute = given["compute"]
        return {
            "placement": compute,
            "conn_id": conn_id_for(compute, given.get("conn_id")),
            "price": compute.price if isinstance(compute, Lease) else None,
        }
