"""Translates between the spool and plain values. The connection's extra names its `folder`."""

import contextlib
import os
import re
import socket
import sys
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow.sdk import Connection

from airflow_mltrain.backends.base import Check, JobBackend, JobSurvey
from airflow_mltrain.backends.zipapp import launcher_zipapp
from airflow_mltrain.launcher.protocol.plan import Location, Plan
from airflow_mltrain.launcher.protocol.report import Report
from airflow_mltrain.model.bundle import Bundle
from airflow_mltrain.model.errors import AlreadyExists, BadArgument, Reason, Refused, Unavailable
from airflow_mltrain.model.launch import Launch
from airflow_mltrain.model.naming import JobIdentity
from airflow_mltrain.model.spec import JobSpec
from airflow_mltrain.model.status import Failure, JobRef, JobStatus, LogChunk, Scope, State
from airflow_mltrain.model.urls import Url
from airflow_mltrain.storage.access import NodeAccess
from airflow_mltrain.storage.record import read_report
from airflow_mltrain.storage.store import Store

from .placement import Placement
from .service import Job, Request

_REASONS = {
    "FAILED": Reason.EXIT_CODE,
    "CANCELLED": Reason.CANCELLED,
    "PREEMPTED": Reason.PREEMPTED,
    "TIMEOUT": Reason.DEADLINE,
    "NODE_FAIL": Reason.LOST,
}
_LOG_CHUNK = 2**20
# The rest of a worker's environment holds Airflow's own secrets.
_INHERITED = re.compile(r"HOME|LANG|TMPDIR|PYTHONPATH|\w+_PROXY", re.IGNORECASE)


class SpoolBackend:
    log_reads_per_minute = float("inf")

    def __init__(self, conn_id: str) -> None:
        if not (folder := Connection.get(conn_id).extra_dejson.get("folder")):
            raise Refused(f"The connection {conn_id!r} names no spool.", "Add `folder` to it.")
        self._spool = Path(folder)

    @staticmethod
    def render(launch: Launch[Placement]) -> dict[str, Any]:
        spec = launch.spec
        if not re.fullmatch(r"\w[\w-]*", partition := spec.placement.partition):
            raise BadArgument("partition", partition, "is not a name.", "Write it like 'gpu'.")
        if spec.image:
            raise BadArgument("image", spec.image, "cannot run in a spool.", "Leave it out.")
        for name, secret in spec.secrets.items():
            if not secret.is_airflows:
                fix = "Use variable: or connection:."
                raise BadArgument(f"secrets[{name!r}]", str(secret), "is out of reach.", fix)
        return {
            "job": f"{partition}/{launch.identity.name}",
            "request": asdict(_request(launch)),
            "plan": asdict(_plan(launch)[0]) if spec.launcher else None,
        }

    def scope(self, spec: JobSpec[Placement]) -> Scope:
        return {"partition": spec.placement.partition}

    def submit(self, scope: Scope, launch: Launch[Placement]) -> JobStatus:
        job = Job(self._partition(scope["partition"]) / launch.identity.name)
        env = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
        env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.defpath])
        files = {}
        if launch.spec.launcher:
            plan, access = _plan(launch)
            env |= {**access.variables, **access.secrets}
            files["plan.json"] = _with_free_ports(plan).to_json().encode()
            files["launcher.pyz"] = launcher_zipapp()
            if isinstance(launch.spec.code, Bundle):
                files["code.zip"] = launch.spec.code.content
        with _translated():
            job.submit(_request(launch), files, {**env, **launch.secret_values})
            return _status(job)

    def repair(self, job: JobRef, launch: Launch[Placement]) -> None:
        """A job appears whole or not at all."""

    def find(self, scope: Scope, key: str) -> list[JobStatus]:
        return self._list(scope["partition"], f"{key}-[0-9]*")

    def status(self, job: JobRef) -> JobStatus | None:
        return next(iter(self._list(job.scope["partition"], job.id)), None)

    def statuses(self, scope: Scope) -> list[JobStatus]:
        return self._list(scope["partition"])

    def read_log(self, job: JobRef, cursor: dict[str, Any], ended: bool) -> LogChunk:
        streams, offsets = {}, dict(cursor)
        for node in range(job.notes["nodes"]):
            with (
                _translated(),
                contextlib.suppress(FileNotFoundError),
                self._job(job).log(node).open("rb") as log,
            ):
                log.seek(offsets.get(str(node), 0))
                streams[f"rank {node}" if node else ""] = log.read(_LOG_CHUNK)
                offsets[str(node)] = log.tell()
        return LogChunk(streams, offsets, _LOG_CHUNK in map(len, streams.values()))

    def report(self, job: JobRef) -> Report | None:
        records = job.notes["records"]
        return (
            read_report(Store(Url("file", records), None).read, job.identity) if records else None
        )

    def cancel(self, job: JobRef) -> None:
        if (status := self.status(job)) and status.state.is_live:
            with _translated():
                self._job(job).cancel()

    def jobs(self, where: Mapping[str, str]) -> list[JobStatus]:
        return [status for name in self._partitions(where) for status in self._list(name)]

    def checks(self, where: Mapping[str, str]) -> Iterator[Check]:
        def probe() -> str:
            if not (names := [self._partition(name).name for name in self._partitions(where)]):
                raise Refused(f"{self._spool} has no partition.", "Make a folder in it.")
            return f"Jobs can run in {', '.join(names)}."

        yield Check.of("partitions", probe)

    def _partitions(self, where: Mapping[str, str]) -> list[str]:
        if "partition" in where:
            return [where["partition"]]
        return sorted(folder.name for folder in self._spool.glob("*/"))

    def _partition(self, name: str) -> Path:
        if not (folder := self._spool / name).is_dir():
            raise Refused(f"There is no partition {name!r}.", f"Make the folder {folder}.")
        return folder

    def _job(self, job: JobRef) -> Job:
        return Job(self._spool / job.scope["partition"] / job.id)

    def _list(self, partition: str, names: str = "[a-z]*") -> list[JobStatus]:
        with _translated():
            return [_status(Job(folder)) for folder in self._partition(partition).glob(names)]


