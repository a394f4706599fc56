"""One look at some of our Jobs, in a number of requests that does not grow with them."""

import itertools
from collections import defaultdict
from dataclasses import replace
from typing import Self

from msgspec import UNSET

from airflow_mltrain.model import clock
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.naming import KEY_LABEL

from . import survey
from .api import Api
from .objects import MAIN, K8sJob, Pod

_NOT_OF_THE_CLUSTER_ITSELF = "involvedObject.kind=Pod,source!=kubelet,source!=default-scheduler"


class ClusterView:
    def __init__(self, api: Api, labels: str, job_fields: str = "", pod_fields: str = "") -> None:
        # Jobs first: a pod that is newer than its Job's status misleads less than an older one.
        jobs = [job for job in map(K8sJob, api.list("jobs", labels, job_fields)) if job.is_ours]
        self._unclaimed = defaultdict(list)
        for pod in list_pods(api, labels, pod_fields):
            self._unclaimed[pod.job_uid].append(pod)
        self.jobs = [self._with_pods(job) for job in jobs]
        self.events = Events(api)

    @classmethod
    def complete(cls, api: Api, labels: str) -> Self:
        """Also find each Job that only its pods show: a brand-new one, or one that lost labels."""
        view = cls(api, labels)
        for uid, pods in list(view._unclaimed.items()):
            if (job := job_named(api, pods[0].job_name)) and job.uid == uid:
                view.jobs.append(view._with_pods(job))
        return view

    @classmethod
    def of_task(cls, api: Api, key: str) -> Self:
        """A complete one, in which each Job also knows what became of those before it."""
        view = cls.complete(api, f"{KEY_LABEL}={key}")
        view.jobs = [replace(job, earlier_pods=view._pods_before(job)) for job in view.jobs]
        return view

    def orphans(self) -> list[Pod]:
        """In a complete one: pods that outlive their Job, as for a while after it is deleted."""
        return [pod for pods in self._unclaimed.values() for pod in pods if not pod.has_ended]

    def _pods_before(self, job: K8sJob) -> tuple[Pod, ...]:
        own = job.identity
        return tuple(
            pod
            for other in self.jobs
            if (it := other.identity).generation == own.generation and it.sequence < own.sequence
            for pod in other.pods
        )

    def _with_pods(self, job: K8sJob) -> K8sJob:
        return replace(job, pods=tuple(self._unclaimed.pop(job.uid, ())))


def job_named(api: Api, name: str) -> K8sJob | None:
    """Without its pods. It is a list, since the Role may not get a Job."""
    return next(map(K8sJob, api.list("jobs", fields=f"metadata.name={name}")), None)


def list_pods(api: Api, labels: str, fields: str = "") -> list[Pod]:
    """Oldest first."""
    pods = map(Pod, api.list("pods", labels, fields))
    return sorted((pod for pod in pods if pod.is_ours), key=lambda pod: pod.created)


class Events:
    """The namespace's events of a few kinds, each kind fetched once and only if it is asked for."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._fetched: dict[str, dict[str, list[Json]]] = {}

    @property
    def clock_skew(self) -> float:
        return self._api.skew.seconds

    def of_job(self, job: K8sJob) -> list[Json]:
        return self._by_object("involvedObject.kind=Job").get(job.uid, [])

    def warnings(self, pod: Pod) -> list[Json]:
        return self._by_object("involvedObject.kind=Pod,type=Warning").get(pod.uid, [])

    def of_autoscalers(self, pod: Pod) -> list[Json]:
        """With some others, since a selector can only leave out."""
        return self._by_object(_NOT_OF_THE_CLUSTER_ITSELF).get(pod.uid, [])

    def shortage(self, job: K8sJob) -> str:
        notes = job.notes
        spot = None if notes.spot is UNSET else notes.spot
        return survey.shortage(self._api, notes.gpu_type or None, spot)

    def times_of(self, reason: str, job: K8sJob) -> list[float]:
        """When a kubelet `Started`, or was `Killing`, the training in one of the Job's pods."""
        times = (
            clock.from_iso(event["metadata"]["creationTimestamp"])
            for event in itertools.chain(*self._of_trainings(reason).values())
            if event["involvedObject"]["name"].startswith(f"{job.name}-")
        )
        return [time for time in times if time >= job.created]

    def was_told_to_stop(self, pod: Pod) -> bool:
        """A kubelet says `Killing` only of a container that is still running."""
        return pod.uid in self._of_trainings("Killing")

    def of_training(self, pod: str) -> set[str]:
        """Which of `Started` and `Killing` a kubelet said of the training in a pod that is gone."""
        return {
            event["reason"]
            for reason in ("Started", "Killing")
            for event in itertools.chain(*self._of_trainings(reason).values())
            if event["involvedObject"]["name"] == pod
        }

    def pods_created(self, job: K8sJob) -> set[str]:
        """Those whose first event has not expired, and so none of their later ones."""
        created = (each for each in self.of_job(job) if each["reason"] == "SuccessfulCreate")
        return {each["message"].rpartition(" ")[2] for each in created}

    def _of_trainings(self, reason: str) -> dict[str, list[Json]]:
        fields = f"involvedObject.fieldPath=spec.containers{{{MAIN}}},reason={reason}"
        return self._by_object(fields)

    def _by_object(self, fields: str) -> dict[str, list[Json]]:
        if fields not in self._fetched:
            by_uid = defaultdict(list)
            for event in sorted(self._api.list("events", fields=fields), key=_order):
                by_uid[event["involvedObject"].get("uid")].append({"message": "", **event})
            self._fetched[fields] = by_uid
        return self._fetched[fields]


def last_seen(event: Json) -> str:
    return str(event.get("lastTimestamp") or event["metadata"]["creationTimestamp"])


def _order(event: Json) -> tuple[str, str]:
    """Times are in whole seconds, so the order of writing breaks ties."""
    return last_seen(event), event["metadata"]["resourceVersion"].zfill(20)
