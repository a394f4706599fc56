"""The operator that puts data where a training can read it."""

from collections.abc import Mapping
from typing import Annotated, Any, Unpack

from airflow.sdk import Context

from airflow_mltrain.config import settings
from airflow_mltrain.config.connections import LOCAL
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.units import unwrapped
from airflow_mltrain.model.urls import Url, played_locally, without_secrets

from . import arguments, types
from .base import task_ref
from .failing import fails_fast
from .lineage import Datasets, LineageOperator
from .types import Parse


class StageData(LineageOperator):
    """Copies a file or a tree between disks, Azure Blob, Cloud Storage and S3, or from the web.

    It skips what is unchanged, resumes after a kill, and deletes the files that it once copied and
    that the source no longer has. It returns the destination, for a training's `inputs`, and
    pushes the XCom keys `changed` and `fingerprint`.

    :param source: A path, a bucket URL or an `https://` URL. A relative path starts at the DAG
        file's folder.
    :param destination: A path or a bucket URL. A tree's content lands directly in it. A single
        file takes its name, unless it ends in `/` or is a folder already.
    :param conn_id: With `"local"`, folders on this machine play the buckets that have no connection
        or signature of their own. Any other value names the compute's connection, and is not used.
    :param source_conn_id: The connection for the source. It defaults to `[mltrain] storage_conn_id`
        if that is of the same cloud, and then to that cloud's default connection.
    :param destination_conn_id: The same, for the destination.
    :param include: Take only the files that match one of these `.gitignore` patterns.
    :param exclude: Leave out the files that match one of these, even if they are included.
    """

    LEAVES_RECEIPT = True

    source: Any
    destination: Any

    def __init__(
        self,
        *,
        source: types.Url,
        destination: types.WritableUrl,
        conn_id: types.Text = None,
        source_conn_id: types.Text = None,
        destination_conn_id: types.Text = None,
        include: Annotated[types.Items, Parse(arguments.patterns)] = None,
        exclude: Annotated[types.Items, Parse(arguments.patterns)] = None,
        **kwargs: Unpack[types.AirflowArguments],
    ) -> None:
        super().__init__(**kwargs)
        self.keep(locals())

    @fails_fast
    def execute(self, context: Context) -> str:
        from airflow_mltrain.storage.patterns import select
        from airflow_mltrain.storage.staging.manifest import Origin
        from airflow_mltrain.storage.staging.receipt import RECEIPT_KEY
        from airflow_mltrain.storage.staging.stage import Stage
        from airflow_mltrain.storage.staging.survey import open_place, open_source

        given = self.arguments()
        source, destination = _end(given, "source"), _end(given, "destination")
        for name, url in (("source", source), ("destination", destination)):
            if url != given[name]:
                self.log.info("On conn_id=%r, %s plays %s.", LOCAL, url, given[name])
        selection = select(given.get("include"), given.get("exclude"))
        # From a task's own code, `execute` may get no task instance.
        task = task_ref(context) if context.get("ti") else None
        name = self._source_name(source)
        map_index = task.map_index if task else -1
        outcome = Stage(
            open_source(source, given.get("source_conn_id")),
            open_place(destination, given.get("destination_conn_id")),
            selection,
            Origin(name, self._owner(name, map_index), str(selection)),
            into_folder=without_secrets(unwrapped(str(self.destination))).endswith("/"),
            dag_run=task.run if task else "",
            map_index=map_index,
        ).run()
        if task and outcome.receipt:
            context["ti"].xcom_push(RECEIPT_KEY, outcome.receipt.to_json())
            if self.do_xcom_push:
                context["ti"].xcom_push("changed", outcome.is_changed)
                context["ti"].xcom_push("fingerprint", outcome.receipt.fingerprint)
        return str(destination)

    def _datasets(self, task_instance: Any) -> Datasets:
        from airflow_mltrain.storage.datasets import dataset_of

        ends = ("source", "destination")
        if not self.is_rendered(*ends):
            return (), ()
        given = self.arguments()
        read, written = (dataset_of(_end(given, it), given.get(f"{it}_conn_id")) for it in ends)
        return [read], [written]

    def native_requests(self, context: Context) -> Json:
        given = self.arguments()
        ends = {name: str(_end(given, name)) for name in self.REQUIRED}
        return {"copy": ends | {name: given.get(name, []) for name in ("include", "exclude")}}

    def placeholder(self, context: Context) -> str:
        return str(_end(self.arguments(), "destination"))

    def _owner(self, source: str, map_index: int) -> str:
        """Who may delete files that it no longer selects. Of items that only add parts, none."""
        task = f"{self.dag_id}.{self.task_id}"
        if map_index < 0:
            return task
        mapped = dag.task_dict.get(self.task_id) if (dag := self.get_dag()) else None
        of_all = getattr(mapped, "partial_kwargs", {}).keys()
        patterns = {name for name in ("include", "exclude") if getattr(self, name)}
        if of_all >= set(self.REQUIRED) and not of_all >= patterns:
            return ""
        return f"{task} of {source}"

    def _source_name(self, source: Url) -> str:
        """The same for every spelling, and in every version of a DAG bundle, wherever it lies."""
        written = arguments.url("source", self.source)
        if written.kind == "file" and not written.path.startswith("/"):
            return f"{written} of the DAG {self.dag_id}"
        if source.is_bucket:
            bucket = f"{source.bucket}@{source.account}" if source.account else source.bucket
            return f"{source.kind}://{bucket}/{source.path}"
        return str(source)


def _end(given: Mapping[str, Any], name: str) -> Url:
    url: Url = given[name]
    has_own_access = url.kind in ("file", "http") or url.query or given.get(f"{name}_conn_id")
    if given.get("conn_id") == LOCAL and not has_own_access:
        return played_locally(url, settings.local_root())
    if url.kind == "pvc":
        fix = "Name its mount's path, or a bucket."
        raise BadArgument(name, url, "is a claim, which only pods can reach.", fix)
    return url
