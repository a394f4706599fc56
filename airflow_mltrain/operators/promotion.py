"""`PromoteModel`."""

from typing import Annotated, Any, Unpack

from airflow.sdk import Context

from airflow_mltrain.config import settings
from airflow_mltrain.config.connections import LOCAL
from airflow_mltrain.model.directions import parse_direction
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.urls import played_locally

from . import arguments, offers, types
from .base import Operator
from .failing import exceptions, fails_fast
from .results import add_to_asset_events
from .types import Parse

_DECIDING = ("metric", "metrics", "alias")
"""Where one of these is rendered empty, its default would put another model in service."""


class PromoteModel(Operator):
    """Keeps a trained model as a version, and makes it the current one if it is better.

    It takes `to`, or `name` with `mlflow_conn_id`, or both. If the model is not promoted, the task
    is skipped, and so emits no asset event. It returns `id`, `uri`, `previous`, `metrics` and
    `mlflow_version`.

    :param training: A training's output, or what `best_trial` chose. To roll back, a version's ID.
    :param metric: What the two models are compared by. With none, the later logical date wins.
    :param mode: `"max"` or `"min"`, for a metric whose name does not tell.
    :param min_improvement: By how much, in the metric's own unit, the model must be better.
    :param metrics: Further figures of this model: a dict, or an evaluating task's output.
    :param force: Promote whatever the comparison says.
    :param to: A folder or a bucket URL, for `versions/ID/` and `current.json`.
    :param storage_conn_id: The connection for `to`, and for the training's output.
    :param source_conn_id: Another connection for the training's output.
    :param name: The registered model in MLflow.
    :param mlflow_conn_id: The connection to MLflow.
    :param alias: The alias to move. `"champion"` by default.
    :param conn_id: With `"local"`, a folder on this machine plays a bucket in `to`. Any other value
        names the compute's connection, and is not used.
    """

    ui_color = "#dff5e1"

    def __init__(
        self,
        *,
        training: Annotated[types.Dict, Parse(offers.training)],
        metric: types.Text = None,
        mode: Annotated[types.Given, Parse(parse_direction)] = None,
        min_improvement: Annotated[float | types.Given, Parse(offers.improvement)] = None,
        metrics: Annotated[types.Dict, Parse(offers.figures)] = None,
        force: types.Flag = None,
        to: types.WritableUrl = None,
        storage_conn_id: types.Text = None,
        source_conn_id: types.Text = None,
        name: Annotated[types.Given, Parse(offers.model_name)] = None,
        mlflow_conn_id: types.Text = None,
        alias: Annotated[types.Given, Parse(offers.alias)] = None,
        conn_id: Annotated[types.Given, Parse(arguments.conn_id)] = None,
        **kwargs: Unpack[types.AirflowArguments],
    ) -> None:
        super().__init__(**kwargs)
        # In `default_args`, these are a sensor's and a pod's.
        shared = kwargs.get("default_args") or {}
        mode = None if mode in ("poke", "reschedule") and mode == shared.get("mode") else mode
        name = None if not mlflow_conn_id and name == shared.get("name") else name
        self.keep(locals())
        fails_fast(offers.check)(vars(self))
        self._deciding = [each for each in _DECIDING if getattr(self, each) is not None]

    @fails_fast
    def execute(self, context: Context) -> Json:
        from airflow_mltrain.promotion.contest import Declined

        from .promoting import promote

        given = _as_played(written := self._given())
        if given.get("to") != written.get("to"):
            self.log.info("On conn_id=%r, %s plays %s.", LOCAL, given["to"], written["to"])
        outcome = promote(given, context)
        if isinstance(outcome, Declined):
            self.log.info("%s", outcome.why)  # Airflow logs a skip's reason only as a field.
            raise exceptions.AirflowSkipException(outcome.why)
        promotion = outcome.to_json()
        add_to_asset_events(promotion, context)
        return promotion

    def native_requests(self, context: Context) -> Json:
        from .promoting import render

        return render(_as_played(self._given()))

    def placeholder(self, context: Context) -> Json:
        from airflow_mltrain.promotion.formats import Promotion

        return Promotion(id="<id>", uri="<uri>", previous="<previous>", metrics={}).to_json()

    def _given(self) -> dict[str, Any]:
        offers.check(given := self.arguments())
        for name in (each for each in self._deciding if each not in given):
            fix = "See what its template or its task gave."
            raise BadArgument(name, None, "is empty once it is rendered.", fix)
        return given


def _as_played(given: dict[str, Any]) -> dict[str, Any]:
    if given.get("conn_id") == LOCAL and "to" in given:
        return given | {"to": played_locally(given["to"], settings.local_root())}
    return given
