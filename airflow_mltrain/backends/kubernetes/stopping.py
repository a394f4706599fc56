"""Stops Jobs and pods by their deadlines, which leaves their logs and states to be read."""

import json
from collections.abc import Iterable

from msgspec import to_builtins

from .api import Api
from .objects import CANCELLED_ANNOTATION, OUTCOME_ANNOTATION, K8sJob, Pod


def cancel_job(api: Api, job: K8sJob) -> None:
    """End the Job by its deadline. Unlike a deleted Job, it then shows when its pods are gone."""
    # A suspended Job has no deadline. With no parallelism it gets no pod when it is let go.
    spec = {"activeDeadlineSeconds": 1, "parallelism": 0, "suspend": False}
    api.patch(
        "jobs", job.json, {"metadata": {"annotations": {CANCELLED_ANNOTATION: ""}}, "spec": spec}
    )


def stop_sidecars(api: Api, job: K8sJob) -> None:
    """A container that a webhook added keeps the pod, and its GPUs, after the training ends."""
    held = [pod for pod in job.pods if pod.exit and pod.has_injected_sidecar and not pod.gone_by]
    if not held or not job.has_our_format or not (outcome := job.outcome):
        return
    # Kubernetes will call the Job failed, and delete its other pods.
    if OUTCOME_ANNOTATION not in job.annotations:
        annotations = {OUTCOME_ANNOTATION: json.dumps(to_builtins(outcome))}
        api.patch("jobs", job.json, {"metadata": {"annotations": annotations}})
    for pod in sorted(held, key=lambda pod: pod.rank != outcome.rank):
        stop_pod(api, pod)


def stop_pod(api: Api, pod: Pod) -> None:
    """Have the kubelet end it. Unlike a deleted pod, it keeps its log."""
    if not pod.gone_by and pod.spec.get("activeDeadlineSeconds") != 1:
        api.patch("pods", pod.json, {"spec": {"activeDeadlineSeconds": 1}})


def discard_cancelled(api: Api, jobs: Iterable[K8sJob]) -> None:
    """Have the cluster delete them now. One that still has a pod has a log, and is kept."""
    for job in jobs:
        if job.has_our_format and job.is_cancelled and job.has_ended and not job.pods:
            api.patch("jobs", job.json, {"spec": {"ttlSecondsAfterFinished": 0}})
