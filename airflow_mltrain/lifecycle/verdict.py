"""Decides whether a job that has ended succeeded, and if not, says why and what to do."""

import json
from contextlib import suppress
from dataclasses import dataclass
from dataclasses import replace as replace_fields
from math import ceil

from msgspec.structs import replace

from airflow_mltrain.config.xcoms import storable
from airflow_mltrain.launcher.protocol.report import Report
from airflow_mltrain.model.errors import NEW_LEASE, Reason, TrainingFailed
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.naming import History
from airflow_mltrain.model.results import Result, best_of
from airflow_mltrain.model.status import Failure, JobStatus, State
from airflow_mltrain.model.terminal import only_colours

from .handle import JobHandle

# None of these may promise a checkpoint. Only the launcher knows, and says so in `Report.kept`.
ADVICE = {
    Reason.EXIT_CODE: "Fix what the log shows, then clear the task. To go on from a checkpoint "
    'after a change to the code or settings, set resume_mode="always".',
    Reason.OUT_OF_MEMORY: "Raise memory=, choose a larger machine, or use smaller batches.",
    Reason.PREEMPTED: "Raise max_preemptions= or retries=, or use nodes that are not spot.",
    Reason.NO_CAPACITY: "Ask for less, try another machine or region, or raise max_queue_time=.",
    Reason.QUOTA: "Have the quota raised, or ask for less.",
    Reason.UNREACHABLE: "Check each target's connection with mltrain doctor, and its service's "
    "status page.",
    Reason.IMAGE_PULL: "Check the image's name and tag, and the credentials for its registry.",
    Reason.SETUP_FAILED: "Fix the step that failed in setup=, requirements=, code= or the mounts.",
    Reason.STORAGE: "Check that the place exists, has room, and that the job may use it.",
    Reason.STALLED: "See where it hung, in the log. If it was only quiet, raise stall_timeout=.",
    Reason.DEADLINE: "Raise max_runtime=, or on a pool its lease=.",
    Reason.BUDGET: "Raise max_cost= and clear the task.",
    Reason.CANCELLED: "If nobody meant to stop it, clear the task.",
    Reason.LOST: "Clear the task to start it again.",
    Reason.STOPPED: "Nothing has failed. To train this trial to its end, clear its task alone.",
}
_NO_VALUE = (
    "The result lacks the function's return, which is only in result.json in the task's storage. "
    "Give storage= a bucket that Airflow can read, or return less."
)


