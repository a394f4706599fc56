"""Airflow's processes, as coroutines that stop before and after every call to the service.

Only one runs at a time, so a schedule decides exactly how two of them interleave.
"""

import contextlib
import json
import re
import threading
from dataclasses import dataclass

import greenlet
from urllib3.connection import HTTPConnection

from airflow_mltrain import TrainingFailed, backends
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import Refused, Unavailable
from airflow_mltrain.operators.failing import exceptions
from airflow_mltrain.storage.store import Store

here = threading.local()
"""`here.world` is the service of the schedule that this thread plays."""


@dataclass(frozen=True)
class Before:
    call: str
    is_write: bool


@dataclass(frozen=True)
class After:
    call: str
    is_write: bool


@dataclass(frozen=True)
class Asleep:
    since: float
    until: float


class Crash(BaseException):
    """SIGKILL. Airflow starts a trigger again, from its row, and never a task."""


class Terminate(BaseException):
    """SIGTERM, or a person who marks the task: `on_kill` is called."""


class Worker(greenlet.greenlet):
    """One try of a task, with the trigger that it may defer to."""

    def __init__(self, instance, operator, generation):
        super().__init__()
        self.generation = generation
        """How many clears came before it."""
        self.try_number = instance.try_number
        self.backends = {}
        self.at = self.result = self.error = None
        self.is_terminated = False
        self._instance, self._operator = instance, operator
        self._task = self._trigger = None

    def run(self):
        try:
            self.result = self._try()
        except (Refused, TrainingFailed) as error:
            self.error = error
        except Terminate:
            self.is_terminated = True
            with contextlib.suppress(Crash):
                self._trigger._poller().abandon() if self._trigger else self._task.on_kill()
        except Crash:
            pass

    def pause(self, at):
        """Hand over to the simulation. It answers true if the connection is to break here."""
        return self.parent.switch(at)

    def _try(self):
        method, arguments = "execute", {}
        while True:
            # A task that resumes is still the same try.
            self._instance.try_number -= 1
            context = self._instance.context(self._operator)
            self._task = context["task"]
            try:
                return getattr(self._task, method)(context, **arguments)
            except exceptions.TaskDeferred as deferral:
                method, arguments = deferral.method_name, {"event": self._fire(deferral.trigger)}

    def _fire(self, deferred):
        """Take the trigger's steps here, since its own threads would be out of our hands."""
        while True:
            self._trigger = self._instance.rebuild(deferred)
            self.backends.clear()
            with contextlib.suppress(Crash):
                while not isinstance(answer := self._trigger._poll(), dict):
                    clock.sleep(answer)
                self._trigger = None
                self.backends.clear()
                return json.dumps(answer)


def current():
    return running if isinstance(running := greenlet.getcurrent(), Worker) else None


def install(monkeypatch):
    """Give each worker its own backends, its world's clock, and a stop at each HTTP request."""
    open_backend, send, receive = (
        backends.open_backend,
        HTTPConnection.request,
        HTTPConnection.getresponse,
    )

    def open_own_backend(name, conn_id):
        if not (worker := current()):
            return open_backend(name, conn_id)
        if name not in worker.backends:
            worker.backends[name] = backends.backend_class(name)(conn_id)
        return worker.backends[name]

    def sleep(seconds):
        if worker := current():
            worker.pause(Asleep(clock.now(), clock.now() + seconds))
        else:
            here.world.sleep(seconds)

    def request(connection, method, url, *arguments, **options):
        path = url.partition("?")[0]
        is_write = method != "GET" and not re.search("/token$|/entries:list$", path)
        connection.call = f"{method} {path}", is_write
        if (worker := current()) and worker.pause(Before(*connection.call)):
            raise ConnectionAbortedError("The request was lost.")
        return send(connection, method, url, *arguments, **options)

    def getresponse(connection):
        response = receive(connection)
        if (worker := current()) and worker.pause(After(*connection.call)):
            response.close()
            raise ConnectionResetError("The reply was lost.")
        return response

    monkeypatch.setattr(backends, "open_backend", open_own_backend)
    monkeypatch.setattr(clock, "now", lambda: here.world.now())
    monkeypatch.setattr(clock, "sleep", sleep)
    monkeypatch.setattr(HTTPConnection, "request", request)
    monkeypatch.setattr(HTTPConnection, "getresponse", getresponse)


def stop_at_storage(monkeypatch):
    """obstore makes its requests outside Python, so a worker stops around each of its calls."""

    def stopping(verb, method):
        def call(store, name="", *arguments):
            at = f"{verb} {store.url / name}", verb != "GET"
            if (worker := current()) and worker.pause(Before(*at)):
                raise Unavailable("The request was lost.")
            # Not on the worker's greenlet, which must not stop while obstore asks for a token.
            answer = greenlet.greenlet(method).switch(store, name, *arguments)
            if worker and worker.pause(After(*at)):
                raise Unavailable("The reply was lost.")
            return answer

        return call

    for name, verb in {"read": "GET", "write": "PUT", "create": "PUT", "delete": "DELETE"}.items():
        monkeypatch.setattr(Store, name, stopping(verb, getattr(Store, name)))
