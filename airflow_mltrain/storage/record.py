"""Opens a task's folder, and reads its result. `launcher/protocol/paths.py` says where."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.launcher.protocol.report import Report
from airflow_mltrain.model import clock
from airflow_mltrain.model.naming import JobIdentity
from airflow_mltrain.model.urls import Url

from .credentials import Credentials
from .store import Store

_PATIENCE = timedelta(seconds=10)
_KEPT_FOR = 300.0


class RecordStores:
    """A client for each bucket, which the waiters share and which gives up soon.

    To open one reads a connection, and perhaps a key from the cloud: too much for every poll.
    """

    def __init__(self) -> None:
        self._opened: dict[object, tuple[float, Store]] = {}

    def open(
        self, url: Url, whose: object, access: Callable[[], Credentials | str | None]
    ) -> Store:
        """`whose` tells apart the ways in which `access` may sign in."""
        key = replace(url, path=""), whose
        opened, store = self._opened.get(key, (0.0, None))
        if store is None or clock.now() - opened > _KEPT_FOR:
            store = Store(url, access(), retries=1, patience=_PATIENCE)
            self._opened[key] = clock.now(), store
        return store.at(url)


def read_report(
    read: Callable[[str], bytes | None], job: JobIdentity, instance: str = ""
) -> Report | None:
    """Give the latest of the job's generation, or None if there is no whole one.

    `read` takes a name in the task's folder. `instance` tells a job from a duplicate.
    """
    for whose in dict.fromkeys((instance, "")):
        content = read(paths.result(job.generation.token, whose))
        with suppress(ValueError):
            return Report.from_json(content or b"")
    return None