def _request(launch: Launch[Placement]) -> Request:
    spec = launch.spec
    return Request(
        command=["python", "launcher.pyz", "plan.json"] if spec.launcher else launch.command,
        env={} if spec.launcher else launch.env,
        nodes=spec.nodes,
        time_limit=launch.hard_limit,
        grace=max(spec.grace_period, launch.hard_limit - launch.run_limit),
        labels=launch.labels,
        comment=spec.records.path if spec.launcher and spec.records else None,
    )


def _plan(launch: Launch[Placement]) -> tuple[Plan, NodeAccess]:
    access = NodeAccess(mounted=lambda _, url: url.path if url.kind == "file" else None)
    # A node starts in the job's folder.
    is_packed = isinstance(launch.spec.code, Bundle)
    bundle = Location("path", "code.zip", "code.zip") if is_packed else None
    plan = replace(
        launch.plan(access.locate, bundle),
        private_env=list(access.secrets),
        rank_env="SPOOL_NODE",
        master_env="SPOOL_HEAD",
    )
    return plan, access


def _with_free_ports(plan: Plan) -> Plan:
    """All nodes of all jobs are one machine."""
    address = "127.0.0.1", 0
    with socket.create_server(address) as one, socket.create_server(address) as other:
        return replace(plan, master_port=one.getsockname()[1], launcher_port=other.getsockname()[1])


def _status(job: Job) -> JobStatus:
    name, request, created, ending = job.folder.name, job.request, job.created, job.ending
    reference = JobRef(
        scope={"partition": job.folder.parent.name},
        id=name,
        identity=JobIdentity.read(name, request.labels),
        expires=created + request.time_limit,
        notes={"records": request.comment, "nodes": request.nodes},
    )
    if ending is None:
        return JobStatus(reference, State.STOPPING if job.stop_asked else State.RUNNING, created)
    reason = _REASONS.get(ending.state)
    return JobStatus(
        reference,
        State.FAILED if reason else State.SUCCEEDED,
        created,
        failure=Failure(reason, f"{ending.state}: {ending.message}") if reason else None,
        run_seconds=ending.time - created,
    )


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except FileExistsError as error:
        raise AlreadyExists(str(error)) from None
    except PermissionError as error:
        raise Refused(f"The spool refuses: {error}.", "Let Airflow's user write there.") from None
    except OSError as error:
        raise Unavailable(f"The spool does not answer: {error}.") from None


if TYPE_CHECKING:
    # Nothing else holds a class that is only named in a description to its protocols.
    _JOBS: type[JobBackend[Placement]] = SpoolBackend
    _SURVEY: type[JobSurvey] = SpoolBackend
