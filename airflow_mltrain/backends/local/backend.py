"""The local backend: every protocol of `backends.base`, on files and processes."""

import contextlib
import errno
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from airflow_mltrain.backends.base import Check, NodeStatus, PoolStatus, WayIn
from airflow_mltrain.backends.zipapp import launcher_zipapp
from airflow_mltrain.config import settings
from airflow_mltrain.launcher.protocol import shell
from airflow_mltrain.launcher.protocol.report import Report
from airflow_mltrain.model.bundle import chunks_of
from airflow_mltrain.model.errors import AlreadyExists, BadArgument, Refused
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.launch import Launch
from airflow_mltrain.model.spec import Compute, JobSpec, Lease, PoolSpec
from airflow_mltrain.model.status import JobRef, JobStatus, LogChunk, Pending, Scope, Usage
from airflow_mltrain.model.units import show_size
from airflow_mltrain.model.urls import Url
from airflow_mltrain.storage.store import Store

from . import files, pools, request, work
from .jobs import JobFolder, report_of
from .pools import Pools

_LOG_CHUNK = 2 * 2**20
_ROOT_FIX = "Set [mltrain] local_root to a folder that Airflow may write to, with room to spare."


class LocalBackend:
    log_reads_per_minute = float("inf")

    def __init__(self, conn_id: str) -> None:
        """There is nothing to sign in to."""

    @staticmethod
    def render(launch: Launch) -> Json:
        job = JobFolder(settings.local_root(), launch.identity.key, launch.identity.sequence)
        return {"job": request.render(launch, job).to_json()}

    def scope(self, spec: JobSpec) -> Scope:
        return {"root": str(settings.local_root())}

    def submit(self, scope: Scope, launch: Launch) -> JobStatus:
        root, lease = Path(scope["root"]), launch.spec.placement
        job, indexes = (
            JobFolder(root, launch.identity.key, launch.identity.sequence),
            [root / "live"],
        )
        if isinstance(lease, Lease):
            if not Pools(root).is_live(lease):
                raise lease.ended()
            indexes.append(Pools(root).lease_folder(lease.id))
        request.check_sources(launch.spec, root)
        env = request.environment(launch, root)
        work.clear_after_lost_jobs(root)
        with _writing_to(root):
            for index in indexes:
                index.mkdir(parents=True, exist_ok=True)
                job.entry_in(index).touch()
            with _created(job, launch) as lock:
                _start_supervisor(job, lock, env)
        if (status := job.status()) is None:
            raise Refused(f"{job.path} was deleted as soon as it was made.", _ROOT_FIX)
        return status

    def repair(self, job: JobRef, launch: Launch) -> None:
        """A submit that died halfway left either nothing, or a job that reads as lost."""

    def find(self, scope: Scope, key: str) -> list[JobStatus]:
        return _statuses(JobFolder.under(Path(scope["root"]), key))

    def status(self, job: JobRef) -> JobStatus | None:
        return JobFolder.of(job).status()

    def statuses(self, scope: Scope) -> list[JobStatus]:
        root = Path(scope["root"])
        listed = _statuses(JobFolder.listed_in(root, root / "live"))
        if not all(status.state.is_live for status in listed):
            work.clear_after_lost_jobs(root)
        return [status for status in listed if status.state.is_live]

    def read_log(self, job: JobRef, cursor: Json, ended: bool) -> LogChunk:
        folder, streams, offsets, rank = JobFolder.of(job), {}, dict(cursor), 0
        while folder.log(rank).exists():
            stream = f"rank {rank}" if rank else ""
            with folder.log(rank).open("rb") as log:
                log.seek(cursor.get(str(rank), 0))
                streams[stream] = log.read(_LOG_CHUNK)
                offsets[str(rank)] = log.tell()
            rank += 1
        return LogChunk(streams, offsets, any(len(each) == _LOG_CHUNK for each in streams.values()))

    def report(self, job: JobRef) -> Report | None:
        return report_of(job)

    def record(self, job: JobRef) -> Store | None:
        records = job.notes.get("records")
        return Store(Url("file", records), None) if records else None

    def way_in(self, job: JobRef, rank: int) -> WayIn | None:
        folder = JobFolder.of(job)
        if (asked := folder.request()) and not asked.plan:
            problem = f"{job.id} has no launcher, which is what knows a command's variables."
            raise Refused(problem, "Run it without launcher=False.")
        enter = ["sh", shell.script_in(str(work.folder_of(folder)), rank)]
        return WayIn([shlex.join(enter)], here=enter) if os.path.exists(enter[1]) else None

    def cancel(self, job: JobRef) -> None:
        JobFolder.of(job).cancel()

    def jobs(self, where: Mapping[str, str]) -> list[JobStatus]:
        return _statuses(JobFolder.under(settings.local_root()))

    def checks(self, where: Mapping[str, str]) -> Iterator[Check]:
        root = settings.local_root()
        try:
            root.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=root).close()
        except OSError as error:
            yield Check("storage", False, f"{root}: {error.strerror}", _ROOT_FIX)
            return
        free = shutil.disk_usage(root).free
        has_room = free > 2**28
        detail = f"{root} has {show_size(free)} free"
        yield Check("storage", has_room, detail, None if has_room else _ROOT_FIX)

    @staticmethod
    def render_pool(spec: PoolSpec) -> Json:
        return pools.render(spec)

    def acquire(self, spec: PoolSpec) -> Lease:
        with _writing_to(settings.local_root()):
            return _pools().acquire(spec)

    def check_vacant(self, pool: str, account: Json | None) -> Pending | None:
        return _pools().check_vacant(pool)

    def check_ready(self, lease: Lease) -> Pending | None:
        return None

    def jobs_under(self, lease: Lease) -> list[JobStatus]:
        return _pools().jobs_under(lease)

    def interrupt(self, job: JobRef) -> None:
        JobFolder.of(job).interrupt()

    def release(self, compute: Compute, *, delete: bool, force: bool, by: str) -> Pending | Usage:
        return _pools().release(compute, delete)

    def pools(self) -> list[PoolStatus]:
        return _pools().statuses()

    def nodes(self, pool: str) -> list[NodeStatus]:
        return _pools().nodes(pool)

    def create_pool(self, spec: PoolSpec) -> None:
        with _writing_to(settings.local_root()):
            _pools().create(spec.name or spec.task.key, spec)

    def linking_storage(self) -> Callable[[], None]:
        """A folder already plays every bucket."""
        return lambda: None

    def hold(self, pool: str, nodes: int, seconds: float) -> Pending | None:
        """A local node starts at once and costs nothing, so only the request is checked."""
        if _pools().slots_for(pool, nodes) is None:
            raise BadArgument("pool", pool, "does not exist.", "See `mltrain pools list`.")
        return None

    def delete_pool(self, pool: str) -> Pending | None:
        return _pools().delete(pool)


