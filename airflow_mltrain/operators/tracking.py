"""The part of a training task that keeps its MLflow run in step."""

import contextlib
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from airflow.sdk import Context

from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import Refused, TrainingFailed
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.spec import JobSpec

from .base import generation, is_last_try, task_ref
from .failing import exceptions
from .following import JobFollower

if TYPE_CHECKING:
    from airflow_mltrain.lifecycle.tracking.tracker import Tracker
    from airflow_mltrain.lifecycle.waiting import Poller

PATIENCE_AT_THE_END = 60.0
"""Seconds for which a task whose job has ended waits for an MLflow that is down."""
_MARGIN = 30.0
"""Seconds before `execution_timeout` at which that wait ends."""


class TrackedOperator(JobFollower):
    tracking_conn_id: Any
    _tracking: "Tracker | None" = None

    def publish(self, progress: Json | None, context: Context) -> None:
        tracker = self._tracker(context)
        super().publish(tracker.see(progress) if tracker else progress, context)

    def poll_until_done(self, poller: "Poller", context: Context) -> Any:
        if tracker := self._tracker(context):
            poller.tracked = tracker.tracked
        return super().poll_until_done(poller, context)

    def resume_execution(
        self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context
    ) -> Any:
        with self._ending_the_run(context):
            return super().resume_execution(next_method, next_kwargs, context)

    @contextlib.contextmanager
    def _reporting(self, context: Context) -> Iterator[None]:
        with self._ending_the_run(context), super()._reporting(context):
            yield

    @contextlib.contextmanager
    def _ending_the_run(self, context: Context) -> Iterator[None]:
        try:
            yield
        except (Exception, exceptions.AirflowTaskTimeout) as error:
            self._end_run_by(error, context)
            raise

    def _tracker(self, context: Context) -> "Tracker | None":
        if self._tracking is None and self.tracking_conn_id:
            from airflow_mltrain.lifecycle.tracking.run import Tracked
            from airflow_mltrain.lifecycle.tracking.tracker import Tracker

            with contextlib.suppress(Refused):  # A task with a bad argument has no run.
                self._tracking = Tracker(
                    Tracked.of(task_ref(context), generation(context), self.arguments())
                )
        return self._tracking

    def _check_tracking(self, context: Context) -> None:
        """Only before the first job. Later, a refusal would cost a training."""
        from airflow_mltrain.lifecycle.waiting import looked_up

        if not generation(context).is_retry and (tracker := self._tracker(context)):
            looked_up(lambda: tracker.server)

    def _joining_the_run(self, spec: JobSpec, context: Context) -> JobSpec:
        return tracker.join(spec) if (tracker := self._tracker(context)) else spec

    def _with_run_ended(self, result: Json, context: Context) -> Json:
        if not (tracker := self._tracker(context)):
            return result
        has_link = tracker.has_run
        is_stopped = result["state"] == "stopped"
        known = result | {"failure": ""}
        left = (self.deadline(context) or math.inf) - clock.now() - _MARGIN
        tracker.end("KILLED" if is_stopped else "FINISHED", known, min(PATIENCE_AT_THE_END, left))
        if not has_link:
            self.publish(tracker.latest, context)
        return tracker.with_run(result)

    def _end_run_by(self, error: BaseException, context: Context) -> None:
        if tracker := self._tracker(context):
            failure = error if isinstance(error, TrainingFailed) else None
            may_retry = failure.retryable if failure else not isinstance(error, Refused)
            reason = failure.reason.value if failure else type(error).__name__
            known = {"failure": reason, "is_retried": may_retry and not is_last_try(context)}
            tracker.end("FAILED", known)

    def _end_killed_run(self) -> None:
        if self._tracking:
            self._tracking.end("KILLED", {"is_retried": True})
