"""Tells the run of a task's progress, from a worker or from the triggerer."""

import logging
from collections.abc import Callable
from functools import cached_property
from typing import Literal

from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import Refused, Unavailable
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.spec import JobSpec
from airflow_mltrain.storage.mlflow import Mlflow, milliseconds

from . import entries
from .run import Tracked, joining

log = logging.getLogger(__name__)

Status = Literal["FINISHED", "FAILED", "KILLED"]

# A server that hangs holds one of the triggerer's few threads, so it is soon left and seldom asked.
_TIMEOUT = 10.0
_INTERVAL = 30.0
_INTERVAL_WHILE_DOWN = 300.0


class Tracker:
    def __init__(self, tracked: Tracked) -> None:
        self.tracked = tracked
        self.latest: Json | None = None
        """The last progress that it saw."""
        self._run: Json | None = None
        self._next_look = 0.0
        self._is_behind = self._has_ended = self._may_pass = False
        self._trouble = ""

    @property
    def has_run(self) -> bool:
        return self._run is not None

    @cached_property
    def server(self) -> Mlflow:
        """It asks the server nothing, and refuses a connection that cannot be right."""
        return Mlflow(self.tracked.conn_id, "tracking_conn_id", _TIMEOUT)

    def join(self, spec: JobSpec) -> JobSpec:
        """Before a submit."""
        if not self._run and clock.now() >= self._next_look:
            self._attempt(self._begin)
        if "server" not in vars(self):
            return spec
        info = self._run["info"] if self._run else {}
        names = {"MLFLOW_RUN_ID": "run_id", "MLFLOW_EXPERIMENT_ID": "experiment_id"}
        return joining(spec, self.server, {name: info[key] for name, key in names.items() if info})

    def see(self, progress: Json | None) -> Json | None:
        """Give the progress with a link to the run."""
        if progress:
            self.latest, self._is_behind = progress, bool(progress["job"])
        if self._is_behind and not self._has_ended and clock.now() >= self._next_look:
            self._is_behind = not self._attempt(self._send_curves)
        if not (progress and self._run):
            return progress
        return progress | {"mlflow_url": self.server.page_of(self._run)}

    def repeat(self, run_id: str | None) -> None:
        """For a cache hit, whose run is that of the training."""
        self._has_ended = True
        if run_id:
            self._attempt(lambda: setattr(self, "_run", self.server.run(run_id)))

    def end(self, status: Status, known: Json, patience: float = 0) -> None:
        """Send all that the run lacks. `known` adds to the last progress, as a result does."""
        if self._has_ended:
            return
        self._has_ended, give_up = True, clock.now() + patience
        known = {**(self.latest or {}), **known}
        while not self._attempt(lambda: self._finish(status, known)):
            if not self._may_pass or clock.now() >= give_up:
                return
            clock.sleep(min(5.0, patience))

    def with_run(self, result: Json) -> Json:
        warning = f"MLflow lacks the end of this training. {self._trouble}"
        warnings = [*result.get("warnings", ()), *[warning] * bool(self._trouble)]
        run_id = self._run["info"]["run_id"] if self._run else None
        return result | {"mlflow_run_id": run_id, "warnings": warnings}

    def _attempt(self, step: Callable[[], object]) -> bool:
        try:
            step()
        except Exception as error:
            if not self._trouble:
                is_known = isinstance(error, Refused | Unavailable)
                log.warning("The training goes on without MLflow. %s", error, exc_info=not is_known)
            self._trouble, self._may_pass = str(error), isinstance(error, Unavailable)
            self._next_look = clock.now() + _INTERVAL_WHILE_DOWN
            return False
        self._trouble, self._next_look = "", clock.now() + _INTERVAL
        return True

    def _fresh_run(self) -> Json:
        server, it = self.server, self.tracked
        known = self._run and server.run(self._run["info"]["run_id"])
        experiment = it.experiment or server.experiment or it.dag_id
        self._run = known or server.run_for(it.name, experiment, it.owner, it.tags)
        return self._run

    def _begin(self) -> None:
        if (run := self._fresh_run())["info"]["status"] in ("FAILED", "KILLED"):
            self.server.send("runs/update", run_id=run["info"]["run_id"], status="RUNNING")

    def _send_curves(self) -> None:
        run, known = self._fresh_run(), self.latest or {}
        metrics = entries.new_metrics(run, known, is_final=False)
        self._log(run, metrics=metrics, tags=entries.new_tags(run, known))

    def _finish(self, status: Status, known: Json) -> None:
        run = self._fresh_run()
        # A retry's script would fail on a param that it logs in another spelling.
        params = [] if known.get("is_retried") else entries.new_params(run, known)
        metrics = entries.new_metrics(run, known, is_final=True)
        self._log(run, metrics=metrics, params=params, tags=entries.new_tags(run, known))
        ended: Json = {"status": status, "end_time": milliseconds()}
        self.server.send("runs/update", run_id=run["info"]["run_id"], **ended)

    def _log(self, run: Json, **new: list[Json]) -> None:
        for batch in entries.batches(**new):
            self.server.send("runs/log-batch", run_id=run["info"]["run_id"], **batch)
