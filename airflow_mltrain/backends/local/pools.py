"""Pools and their leases. A pool is a number of slots, and nothing here runs when it is idle."""

import logging
import shutil
from pathlib import Path

from airflow_mltrain.backends.base import NodeStatus, PoolStatus
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import BadArgument, Refused
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.spec import Compute, Lease, PoolSpec
from airflow_mltrain.model.status import JobStatus, Pending, Usage

from . import files
from .formats import LeaseFile, PoolSettings, Request, Slots
from .jobs import JobFolder

log = logging.getLogger(__name__)

_SOON = 0.2


def render(spec: PoolSpec) -> Json:
    return {"pool": _shown(_settings_of(spec)), "lease_seconds": _lease_seconds(spec)}


def _settings_of(spec: PoolSpec) -> PoolSettings:
    return PoolSettings(spec.max_nodes, spec.slots_per_node, spec.name is not None)


def _shown(settings: PoolSettings) -> Json:
    return {name: value for name, value in settings.to_json().items() if name != "version"}


def _lease_seconds(spec: PoolSpec) -> float:
    seconds = spec.lease
    if spec.max_cost is not None:
        if (price := spec.given_price) is None:
            fault = "needs a price, and this machine has none."
            raise BadArgument("max_cost", spec.max_cost, fault, "Add price_per_hour=.")
        seconds = min(seconds, price.seconds_for(spec.max_cost, spec.max_nodes))
    return seconds