@dataclass(frozen=True)
class Ending:
    """What the service and the launcher said about a job that is no longer live."""

    handle: JobHandle
    status: JobStatus | None
    """None if the service has forgotten the job."""
    report: Report | None
    """The latest of the generation, which may be from an earlier job."""
    least_seconds: float = 0.0
    """For how long it is known to have run, whatever those two say."""

    @property
    def failure(self) -> Failure | None:
        failure = self._first_cause()
        if failure and failure.reason is Reason.DEADLINE and self._used_up_budget:
            failure = replace(failure, reason=Reason.BUDGET, advice=None)
        if failure and failure.reason is Reason.BUDGET:
            return replace(failure, retryable=False)
        return failure

    def with_hold(self, from_the_log: str) -> "Ending":
        """Take the report with which a hold began, where the service has lost the later ones."""
        with suppress(ValueError):
            held = replace_fields(self, report=Report.from_json(from_the_log))
            if held.own_report and not self._is_held and self.failure:
                return held
        return self

    def failure_after(self, cancel_reason: Failure | None) -> Failure | None:
        """Why we stopped the job comes first, unless it had failed before."""
        return self.failure and ((not self._is_held and cancel_reason) or self.failure)

    @property
    def _is_held(self) -> bool:
        return self.own_report is not None and self.own_report.is_held

    def _first_cause(self) -> Failure | None:
        stored = self.report is not None and self.report.succeeded
        reported = self._reported_failure()
        if self._is_held:
            return reported
        if self.status is None:
            gone = Failure(Reason.LOST, "The service no longer knows it, and it left no result.")
            return None if stored else reported or gone
        if self.status.state is State.SUCCEEDED:
            if reported or stored or self.status.report_loss or not self.handle.needs_report:
                return reported
            return Failure(Reason.STORAGE, "It ended well, but its result.json could not be read.")
        given = self.status.failure or Failure(Reason.LOST, "The service gave no reason.")
        if reported and reported.reason in (Reason.DEADLINE, Reason.BUDGET):
            return reported
        if reported and reported.reason is given.reason:
            advice = reported.advice or given.advice
            given, reported = replace(given, advice=advice), replace(reported, advice=advice)
        # The service sees only the launcher's exit code, and the launcher knows what it meant.
        return reported if reported and given.reason is Reason.EXIT_CODE else given

    @property
    def own_report(self) -> Report | None:
        report = self.report
        return report if report and report.job == self.handle.job.identity.name else None

    @property
    def kept(self) -> str:
        """What of a failed job's work is stored, and where. It holds whoever names the reason."""
        return self.own_report.kept if self.own_report else ""

    def _reported_failure(self) -> Failure | None:
        if (report := self.own_report) is None or report.succeeded:
            return None
        reason = Reason(report.reason) if report.reason in ADVICE else Reason.EXIT_CODE
        return Failure(reason, report.message, report.retryable, report.advice)

    @property
    def _used_up_budget(self) -> bool:
        allowed = self.handle.budget_seconds
        return allowed is not None and self.run_seconds >= allowed - 1

    @property
    def run_seconds(self) -> float:
        """Of this job alone."""
        by_service = self.status.run_seconds if self.status else None
        by_launcher = self.own_report.run_seconds if self.own_report else 0.0
        return max(by_service or 0.0, by_launcher, self.least_seconds)

    @property
    def history(self) -> History:
        """What the generation has used up, with this job counted as preempted."""
        before = self.handle.job.identity.history
        if self.report and (self.own_report or self.report.succeeded):
            attempts = max(before.attempts, self.report.attempts)
        else:
            attempts = before.attempts + (self.run_seconds > 0)
        return History(
            attempts=attempts,
            billed_seconds=before.billed_seconds + ceil(self.run_seconds),
            preemptions=before.preemptions + max(1, attempts - before.attempts),
            run_seconds=before.run_seconds + ceil(self.run_seconds),
        )

    @property
    def result(self) -> Result:
        """With no time or cost, which are those of all the task's jobs."""
        handle = self.handle
        report = self.report if self.report and self.report.succeeded else None
        loss = [self.status.report_loss] if self.status and self.status.report_loss else []
        ranges = storable(report.metric_ranges if report else {})
        lacks = [_NO_VALUE] if report and report.has_value and not report.value else []
        return Result(
            value=storable(json.loads(report.value)) if report and report.value else None,
            output_uri=report.output_uri if report else handle.output_uri,
            output_is_checkpoint=report.output_is_checkpoint if report else False,
            output_files=report.output_files if report else 0,
            output_stored_at=report.output_stored_at if report else None,
            training_id=handle.job.identity.training_id,
            metrics=storable(report.metrics if report else {}),
            best_metrics=best_of(ranges),
            metric_ranges=ranges,
            attempts=max(1, self.history.attempts),
            map_index=handle.map_index,
            map_key=handle.map_key or None,
            target=handle.target.index if handle.target else None,
            inputs=report.inputs if report else {},
            env=handle.env,
            hyperparameters=handle.hyperparameters or {},
            labels=handle.labels,
            url=handle.job.url,
            warnings=storable(report.warnings + lacks if report else loss),
        )

    def as_stopped(self, metrics: Json) -> Result:
        """`metrics` are the last that were seen, for a launcher that had no time to report."""
        report = self.own_report
        ranges = storable(report.metric_ranges if report else {})
        return replace(
            self.result,
            state="stopped",
            output_uri=None,
            metrics=storable((report and report.metrics) or metrics),
            best_metrics=best_of(ranges),
            metric_ranges=ranges,
            inputs=report.inputs if report else {},
        )


def explain(handle: JobHandle, failure: Failure, log_tail: str, kept: str = "") -> TrainingFailed:
    parts = [f"Job {handle.job.identity.name} failed. {failure.message}".rstrip()]
    if log_tail.strip():
        lines = log_tail.strip("\n").split("\n")
        parts += ["The end of its log:", *(f"  | {line}" for line in lines)]
    if kept:
        parts.append(kept)
    if handle.job.url:
        parts.append(f"More: {handle.job.url}")
    advice = failure.advice or ADVICE[failure.reason]
    if handle.is_on_lease and NEW_LEASE not in advice:
        advice += f"\nIf ScaleToZero is no teardown and has run, the lease has ended. {NEW_LEASE}"
    error = TrainingFailed(failure.reason.value, "\n".join(parts), failure.retryable, advice)
    return with_advice(error)


def with_advice(error: TrainingFailed) -> TrainingFailed:
    """Give it the usual fix for its reason, if it has none, and make it fit for a terminal."""
    message, fix = only_colours(error.message), only_colours(error.fix or ADVICE[error.reason])
    return TrainingFailed(error.reason.value, message, error.retryable, fix)
