"""Why a job is not running yet, and whether waiting can help."""

import itertools
import re
from dataclasses import dataclass
from decimal import Decimal

from kubernetes.utils.quantity import parse_quantity

from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import Reason
from airflow_mltrain.model.status import Failure

from .objects import QUEUE_LABEL, K8sJob, Pod
from .view import Events, last_seen

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff")
_NO_SUCH_IMAGE = re.compile(
    r"not found|manifest unknown|does not exist|unauthorized|denied|403 forbidden"
    r"|no match for platform",
    re.IGNORECASE,
)
_MISSING = re.compile(r'(?:secret|configmap|persistentvolumeclaim) "([^"]+)" not found')
_REFUSAL = re.compile(r"is forbidden|denied the request|is invalid")
_PASSING_REFUSAL = re.compile(r"status unknown for quota|being terminated")
_OVER_QUOTA = re.compile(r"exceeded quota: .*requested: (\S+), used: \S+, limited: (\S+)")
# The cluster autoscaler's words, and then Karpenter's.
_ADDS = ("TriggeredScaleUp", "Nominated")
_ADDS_NONE = ("FailedScaleUp", "NotTriggerScaleUp", "FailedScheduling")
_LONGEST_SCALE_UP = 1200.0
"""Both give up on a node after 15 minutes, and need not tell the pod."""

_SECURITY_ADVICE = (
    "Run as a user other than root, with security_context={'runAsUser': 1000, 'fsGroup': 1000}."
)
_AMOUNTS_ADVICE = "Set cpus, cpu_limit, memory and memory_limit: this namespace asks for them."


@dataclass(frozen=True)
class Holdup:
    detail: str
    since: float | None
    reason: Reason = Reason.NO_CAPACITY
    failure: Failure | None = None
    """Set if no wait can help."""
    has_nodes_coming: bool = False


def _hopeless(reason: Reason, words: str, advice: str | None = None) -> Holdup:
    return Holdup(words, None, reason, Failure(reason, words, retryable=False, advice=advice))


def wait_of(job: K8sJob, events: Events) -> Holdup | None:
    """Give None if every rank has started."""
    if job.spec.get("suspend"):
        held = job.condition("Suspended")
        since = clock.from_iso(held["lastTransitionTime"]) if held else job.created
        queue = job.labels.get(QUEUE_LABEL)
        if not queue:
            return Holdup("The Job is suspended.", since)
        return Holdup(
            f"Waiting for Kueue to admit the Job from the queue {queue!r}.", since, Reason.QUOTA
        )
    pods = [pod for pod in job.pods if not (pod.has_ended and pod.was_stopped)]
    waits = [_pod_wait(job, pod, events) for pod in pods if not pod.has_started]
    if len(pods) + job.status.get("succeeded", 0) < job.nodes:
        waits.append(_creation_wait(job, events))
    return min(waits, key=_rank, default=None)


def _rank(wait: Holdup) -> tuple[bool, bool, float]:
    """The most telling comes first: no hope, then no node in sight, then the longest wait."""
    lacks_a_node = wait.reason in (Reason.NO_CAPACITY, Reason.QUOTA) and not wait.has_nodes_coming
    return not wait.failure, not (lacks_a_node and wait.since), wait.since or 1e18


def _creation_wait(job: K8sJob, events: Events) -> Holdup:
    """A pod that admission refuses leaves no trace but an event."""
    tries = [e for e in events.of_job(job) if e["reason"] in ("FailedCreate", "SuccessfulCreate")]
    refusals = list(itertools.takewhile(lambda e: e["reason"] == "FailedCreate", reversed(tries)))
    if not refusals:
        # This may be the pause before a replacement, late in a long job, so it is not timed.
        return Holdup("Waiting for Kubernetes to create the pod.", None)
    since = min(clock.from_iso(event["metadata"]["creationTimestamp"]) for event in refusals)
    # Each try has a new pod name, and a detail is logged whenever it changes.
    words = re.sub(r'^.*?Error creating: (pods? "[^"]*" )?', "", refusals[0]["message"], flags=re.I)
    words = f"The pod {words}" if words.startswith("is ") else words
    if over := _OVER_QUOTA.search(words):
        wanted, allowed = map(_amounts, over.groups())
        # The ranks start together or not at all, and those that fit hold their nodes meanwhile.
        for name, amount in wanted.items():
            if name in allowed and (total := amount * job.nodes) > allowed[name]:
                need = f"The {job.nodes} nodes need {name}={total.normalize():f} together. "
                return _hopeless(Reason.QUOTA, need + words if job.nodes > 1 else words)
        return Holdup(words, since, Reason.QUOTA)
    if "failed quota" in words:
        return _hopeless(Reason.QUOTA, words, _AMOUNTS_ADVICE)
    if "violates PodSecurity" in words:
        return _hopeless(Reason.SETUP_FAILED, words, _SECURITY_ADVICE)
    if _REFUSAL.search(words) and not _PASSING_REFUSAL.search(words):
        advice = "Change the arguments that the cluster objects to. `mltrain render` shows the Job."
        return _hopeless(Reason.SETUP_FAILED, words, advice)
    return Holdup(words, since, Reason.SETUP_FAILED)


