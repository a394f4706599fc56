"""Our Jobs and pods as the API server gives them, and the facts that we read from them."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import UNSET, UnsetType

from airflow_mltrain.launcher.protocol.report import Report
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import Reason
from airflow_mltrain.model.formats import Format, Json, Unreadable
from airflow_mltrain.model.naming import JobIdentity, is_ours
from airflow_mltrain.model.views import At, View, moment

from .termination import read_report

MAIN = "main"
"""The name of the container that trains."""
RANK_ANNOTATION = "batch.kubernetes.io/job-completion-index"
JOB_NAME_LABEL = "batch.kubernetes.io/job-name"
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
NOTES_ANNOTATION = "mltrain/notes"
CANCELLED_ANNOTATION = "mltrain/cancelled"
OUTCOME_ANNOTATION = "mltrain/outcome"
"""How the deciding pod's training ended, kept on the Job before we stop that pod's sidecars."""


class Notes(Format, frozen=True):
    """What a waiter needs to know of the spec. It has only the Job to go by."""

    launcher: bool = False
    limit_reason: Reason = Reason.DEADLINE
    records: str | UnsetType = UNSET
    storage_conn_id: str | UnsetType | None = UNSET
    gpu_type: str | UnsetType = UNSET
    spot: bool | UnsetType = UNSET


class _Object(View):
    name = At("metadata.name", str)
    namespace = At("metadata.namespace", str)
    uid = At("metadata.uid", str)
    created = At("metadata.creationTimestamp", clock.from_iso)
    labels = At("metadata.labels", dict[str, str], {})
    annotations = At("metadata.annotations", dict[str, str], {})
    spec = At("spec", dict[str, Any])
    status = At("status", dict[str, Any], {})

    @property
    def job_name(self) -> str:
        return self.name

    @property
    def is_ours(self) -> bool:
        return is_ours(self.job_name, self.labels)

    @property
    def identity(self) -> JobIdentity:
        return JobIdentity.read(self.job_name, self.labels)

    def condition(self, kind: str, status: str = "True") -> Json | None:
        conditions = self.status.get("conditions", [])
        return next((c for c in conditions if (c["type"], c["status"]) == (kind, status)), None)


class Exit(msgspec.Struct, frozen=True):
    """How a training's container ended."""

    rank: int
    code: int
    reason: str
    message: str
    started: float | None
    finished: float

    @property
    def report(self) -> Report | None:
        return read_report(self.message)


class Pod(_Object):
    gone_by = At("metadata.deletionTimestamp", moment)
    """For a pod that is being deleted, the end of its grace period."""

    @property
    def job_name(self) -> str:
        return self.labels.get(JOB_NAME_LABEL, self.name)

    @property
    def job_uid(self) -> str:
        return str(self.labels.get("batch.kubernetes.io/controller-uid"))

    @property
    def rank(self) -> int:
        return int(self.annotations.get(RANK_ANNOTATION, 0))

    @property
    def has_ended(self) -> bool:
        return self.status.get("phase") in ("Succeeded", "Failed")

    @property
    def disruption(self) -> Json | None:
        return self.condition("DisruptionTarget")

    @property
    def was_stopped(self) -> bool:
        """Whether something ended the pod from outside. A kubelet that does so gives a reason."""
        return bool(self.disruption or self.gone_by or self.status.get("reason"))

    @property
    def has_started(self) -> bool:
        return bool(self.states("running").keys() & {MAIN} or self.exit)

    @property
    def sidecars(self) -> set[str]:
        """The native ones, which the node itself stops."""
        inits = self.spec.get("initContainers", [])
        return {each["name"] for each in inits if each.get("restartPolicy") == "Always"}

    @property
    def blocker(self) -> str | None:
        """The init container or sidecar that has run, and yet keeps the trainer from starting."""
        if self.states("running").keys() & {MAIN} or ((ended := self.exit) and ended.started):
            return None
        for each in self.status.get("initContainerStatuses", []):
            state = each.get("state", {})
            if each["name"] in self.sidecars and self.has_ended:
                continue
            if each["name"] in self.sidecars:
                is_through = "running" in state and each.get("started", True)
            else:
                is_through = state.get("terminated", {}).get("exitCode") == 0
            if not is_through:
                has_run = "waiting" not in state or each.get("restartCount")
                return str(each["name"]) if has_run else None
        return None

    @property
    def has_injected_sidecar(self) -> bool:
        """Whether an ordinary container still runs beside the trainer's."""
        running = self._states(self.status.get("containerStatuses", []), "running")
        return not self.has_ended and bool(running.keys() - {MAIN})

    @property
    def exit(self) -> Exit | None:
        if not (ended := self.states("terminated").get(MAIN)):
            return None
        # A container that never started has no times, or those of 1970.
        started, finished = (
            max(clock.from_iso(ended[key]), 0) if ended.get(key) else 0
            for key in ("startedAt", "finishedAt")
        )
        reason, message = ended.get("reason", ""), ended.get("message", "")
        return Exit(
            self.rank, ended["exitCode"], reason, message, started or None, finished or self.created
        )

    def states(self, state: str) -> dict[str, Json]:
        """By name, the containers that are `waiting`, `running` or `terminated`."""
        status = self.status
        containers = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
        return self._states(containers, state)

    @staticmethod
    def _states(containers: list[Json], state: str) -> dict[str, Json]:
        return {c["name"]: c["state"][state] for c in containers if state in c.get("state", {})}


