"""The way into a job: Vertex AI's interactive shell, which is a page for each node."""

from airflow_mltrain.backends.base import WayIn
from airflow_mltrain.launcher.protocol.plan import PLAN_VARIABLE
from airflow_mltrain.launcher.protocol.shell import script_in
from airflow_mltrain.model.errors import Refused

from .jobs import Message
from .node import WORK_DIR

_NEEDS = (
    "bash in the image, a region that has interactive shells, and a browser that is signed in with "
    "the permissions at https://cloud.google.com/vertex-ai/docs/training/"
    "monitor-debug-interactive-shell"
)


def way_in(job: Message, rank: int) -> WayIn | None:
    if not job.job_spec.enable_web_access:
        raise Refused(
            f"{job.display_name} was made without Vertex AI's interactive shell, which cannot be "
            "turned on later.",
            'For the next job, set keep_on_failure=, or overrides={"jobSpec": {"enableWebAccess": '
            "True}}.",
        )
    node = f"workerpool1-{rank - 1}" if rank else "workerpool0-0"
    if not (address := job.web_access_uris.get(node)):
        return None
    pool = job.job_spec.worker_pool_specs[0]
    variables = [*pool.container_spec.env, *pool.python_package_spec.env]
    has_launcher = any(each.name == PLAN_VARIABLE for each in variables)
    page = f"https://{address.removeprefix('https://')}"
    return WayIn([page, *[f"sh {script_in(WORK_DIR, rank)}"] * has_launcher], _NEEDS)