class Pools:
    def __init__(self, root: Path) -> None:
        self._root = root

    def lease_folder(self, lease_id: str) -> Path:
        return self._root / "leases" / lease_id

    def settings(self, pool: str) -> PoolSettings | None:
        try:
            return files.read(self._folder(pool) / "pool.json", PoolSettings)
        except files.Damaged as error:
            fix = f"Run `mltrain pools delete {pool} --force`, then clear its ProvisionPool task."
            raise Refused(str(error), fix) from None

    def slots_for(self, pool: object, nodes: int) -> Slots | None:
        """Give what a supervisor queues on. A pool that nobody made here has no limit."""
        if not isinstance(pool, str) or (settings := self.settings(pool)) is None:
            return None
        if nodes > (most := settings.max_nodes):
            fix = f"Raise max_nodes to {nodes}."
            raise BadArgument("nodes", nodes, f"is more than the pool's {most}.", fix)
        return Slots(str(self._folder(pool)), most * settings.slots_per_node)

    def create(self, name: str, spec: PoolSpec) -> None:
        files.create(self._folder(name) / "pool.json", settings := _settings_of(spec))
        wanted, found = _shown(settings), _shown(self.settings(name) or settings)
        differences = [
            f"{key} is {found[key]}, not {wanted[key]}"
            for key in wanted
            if found[key] != wanted[key]
        ]
        if differences and spec.name:
            fault = f"is a pool with other settings: {'; '.join(differences)}."
            fix = f"Choose another name, or run `mltrain pools delete {name}`."
            raise BadArgument("name", name, fault, fix)

    def acquire(self, spec: PoolSpec) -> Lease:
        key = spec.task.key
        taken = self._lease_files(f"{key}-*")
        if live := [lease for lease in map(_read_lease, taken) if lease and self.is_live(lease)]:
            return live[0]
        lease_id, seconds = f"{key}-{len(taken) + 1}", _lease_seconds(spec)
        lease = spec.lease_named(lease_id, spec.name or lease_id, seconds)
        if lease.price:
            log.info("This pool can cost at most %.2f.", lease.price.most(spec.max_nodes, seconds))
        self.create(lease.pool, spec)
        files.create(self.lease_folder(lease_id) / "lease.json", LeaseFile(lease))
        # Another worker may have got there first.
        return self._leases(lease_id)[0]

    def is_live(self, lease: Lease) -> bool:
        folder = self.lease_folder(lease.id)
        return clock.now() < lease.expires and folder.exists() and not (folder / "ended").exists()

    def release(self, compute: Compute, delete: bool) -> Pending | Usage:
        pool, usage = compute.pool if isinstance(compute, Lease) else compute, Usage(None)
        if isinstance(compute, Lease):
            self._end(compute.id)
            jobs = self._jobs_in(self.lease_folder(compute.id))
            if any(status.state.is_live for _, status in jobs):
                return Pending("Waiting for the lease's jobs to stop.", _SOON)
            seconds = sum(
                (job.run_seconds or 0) * (asked.nodes if asked else 1) for asked, job in jobs
            )
            usage = Usage(round(seconds, 1), compute.price.cost(seconds) if compute.price else None)
        if (settings := self._details(pool)) and (delete or not settings["is_named"]):
            if self._live_leases(pool) or self._live_jobs(pool):
                log.warning("Pool %s stays, since another run is using it.", pool)
            else:
                shutil.rmtree(self._folder(pool), ignore_errors=True)
        return usage

    def statuses(self) -> list[PoolStatus]:
        found, every_lease = [], self._leases()
        for folder in sorted((self._root / "pools").glob("*")):
            if settings := self._details(pool := folder.name):
                leases = [lease for lease in every_lease if lease.pool == pool]
                found.append(
                    PoolStatus(
                        name=pool,
                        is_ours=True,
                        machine=None,
                        state="damaged" if "problem" in settings else "active",
                        nodes=len(self.nodes(pool)),
                        live_leases=sum(map(self.is_live, leases)) + self._may_be_leased(pool),
                        live_jobs=len(self._live_jobs(pool)),
                        expires=max((lease.expires for lease in leases), default=None),
                        details=settings,
                    )
                )
        return found

    def nodes(self, pool: str) -> list[NodeStatus]:
        """A node exists only while a job runs on it."""
        slots = sorted(self._folder(pool).glob("slot-*"))
        return [
            NodeStatus(slot.name, "running", "127.0.0.1") for slot in slots if files.is_locked(slot)
        ]

    def delete(self, pool: str) -> Pending | None:
        for lease_id in self._live_leases(pool):
            self._end(lease_id)
        for job in (live := self._live_jobs(pool)):
            job.cancel()
        if live:
            return Pending("Waiting for the pool's jobs to stop.", _SOON)
        shutil.rmtree(self._folder(pool), ignore_errors=True)
        return None

    def _folder(self, pool: str) -> Path:
        if not pool or Path(pool).name != pool or pool == "..":
            raise BadArgument("pool", pool, "is not a pool's name.", "See `mltrain pools list`.")
        return self._root / "pools" / pool

    def _details(self, pool: str) -> Json | None:
        """Its settings, or what can be told without them."""
        try:
            settings = files.read(self._folder(pool) / "pool.json", PoolSettings)
            return _shown(settings) if settings else None
        except files.Damaged as error:
            # A run's own pool has the name of its lease.
            return {"is_named": not self.lease_folder(pool).exists(), "problem": str(error)}

    def _end(self, lease_id: str) -> None:
        if (folder := self.lease_folder(lease_id)).exists():
            (folder / "ended").touch()
        for job in JobFolder.listed_in(self._root, folder):
            job.cancel()

    def _lease_files(self, pattern: str) -> list[Path]:
        return list((self._root / "leases").glob(f"{pattern}/lease.json"))

    def _leases(self, pattern: str = "*") -> list[Lease]:
        return [lease for lease in map(_read_lease, self._lease_files(pattern)) if lease]

    def _live_leases(self, pool: str) -> list[str]:
        live = [lease.id for lease in self._leases() if lease.pool == pool and self.is_live(lease)]
        return [*live, pool] if self._may_be_leased(pool) else live

    def _may_be_leased(self, pool: str) -> bool:
        """Whether it is a run's own pool, whose lease cannot be read and was never ended."""
        file = self.lease_folder(pool) / "lease.json"
        return file.exists() and not file.with_name("ended").exists() and not _read_lease(file)

    def _live_jobs(self, pool: str) -> list[JobFolder]:
        return [
            JobFolder.of(status.job)
            for request, status in self._jobs_in(self._root / "live")
            if status.state.is_live
            and request
            and request.pool
            and request.pool.folder == str(self._folder(pool))
        ]

    def _jobs_in(self, index: Path) -> list[tuple[Request | None, JobStatus]]:
        jobs = [(job.request(), job.status()) for job in JobFolder.listed_in(self._root, index)]
        return [(request, status) for request, status in jobs if status]


def _read_lease(file: Path) -> Lease | None:
    try:
        stored = files.read(file, LeaseFile)
        return stored.handle if stored else None
    except Refused as error:
        if not file.with_name("ended").exists():
            log.warning("A lease is passed over. %s", error)
        return None
