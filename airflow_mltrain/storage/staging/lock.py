"""Makes the stages of one destination take turns, on any number of machines.

The holder rewrites a small file every few seconds. Waiters watch for it to stop changing, so no
two machines' clocks are ever compared.
"""

import contextlib
import json
import logging
import os
import socket
import threading
import time
import uuid
from typing import Any

import psutil

from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import Refused, Unavailable

from .ends import Destination, save
from .patience import tidy_up

log = logging.getLogger(__name__)

BEAT_SECONDS = 5.0
SILENT_SECONDS = 60.0
_SETTLE_SECONDS = 0.2


class LockLost(Unavailable):
    """Another stage took over, because this one seemed dead or both came at the same moment."""


class Lock:
    def __init__(self, home: Destination, name: str) -> None:
        self._home, self._name = home, name
        self._token = uuid.uuid4().hex
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)
        self._is_lost = False
        self.had_to_wait = False

    def acquire(self) -> None:
        seen, since, pause = None, clock.now(), 0.05
        while True:
            content = self._home.load(self._name)
            if content != seen:
                seen, since = content, clock.now()
            if content is None:
                # Some stores ignore the condition of a create, so it is read back.
                if self._home.create(self._name, self._content()) and self._is_ours():
                    break
            elif _holder(content).get("token") == self._token:
                break  # The reply to our own request was lost.
            elif _is_abandoned(_holder(content), clock.now() - since):
                save(self._home, self._name, self._content())
                clock.sleep(_SETTLE_SECONDS)  # Of several who take over, the last to write wins.
                if self._is_ours():
                    break
            else:
                if not self.had_to_wait:
                    machine = _holder(content).get("host", "another machine")
                    log.info("Waiting for a stage on %s that has the same destination.", machine)
                self.had_to_wait = True
                clock.sleep(pause)
                pause = min(pause * 1.5, 2)
        self._heart.start()

    def check(self) -> None:
        """Raise if the last beat found another holder. It sends no request."""
        if self._is_lost:
            raise LockLost(f"Another stage has taken {self._home.url / self._name}.")

    def confirm(self) -> None:
        """Raise unless the lock is ours at this moment."""
        self._is_lost = self._is_lost or not self._is_ours()
        self.check()

    def release(self) -> None:
        self._released.set()
        tidy_up(self._remove)  # A lock that stays behind goes silent.

    def _remove(self) -> None:
        self._heart.join()
        if self._is_ours():
            self._home.delete([self._name])

    def _beat(self) -> None:
        while not self._is_lost and not self._released.wait(BEAT_SECONDS):
            with contextlib.suppress(Refused, Unavailable):
                self.confirm()
                save(self._home, self._name, self._content())

    def _is_ours(self) -> bool:
        return _holder(self._home.load(self._name)).get("token") == self._token

    def _content(self) -> bytes:
        holder = {"token": self._token, "beat": time.time(), "pid": os.getpid(), **_machine()}
        return json.dumps({"version": 1, **holder}).encode()


def _holder(content: bytes | None) -> dict[str, Any]:
    with contextlib.suppress(ValueError, TypeError):
        return dict(json.loads(content or b""))
    return {}


def _machine() -> dict[str, object]:
    """Containers may share a host name and still number their processes apart."""
    namespace = None
    with contextlib.suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
    return {"host": socket.gethostname(), "booted": psutil.boot_time(), "namespace": namespace}


def _is_abandoned(holder: dict[str, Any], silent_for: float) -> bool:
    if not holder:  # Killed between making the file and filling it.
        return silent_for > 1
    if _machine().items() <= holder.items():
        try:
            if psutil.Process(holder["pid"]).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.Error as error:
            if isinstance(error, psutil.NoSuchProcess):
                return True
    return silent_for > SILENT_SECONDS
