"""The way into a job: `kubectl exec`, with the person's own credentials."""

import shlex

from airflow_mltrain.backends.base import WayIn
from airflow_mltrain.launcher.protocol.shell import script_in

from .delivery import WORK
from .objects import MAIN, K8sJob


def way_in(job: K8sJob, rank: int) -> WayIn | None:
    for pod in job.live_pods:
        if pod.rank == rank and MAIN in pod.states("running"):
            command = ["kubectl", "exec", "-it", "-n", pod.namespace, pod.name, "-c", MAIN, "--"]
            command += ["sh", script_in(WORK, rank)] if job.notes.launcher else ["sh"]
            needs = (
                "kubectl with this cluster as its context, the right to create pods/exec in the "
                f"namespace {pod.namespace}, and sh in the image"
            )
            return WayIn([shlex.join(command)], needs)
    return None