def _pools() -> Pools:
    return Pools(settings.local_root())


def _statuses(jobs: list[JobFolder]) -> list[JobStatus]:
    return [status for job in jobs if (status := job.status())]


@contextlib.contextmanager
def _writing_to(root: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Refused(f"Nothing can be started in {root}: {error}.", _ROOT_FIX) from None


@contextlib.contextmanager
def _created(job: JobFolder, launch: Launch) -> Iterator[int]:
    """Make the job's folder appear whole and already locked, or not at all."""
    job.path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as cleanup:
        draft = Path(tempfile.mkdtemp(dir=job.path.parent, prefix=".draft-"))
        cleanup.callback(shutil.rmtree, draft, ignore_errors=True)
        lock = files.try_lock(draft / "lock")
        assert lock is not None
        cleanup.callback(os.close, lock)
        files.write(draft / "request.json", request.render(launch, job))
        (delivery := draft / job.delivery.name).mkdir()
        (delivery / "launcher.pyz").write_bytes(launcher_zipapp())
        for name, content in request.bundles(launch.spec).items():
            with (delivery / name).open("wb") as file:
                file.writelines(chunks_of(content))
        try:
            draft.rename(job.path)
        except OSError as error:
            if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
                raise AlreadyExists(launch.identity.name) from None
            raise
        yield lock


def _start_supervisor(job: JobFolder, lock: int, env: Mapping[str, str]) -> None:
    module = "airflow_mltrain.backends.local.supervisor"
    with job.log(0).open("ab") as log:
        subprocess.run(
            [sys.executable, "-m", module, str(job.root), job.key, str(job.sequence), str(lock)],
            cwd=job.path,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock],
            start_new_session=True,
            check=False,
        )
