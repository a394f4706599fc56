"""The local backend as a target of `Train`."""

from typing import Annotated, Any, Unpack

from airflow_mltrain.config.connections import LOCAL
from airflow_mltrain.model.spec import Adapted

from . import arguments, types
from .training import TrainingOperator


class LocalTarget(TrainingOperator[str | None]):
    CLOUD = DEFAULT_CONN_ID = LOCAL
    CLOUD_ONLY = (*TrainingOperator.CLOUD_ONLY, "spot")

    def __init__(
        self,
        *,
        compute: Annotated[types.Given, types.Parse(arguments.pool_name)] = None,
        job_priority: types.Priority = None,
        **kwargs: Unpack[types.TrainingArguments],
    ) -> None:
        super().__init__(**kwargs)
        self.keep(locals())

    def adapt(self, given: dict[str, Any]) -> Adapted[str | None]:
        return {"placement": given.get("compute"), "conn_id": LOCAL}
