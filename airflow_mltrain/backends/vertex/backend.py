"""Runs trainings as Vertex AI custom jobs."""

import logging
import threading
from collections.abc import Iterator, Mapping

from airflow_mltrain.backends.base import Check, WayIn
from airflow_mltrain.config import settings
from airflow_mltrain.launcher.protocol.report import Report
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import AskAgain, BadArgument
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.launch import Launch
from airflow_mltrain.model.naming import KEY_LABEL, LABELS_VERSION, VERSION_LABEL, is_ours
from airflow_mltrain.model.spec import JobSpec
from airflow_mltrain.model.status import JobRef, JobStatus, LogChunk, Scope
from airflow_mltrain.model.urls import Url, parse_url
from airflow_mltrain.storage.credentials import Credentials, GoogleCredentials, meant_for
from airflow_mltrain.storage.google_session import Session
from airflow_mltrain.storage.record import read_report

from . import DEFAULT_REGION, doctor, logs, request, shell, states, stored_log
from .bucket import Folder
from .jobs import BucketElsewhere, CustomJobs, Message
from .node import Files, Project
from .overrides import as_message
from .placement import Placement, parse_chain, parse_name

log = logging.getLogger(__name__)

# Nobody here waits for a later release's job.
_THIS_VERSION = f'labels.{VERSION_LABEL}="{LABELS_VERSION}"'
_LIVE = " AND ".join([_THIS_VERSION, *(f'state!="{state.name}"' for state in states.FINAL_STATES)])
_UNKNOWN_PROJECT = "<the connection's project>"


