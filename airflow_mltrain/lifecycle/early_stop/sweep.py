"""Where a sweep's ledger is, and what a trial does there before it has a job."""

import logging
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial

from msgspec import UNSET, Struct, UnsetType

from airflow_mltrain.backends.base import OpensRecords
from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.launcher.protocol.activity import Activity
from airflow_mltrain.model.early_stop import EarlyStop
from airflow_mltrain.model.errors import BadArgument, Refused, Unavailable
from airflow_mltrain.model.spec import JobSpec
from airflow_mltrain.model.urls import Url, parse_url
from airflow_mltrain.storage import containers
from airflow_mltrain.storage.credentials import Credentials
from airflow_mltrain.storage.record import RecordStores
from airflow_mltrain.storage.store import Objects, Store, require_conditional_put

from ..handle import JobHandle
from ..places import as_on_node, credentials_for, is_within_reach
from ..waiting import persist
from . import halving
from .ledger import Ledger

log = logging.getLogger(__name__)

NOT_COMPARED = "early_stop may not compare other trials with this one."

_stores = RecordStores()


class Sweep(Struct, frozen=True):
    """All that a waiter needs to compare its trial with the others."""

    rule: EarlyStop
    storage: str
    folder: str
    conn_id: str | None = None

    @classmethod
    def of(cls, spec: JobSpec, storage: Url, conn_id: str | None) -> "Sweep":
        assert spec.early_stop
        return cls(spec.early_stop, str(storage), _folder_of(spec), conn_id)

    def open(self, handle: JobHandle) -> Objects:
        """The backend may sign in to the job's own storage in a way that no connection tells."""
        storage = parse_url("storage", self.storage)
        with suppress(Refused, Unavailable):
            if handle.job.notes and isinstance(backend := handle.open_backend(), OpensRecords):
                own = backend.record(handle.job)
                if own and own.url.parent == storage:
                    return own.at(storage / self.folder)
        return _stores.open(storage / self.folder, self.conn_id, lambda: self.conn_id)


def readable_storage(spec: JobSpec) -> Url:
    url = spec.storage and as_on_node(spec, spec.storage)
    if url and is_within_reach(spec, url):
        return url
    assert spec.early_stop
    has = f"{url} is none" if url else "the task has none"
    fault = f"needs a storage that Airflow can open, to compare the trials in, and {has}."
    fix = "Give storage= a bucket, like 's3://bucket/runs'."
    raise BadArgument("early_stop", spec.early_stop.metric, fault, fix)


def sweep_of(spec: JobSpec) -> Sweep | UnsetType:
    if not spec.early_stop:
        return UNSET
    storage = readable_storage(spec)
    access = persist(lambda: _access(spec, storage))
    return Sweep.of(spec, storage, (access.conn_id or spec.conn_id) if access else None)


def open_storage(spec: JobSpec) -> Store:
    storage = readable_storage(spec)
    if access := _access(spec, storage):
        with suppress(Refused):  # Whatever keeps us from it, the first read says more exactly.
            containers.create_if_missing(storage, access)
    return Store(storage, access)


def join(
    spec: JobSpec,
    open_store: Callable[[], Store],
    waiting: Callable[[set[int]], Collection[int]],
) -> bool:
    """Note a clear, and tell whether an earlier try has stopped the trial.

    `waiting` picks, of some trials, those that are yet to run again.
    """
    rule, trial = spec.early_stop, halving.Trial(spec.task.map_index, spec.generation)
    assert rule

    def decide(entries: list[halving.Entry]) -> list[halving.Entry]:
        stale = halving.may_be_stale(entries, trial)
        return halving.at_the_start(entries, trial, waiting(stale)) if stale else []

    def step() -> list[halving.Entry]:
        store = _folder_in(storage := open_store(), spec)
        try:
            require_conditional_put(store, "probe")
        except BadArgument:
            fault = "needs a storage that can write a file only if it is absent."
            fix = f"In the place of {storage.url}, use a server that takes If-None-Match."
            raise BadArgument("early_stop", rule.metric, fault, fix) from None
        return Ledger(store).add(decide)

    return trial.stop_in(persist(step)) is not None


def enter_cached(spec: JobSpec, open_store: Callable[[], Store], reached: Activity) -> None:
    """Or the trials that it beat in an earlier run would now go on with no rival."""
    rule, trial = spec.early_stop, halving.Trial(spec.task.map_index, spec.generation)
    assert rule
    if rule.after not in dict(reached.rungs.get(rule.metric, ())):
        log.warning("%s Its training has no value at report %d.", NOT_COMPARED, rule.after)
    decide = partial(halving.at_a_success, rule, trial=trial, reached=reached)
    try:
        persist(lambda: Ledger(_folder_in(open_store(), spec)).add(decide))
    except (Refused, Unavailable) as error:
        log.warning("%s %s", NOT_COMPARED, error)


def _folder_in(storage: Store, spec: JobSpec) -> Store:
    return storage.at(storage.url / _folder_of(spec))


def _folder_of(spec: JobSpec) -> str:
    return paths.sweep(replace(spec.task, map_index=-1).key)


def _access(spec: JobSpec, storage: Url) -> Credentials | None:
    return credentials_for(spec, storage) if storage.is_bucket else None