@dataclass(frozen=True)
class K8sJob(_Object):
    pods: tuple[Pod, ...] = ()
    """Oldest first."""
    earlier_pods: tuple[Pod, ...] = ()
    """Those of the jobs that this one took over from, where they were looked up with it."""

    nodes = At("spec.completions", int, 1)
    completed = At("status.completionTime", moment)

    @property
    def submitted_as(self) -> JobIdentity:
        """By the labels for its pods, which unlike its own cannot be changed."""
        return JobIdentity.read(self.name, self.spec["template"]["metadata"].get("labels", {}))

    @property
    def has_our_format(self) -> bool:
        """Whether its annotations and containers mean what they do in this release."""
        return not self.submitted_as.unreadable

    @property
    def config_maps(self) -> set[str]:
        """Those that its pods mount as whole volumes."""
        volumes = self.spec["template"]["spec"].get("volumes", [])
        return {each["configMap"]["name"] for each in volumes if "configMap" in each}

    @property
    def notes(self) -> Notes:
        with suppress(Unreadable):
            return Notes.read(self.annotations.get(NOTES_ANNOTATION))
        return Notes()

    @property
    def is_cancelled(self) -> bool:
        return CANCELLED_ANNOTATION in self.annotations

    @property
    def failing(self) -> Json | None:
        """`FailureTarget` comes while pods may still run, and `Failed` after."""
        return self.condition("Failed") or self.condition("FailureTarget")

    @property
    def has_ended(self) -> bool:
        return bool(self.condition("Complete") or self.condition("Failed"))

    @property
    def started(self) -> float:
        return clock.from_iso(text) if (text := self.status.get("startTime")) else self.created

    @property
    def expires(self) -> float | None:
        """None while a queue holds the Job back, since its deadline starts only after that."""
        seconds = self.spec.get("activeDeadlineSeconds")
        if self.spec.get("suspend") or seconds is None:
            return None
        return self.started + int(seconds)

    @property
    def memory_limit(self) -> str | None:
        containers = self.spec["template"]["spec"]["containers"]
        main = next(each for each in containers if each["name"] == MAIN)
        limit: str | None = main.get("resources", {}).get("limits", {}).get("memory")
        return limit

    @property
    def live_pods(self) -> list[Pod]:
        return [pod for pod in self.pods if not pod.has_ended]

    @property
    def report(self) -> Report | None:
        """The launcher's termination message: the deciding one, or else the latest."""
        if outcome := self.outcome:
            return outcome.report
        exits = [ended for pod in self.pods if (ended := pod.exit)]
        return max(exits, key=lambda each: each.finished).report if exits else None

    @property
    def outcome(self) -> Exit | None:
        """The exit that decides the job, once there is one: the first failure, or rank 0's.

        The exit of a pod that was told to stop decides nothing.
        """
        if kept := self.annotations.get(OUTCOME_ANNOTATION):
            return msgspec.convert(json.loads(kept), Exit)
        exits = [ended for pod in self.pods if not pod.was_stopped and (ended := pod.exit)]
        if failures := [each for each in exits if each.code]:
            return min(failures, key=lambda each: (each.finished, _is_an_echo(each), each.rank))
        if len({each.rank for each in exits}) == self.nodes:
            return min(exits, key=lambda each: each.rank)
        return None


def _is_an_echo(ended: Exit) -> bool:
    """Whether this rank only stopped because another had failed. Times are in whole seconds."""
    return (report := ended.report) is not None and report.rank != ended.rank