class VertexBackend:
    """A scope is a `project`, a `region` and, joined by commas, an `impersonation_chain`."""

    log_reads_per_minute = logs.READS_PER_MINUTE

    def __init__(self, conn_id: str) -> None:
        self._conn_id = conn_id
        self._skew = clock.Skew()
        self._buckets_elsewhere: set[tuple[str, str | None]] = set()
        self._lock = threading.RLock()
        self._sessions: dict[tuple[str, str], Session] = {}
        self._is_meant: dict[str, bool] = {}
        self._clients: dict[tuple[str, ...], CustomJobs] = {}
        self._logs_by_project: dict[str, logs.ProjectLogs] = {}

    @staticmethod
    def render(launch: Launch[Placement]) -> Json:
        placement = launch.spec.placement
        project, files = Project(placement.project or _UNKNOWN_PROJECT), Files(launch.spec)
        return {
            "parent": f"projects/{project.id}/locations/{placement.region}",
            "customJob": request.build(launch, project, files),
            "uploads": [str(url) for url in files.contents],
        }

    def scope(self, spec: JobSpec[Placement]) -> Scope:
        placement = spec.placement
        return self._scope(placement.project, placement.region, placement.impersonation_chain)

    def storage_credentials(self, spec: JobSpec[Placement], url: Url) -> Credentials | None:
        if url.kind != "gs":
            return None
        session = self._storage(self.scope(spec), spec.storage_conn_id)
        return GoogleCredentials(
            endpoint=session.own_endpoint("storage"),
            provider_conn_id=session.conn_id,
            impersonation_chain=session.impersonation_chain,
            conn_id=session.conn_id,
        )

    def submit(self, scope: Scope, launch: Launch[Placement]) -> JobStatus:
        session, files = self._session(scope), Files(launch.spec)
        place = scope["region"], launch.spec.storage.bucket if launch.spec.storage else None
        project = Project(
            scope["project"],
            session.own_endpoint("secretmanager"),
            session.own_endpoint("metadata"),
            self._skew.seconds,
            is_bucket_elsewhere=place in self._buckets_elsewhere,
        )
        job = as_message(request.build(launch, project, files))
        for url, content in files.contents.items():
            # Never replaced, since that breaks a node's open file.
            Folder(self._storage(scope, launch.spec.storage_conn_id), url).create("", content)
        log.info("Asking %s for %s.", scope["region"], launch.spec.placement.cluster)
        _tell_of_the_driver(job, launch)
        try:
            return self._read(scope, self._jobs(scope).create(job))
        except BucketElsewhere as error:
            if project.is_bucket_elsewhere:
                raise
            self._buckets_elsewhere.add(place)
            raise AskAgain(f"{error.problem} We ask again without that directory.") from None

    def repair(self, job: JobRef, launch: Launch[Placement]) -> None:
        """Creating the job is the last step of a submit, so a job that exists is whole."""

    def find(self, scope: Scope, key: str) -> list[JobStatus]:
        found = self._jobs(scope).matching(f'labels.{KEY_LABEL}="{key}"')
        return self._read_all(scope, found)

    def status(self, job: JobRef) -> JobStatus | None:
        found = self._jobs(job.scope).get(job.id)
        return None if found is None else self._read(job.scope, found)

    def statuses(self, scope: Scope) -> list[JobStatus]:
        live = self._read_all(scope, self._jobs(scope).matching(_LIVE, states.FIELDS_OF_A_LIVE_JOB))
        self._logs(scope).note_live_jobs(scope["region"], [each.job.id for each in live])
        return live

    def read_log(self, job: JobRef, cursor: Json, ended: bool) -> LogChunk:
        if "stored" not in cursor:
            chunk = self._logs(job.scope).read(self._session(job.scope), job, cursor, ended)
            if chunk is not None:
                return chunk
        return stored_log.read(self._storage_of(job), job, cursor)

    def report(self, job: JobRef) -> Report | None:
        folder = self.record(job)
        return read_report(folder.read, job.identity, instance=job.id) if folder else None

    def record(self, job: JobRef) -> Folder | None:
        if not (records := job.notes.get("records")):
            return None
        return Folder(self._storage_of(job), parse_url("storage", records))

    def way_in(self, job: JobRef, rank: int) -> WayIn | None:
        found = self._jobs(job.scope).get(job.id)
        return None if found is None else shell.way_in(found, rank)

    def cancel(self, job: JobRef) -> None:
        self._jobs(job.scope).cancel(job.id)

    def jobs(self, where: Mapping[str, str]) -> list[JobStatus]:
        scope = self._scope_of_options(where)
        return self._read_all(scope, self._jobs(scope).matching(f"labels.{KEY_LABEL}:*"))

    def checks(self, where: Mapping[str, str]) -> Iterator[Check]:
        def sign_in() -> str:
            scope = self._scope_of_options(where)
            self._session(scope).renew_token()
            return f"The connection {self._conn_id!r} signs in, for the project {scope['project']}."

        credentials = Check.of("credentials", sign_in)
        yield credentials
        if credentials.passed:
            scope = self._scope_of_options(where)
            yield from doctor.run(self._session(scope), scope["project"], scope["region"])
            storage = where.get("storage") or settings.get("storage")
            conn_id = where.get("storage_conn_id") or settings.get("storage_conn_id")
            yield Check.of(
                "storage", lambda: doctor.storage(self._storage(scope, conn_id), storage)
            )

    def _read(self, scope: Scope, job: Message) -> JobStatus:
        return states.read_status(scope, job, self._skew.seconds)

    def _read_all(self, scope: Scope, jobs: list[Message]) -> list[JobStatus]:
        """Give the oldest first."""
        found = [self._read(scope, job) for job in jobs if is_ours(job.display_name, job.labels)]
        return sorted(found, key=lambda status: (status.created, status.job.id))

    def _scope_of_options(self, where: Mapping[str, str]) -> Scope:
        project, chain = where.get("project"), where.get("impersonation_chain")
        return self._scope(
            project and parse_name("project", project),
            parse_name("region", where.get("region") or DEFAULT_REGION),
            parse_chain("impersonation_chain", chain) if chain else (),
        )

    def _scope(self, project: str | None, region: str, chain: tuple[str, ...]) -> Scope:
        scope = {"region": region, "impersonation_chain": ",".join(chain)}
        if not (project := project or self._session(scope).project):
            fault = f"is needed, since the connection {self._conn_id!r} names no project."
            raise BadArgument("project", None, fault, "Give one.")
        return {"project": project, **scope}

    def _session(self, scope: Scope) -> Session:
        return self._signed_in(self._conn_id, scope["impersonation_chain"], "conn_id")

    def _logs(self, scope: Scope) -> logs.ProjectLogs:
        return self._logs_by_project.setdefault(scope["project"], logs.ProjectLogs(self._skew))

    def _storage_of(self, job: JobRef) -> Session:
        return self._storage(job.scope, job.notes.get("storage_conn_id"))

    def _storage(self, scope: Scope, conn_id: str | None) -> Session:
        if conn_id and conn_id != self._conn_id and self._is_for_cloud_storage(conn_id):
            return self._signed_in(conn_id, "", "storage_conn_id")
        return self._session(scope)

    def _is_for_cloud_storage(self, conn_id: str) -> bool:
        """The answer is kept, so that a failed look-up cannot change the identity later."""
        if conn_id != settings.get("storage_conn_id"):
            return True
        if conn_id not in self._is_meant:
            try:
                self._is_meant[conn_id] = bool(meant_for("gs", conn_id))
            except BadArgument as error:
                log.warning("Storage is opened with %r. %s", self._conn_id, error)
                return False
        return self._is_meant[conn_id]

    def _signed_in(self, conn_id: str, chain: str, argument: str) -> Session:
        with self._lock:
            if (conn_id, chain) not in self._sessions:
                accounts = chain.split(",") if chain else []
                self._sessions[conn_id, chain] = Session(conn_id, accounts, argument)
            return self._sessions[conn_id, chain]

    def _jobs(self, scope: Scope) -> CustomJobs:
        key = scope["project"], scope["region"], scope["impersonation_chain"]
        with self._lock:
            if key not in self._clients:
                self._clients[key] = CustomJobs(self._session(scope), *key[:2], self._skew)
            return self._clients[key]


def _tell_of_the_driver(job: Message, launch: Launch[Placement]) -> None:
    """A variable of ours would replace the image's own, so only a launcher can add to the path."""
    has_gpus = any(map(request.nvidia_gpus, job.job_spec.worker_pool_specs))
    if has_gpus and not launch.spec.launcher and "LD_LIBRARY_PATH" not in launch.env:
        log.warning(
            "With no launcher, nothing checks that the GPUs work. The image's LD_LIBRARY_PATH must "
            "have /usr/local/nvidia/lib64, where Vertex AI puts the driver. If not, set it in env=."
        )