def _amounts(text: str) -> dict[str, Decimal]:
    pairs = (pair.partition("=") for pair in text.split(","))
    return {name: parse_quantity(amount) for name, _, amount in pairs}


def _pod_wait(job: K8sJob, pod: Pod, events: Events) -> Holdup:
    if not pod.spec.get("nodeName"):
        return _scheduling_wait(job, pod, events)
    warnings = events.warnings(pod)
    for name, state in pod.states("waiting").items():
        reason, words = state.get("reason", ""), state.get("message", "")
        if reason == "CrashLoopBackOff":
            detail = f"The sidecar {name!r} keeps ending, so the training cannot start."
            return Holdup(detail, pod.created, Reason.SETUP_FAILED)
        if reason in ("InvalidImageName", "ErrImageNeverPull"):
            return _hopeless(Reason.IMAGE_PULL, words)
        if reason in _PULL_FAILURES:
            # While backing off, a kubelet before 1.32 gives the cause only in an event.
            causes = [e["message"] for e in warnings if "to pull" in e.get("message", "")]
            words = causes[-1] if causes else words
            if "no space left on device" in words:
                return Holdup(words, pod.created, Reason.STORAGE)
            if _NO_SUCH_IMAGE.search(words):
                return _hopeless(Reason.IMAGE_PULL, words)
            return Holdup(words, pod.created, Reason.IMAGE_PULL)
        if reason == "CreateContainerConfigError" and "runAsNonRoot" in words:
            return _hopeless(Reason.SETUP_FAILED, words, _SECURITY_ADVICE)
        if reason == "CreateContainerConfigError" and "couldn't find key" in words:
            return _hopeless(Reason.SETUP_FAILED, words, "Add the key to that Secret.")
        if reason.startswith("CreateContainer"):
            return _missing(job, pod, words) or Holdup(words, pod.created, Reason.SETUP_FAILED)
    # A warning stays after its cause has gone, so what runs comes first.
    if blocker := pod.blocker:
        detail = f"Waiting for the init container {blocker!r} to end."
        if blocker in pod.sidecars:
            detail = f"Waiting for the sidecar {blocker!r} to finish starting."
        return Holdup(detail, pod.created, Reason.SETUP_FAILED)
    has_network = pod.condition("PodReadyToStartContainers")
    if warnings and warnings[-1]["reason"] == "FailedCreatePodSandBox" and not has_network:
        # Such as a subnet with no address left. Each try has a new id.
        return Holdup(re.sub(r' "[0-9a-f]{64}"', "", warnings[-1]["message"]), pod.created)
    if warnings and warnings[-1]["reason"] in ("FailedMount", "FailedAttachVolume"):
        words = warnings[-1]["message"]
        return _missing(job, pod, words) or Holdup(words, pod.created, Reason.STORAGE)
    return _starting(pod)


def _starting(pod: Pod) -> Holdup:
    detail = f"Pulling the image and starting on the node {pod.spec['nodeName']}."
    return Holdup(detail, pod.created, Reason.IMAGE_PULL)


def _scheduling_wait(job: K8sJob, pod: Pod, events: Events) -> Holdup:
    """No room now is no failure: an autoscaler takes exactly this as its cue to add a node."""
    if not (words := (pod.condition("PodScheduled", "False") or {}).get("message")):
        return Holdup("Waiting for the scheduler.", pod.created)
    if missing := _missing(job, pod, words):
        return missing
    reason = Reason.STORAGE if "unbound immediate" in words else Reason.NO_CAPACITY
    words = words.partition(" preemption:")[0]
    said = [it for it in events.of_autoscalers(pod) if it["reason"] in (*_ADDS, *_ADDS_NONE)]
    if said and said[-1]["reason"] in _ADDS:
        age = clock.now() + events.clock_skew - clock.from_iso(last_seen(said[-1]))
        if age < _LONGEST_SCALE_UP:
            words += " The autoscaler is adding a node."
            return Holdup(words, pod.created, reason, has_nodes_coming=True)
    if causes := [it["message"] for it in said if it["reason"] == "FailedScaleUp"]:
        words += f" The autoscaler says: {causes[-1]}"
        reason = Reason.QUOTA if "quota" in causes[-1].lower() else reason
    return Holdup(f"{words} {events.shortage(job)}".strip(), pod.created, reason)


def _missing(job: K8sJob, pod: Pod, words: str) -> Holdup | None:
    if not (found := _MISSING.search(words)):
        return None
    # What the Job owns comes just after it, or with the repair of a submit that died.
    if found[1].startswith((f"{job.name}-", "mltrain-lustre-")):
        return _starting(pod) if pod.spec.get("nodeName") else Holdup(words, pod.created)
    reason = Reason.STORAGE if found[0].startswith("persistent") else Reason.SETUP_FAILED
    namespace = job.namespace
    return _hopeless(reason, found[0], f"Create {found[1]!r} in the namespace {namespace!r}.")
