"""`SpoolTrainingJob`."""

from typing import Any, Unpack

from airflow_mltrain.model.spec import Adapted
from airflow_mltrain.operators import types
from airflow_mltrain.operators.training import TrainingOperator

from .placement import Placement


class SpoolTrainingJob(TrainingOperator[Placement]):
    """Trains as a job in a spool folder. It takes every training argument.

    :param partition: The partition to run in. `"main"` by default.
    """

    CLOUD = "spool"
    DEFAULT_CONN_ID = "spool_default"
    CLOUD_ONLY = (*TrainingOperator.CLOUD_ONLY, "partition")

    def __init__(
        self, *, partition: types.Text = None, **kwargs: Unpack[types.TrainingArguments]
    ) -> None:
        super().__init__(**kwargs)
        self.keep(locals())

    def adapt(self, given: dict[str, Any]) -> Adapted[Placement]:
        return {"placement": Placement(given.get("partition", "main"))}
