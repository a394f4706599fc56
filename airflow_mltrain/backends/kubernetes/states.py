"""Puts what the cluster shows of a job into the words that all backends share."""

from dataclasses import replace

from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import Reason
from airflow_mltrain.model.status import Failure, JobRef, JobStatus, State

from .endings import failure_of
from .evictions import own_fault
from .objects import MAIN, K8sJob, Pod
from .view import Events
from .waits import wait_of

# Seconds past its grace period in which a healthy node has confirmed a pod's end.
_CONFIRMATION_TIME = 30


def is_over(job: K8sJob) -> bool:
    """Whether nothing of the job runs, or will. The pods show that a second before the Job does."""
    is_withdrawn = job.is_cancelled and job.spec.get("suspend")
    return not job.live_pods and bool(job.has_ended or job.outcome or is_withdrawn)


def status_of(job: K8sJob, events: Events) -> JobStatus:
    if not job.has_our_format:
        return replace(_by_conditions(job), clock_skew=events.clock_skew)
    status = JobStatus(_reference(job), State.RUNNING, job.created, clock_skew=events.clock_skew)
    started, ran = _start_and_run_seconds(job, status.now)
    status = replace(status, run_seconds=ran, started=started)
    if is_over(job):
        failure = failure_of(job, events)
        # A success that is stored in a bucket has its exact time there.
        if status.run_seconds is None and (failure or not job.notes.records):
            status = replace(status, run_seconds=_longest_possible_run(job, events))
        if failure:
            return replace(status, state=State.FAILED, failure=failure)
        return replace(status, state=State.SUCCEEDED, report_loss=_report_loss(job))
    leaving = [pod for pod in job.live_pods if pod.gone_by]
    if job.outcome or job.failing or job.is_cancelled or job.has_ended:
        return _stopping(status, leaving)
    if leaving:
        # The Job goes on, with a new pod once this one has ended.
        return replace(_stopping(status, leaving), state=State.RUNNING)
    if wait := wait_of(job, events):
        return replace(
            status,
            state=State.QUEUED,
            detail=wait.detail,
            failure=wait.failure or _repeat_of_an_eviction(job, status.now),
            queued_since=wait.since,
            queue_reason=wait.reason,
            has_nodes_coming=wait.has_nodes_coming,
            has_setup_log=any(pod.blocker for pod in job.pods),
        )
    pods = ", ".join(f"{pod.name} on {pod.spec.get('nodeName')}" for pod in job.live_pods[:4])
    return replace(status, detail=f"Running as {pods}." if pods else "")


def status_of_orphan(pod: Pod, clock_skew: float) -> JobStatus:
    """A pod whose Job was deleted still holds its node, and may still be training."""
    scope = {"namespace": pod.namespace}
    job = JobRef(scope, pod.job_name, pod.identity)
    status = JobStatus(job, State.STOPPING, pod.created, clock_skew=clock_skew)
    return _stopping(status, [pod] if pod.gone_by else [])


def _repeat_of_an_eviction(job: K8sJob, now: float) -> Failure | None:
    """Only for a replacement that still waits. One that trains may have found a larger node."""
    has_failed = any(pod.status.get("phase") == "Failed" for pod in job.pods)
    has_succeeded = any(pod.status.get("phase") == "Succeeded" for pod in job.pods)
    return own_fault(job, now) if has_failed and not has_succeeded else None


def _report_loss(job: K8sJob) -> str:
    """The launcher exits with 0 only once all is stored, so the Job's word is enough."""
    if not job.notes.launcher or any(pod.exit and not pod.exit.code for pod in job.pods):
        return ""
    return (
        "The job succeeded, but its pod was removed before Airflow had looked, and this result "
        "has none of its metrics. With storage=, they are in result.json there, which Airflow "
        "reads only from a bucket that it can open."
    )


def _reference(job: K8sJob) -> JobRef:
    scope = {"namespace": job.namespace}
    notes = job.notes.to_json() if job.has_our_format else {}
    return JobRef(scope, job.name, job.identity, job.expires, notes=notes)


def _by_conditions(job: K8sJob) -> JobStatus:
    """Of a later release's Job, only what Kubernetes itself says can be believed."""
    status = JobStatus(_reference(job), State.RUNNING, job.created)
    if job.live_pods or not job.has_ended:
        return replace(status, state=State.STOPPING) if job.failing else status
    if failed := job.failing:
        reason = Reason.CANCELLED if job.is_cancelled else Reason.LOST
        failure = Failure(reason, failed.get("message", "Kubernetes gives no reason."))
        return replace(status, state=State.FAILED, failure=failure)
    return replace(status, state=State.SUCCEEDED)


def _stopping(status: JobStatus, leaving: list[Pod]) -> JobStatus:
    status = replace(status, state=State.STOPPING, detail="Waiting for the pods to end.")
    if not leaving:
        return status
    pod = min(leaving, key=lambda pod: pod.gone_by or 0)
    why = (pod.disruption or {}).get("message", "It was deleted").rstrip(".")
    detail = f"Waiting for the pod {pod.name} to end. {why}."
    if pod.gone_by and status.now > pod.gone_by + _CONFIRMATION_TIME:
        detail = (
            f"The node {pod.spec.get('nodeName')} has not confirmed that the pod {pod.name} has "
            "ended, so it may still be training. If that machine is gone, delete its Node."
        )
    return replace(status, detail=detail, queued_since=pod.gone_by, queue_reason=Reason.LOST)


def _start_and_run_seconds(job: K8sJob, now: float) -> tuple[float | None, float | None]:
    """By the pods that are still there. The launcher's report also counts those that are gone."""
    spans = []
    for pod in job.pods:
        if (ended := pod.exit) and ended.started:
            spans.append((ended.started, ended.finished))
        elif started := pod.states("running").get(MAIN, {}).get("startedAt"):
            spans.append((clock.from_iso(started), now))
    if not spans:
        return None, None
    lengths = [max(0.0, end - start) for start, end in spans]
    return min(start for start, _ in spans), sum(lengths) if job.nodes == 1 else max(lengths)


def _longest_possible_run(job: K8sJob, events: Events) -> float | None:
    """For a Job whose pods were deleted. Counting too little would let retries pass `max_cost`."""
    if job.completed:
        return job.completed - min(events.times_of("Started", job), default=job.started)
    if not (failed := job.condition("Failed")):
        return None
    starts = events.times_of("Started", job)
    # Events expire, and then the Job's own start is all that is known.
    if not (starts or failed["reason"] == "PodFailurePolicy" or events.times_of("Killing", job)):
        return None
    return clock.from_iso(failed["lastTransitionTime"]) - min(starts, default=job.started)
