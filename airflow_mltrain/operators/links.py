"""The buttons on a training task's page in Airflow."""

import logging
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import quote

from airflow.sdk import BaseOperatorLink, Context

from airflow_mltrain.backends import job_page
from airflow_mltrain.config import xcoms
from airflow_mltrain.model.formats import Json
from airflow_mltrain.storage.consoles import output_page

if TYPE_CHECKING:
    from airflow_mltrain.lifecycle.handle import JobHandle

log = logging.getLogger(__name__)


class _StoredLink(BaseOperatorLink):
    """Airflow shows what is in the link's XCom, and itself fills that only as a task ends."""

    name: ClassVar[str]

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return str(xcoms.pull(ti_key, self.xcom_key) or "")


class ConsoleLink(_StoredLink):
    name = "Cloud console"


class OutputLink(_StoredLink):
    name = "Output"


class TrainingLink(_StoredLink):
    name = "Training"


LINKS = (ConsoleLink(), OutputLink(), TrainingLink())


def publish_links(handle: "JobHandle", context: Context) -> None:
    """Make the buttons work from now on, however the task ends."""
    _publish(handle.backend, handle.job.url, handle.output_uri, context)


def publish_links_of(progress: Json, context: Context) -> None:
    """For a task that ends with no job to follow, or whose output has been copied since."""
    if progress["job"]:
        _publish(progress["backend"], progress.get("url"), progress.get("output_uri"), context)


def _publish(backend: str, job_url: str | None, output_uri: str | None, context: Context) -> None:
    task = context["ti"]
    urls = (
        job_page(backend, job_url),
        output_page(backend, output_uri),
        f"dags/{quote(task.dag_id)}/runs/{quote(task.run_id, safe='')}/plugin/training-jobs",
    )
    try:
        for link, url in zip(LINKS, urls, strict=True):
            xcoms.push(task, link.xcom_key, url or "")
    except Exception:
        log.warning("The task's links could not be stored.", exc_info=True)
