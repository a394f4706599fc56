"""A task's log and report: from its node while that is there, and then from storage."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.launcher.protocol.report import Report
from airflow_mltrain.model.errors import Reason
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.naming import fingerprint
from airflow_mltrain.model.status import JobRef, LogChunk
from airflow_mltrain.model.urls import parse_url
from airflow_mltrain.storage.record import read_report
from airflow_mltrain.storage.store import Store

from . import bootstrap
from .blobs import open_store
from .client import Client
from .resources import Task
from .tasks import path_of

log = logging.getLogger(__name__)

_CHUNK = 2 * 2**20
_OVERLAP = 256
_MOST_RANKS = 8

Reader = Callable[[int, int], bytes | None]
"""Gives so many bytes from an offset on, or None if the file is out of reach."""


def read_log(client: Client, ref: JobRef, cursor: Json, ended: bool) -> LogChunk:
    readers = {"": _task_file(client, ref, "stdout.txt", ended)}
    if not ref.notes.get("launcher"):
        readers["stderr"] = _task_file(client, ref, "stderr.txt", ended)
    if ref.notes.get("nodes", 1) > 1:
        readers |= _other_nodes(client, ref)
    streams, cursor = {}, dict(cursor)
    for name, reader in readers.items():
        streams[name], cursor[name] = _follow(reader, cursor.get(name))
    return LogChunk(streams, cursor, more=any(len(each) >= _CHUNK for each in streams.values()))


def report(client: Client, ref: JobRef) -> Report | None:
    if not ref.notes.get("launcher"):
        return _implied_report(client, ref)
    identity, stored = ref.identity, None
    if records := _records(client, ref):
        stored = read_report(records.read, identity)
        if stored and (stored.succeeded or stored.job == identity.name):
            return stored
    path = f"{path_of(ref)}/files/wd/{bootstrap.REPORT}"
    on_node = client.read("read the launcher's report", path, 0, _CHUNK)
    with suppress(ValueError):
        return Report.from_json(on_node or b"")
    return _implied_report(client, ref) or stored


def _implied_report(client: Client, ref: JobRef) -> Report | None:
    """What Batch's own record shows, where no launcher could tell us."""
    if not (found := client.get(f"read the task {ref.id!r}", path_of(ref), Task.FIELDS)):
        return None
    task, identity = Task(found), ref.identity
    starts = identity.history.attempts + task.requeues
    report = Report(identity.name, identity.generation.token, False, attempts=starts)
    if not task.succeeded:
        is_preempted = task.requeues > task.max_requeues
        return replace(report, reason=Reason.PREEMPTED) if is_preempted else None
    if ref.notes.get("launcher"):
        if ref.notes.get("records"):
            return None
        # It exits with 0 only after it has written its result, on a node or mount out of our reach.
        log.warning("The task's node has gone, and its metrics with it. Blob storage= keeps them.")
    return replace(
        report, succeeded=True, attempts=starts + 1, output_uri=ref.notes.get("output_uri")
    )


def _follow(read: Reader, position: Json | None) -> tuple[bytes, Json | None]:
    """Read some bytes twice: if they have changed, the task has begun again on another node."""
    offset = position["offset"] if position else 0
    known = min(offset, _OVERLAP)
    content = read(offset - known, known + _CHUNK)
    if content is None:
        return b"", position
    if position and offset and fingerprint(content[:known].hex()) != position["tail"]:
        restarted, position = _follow(read, None)
        return b"\n" + restarted, position
    tail = fingerprint(content[-_OVERLAP:].hex())
    return content[known:], {"offset": offset - known + len(content), "tail": tail}


def _task_file(client: Client, ref: JobRef, name: str, ended: bool) -> Reader:
    def read(start: int, length: int) -> bytes | None:
        content = client.read("read the task's log", f"{path_of(ref)}/files/{name}", start, length)
        if content is None and ended and (records := _records(client, ref)):
            return records.read(paths.of_the_service(ref.identity.name, name), start, length)
        return content

    return read


def _other_nodes(client: Client, ref: JobRef) -> dict[str, Reader]:
    readers: dict[str, Reader] = {}
    file = f"workitems/{ref.id.replace('/', '/job-1/')}/{bootstrap.RANK_LOG}"
    for subtask in client.all("list the task's nodes", f"{path_of(ref)}/subtasksinfo")[
        :_MOST_RANKS
    ]:
        if node := subtask.get("nodeInfo"):
            path = f"/pools/{node['poolId']}/nodes/{node['nodeId']}/files/{file}"
            readers[f"node {subtask['id']}"] = partial(client.read, "read a node's log", path)
    return readers


def _records(client: Client, ref: JobRef) -> Store | None:
    if not (url := ref.notes.get("records")):
        return None
    return open_store(parse_url("storage", url), ref.notes["storage_conn_id"], client.account)
