"""Whose a task is, and whether it may still need its work. Its folder's age alone cannot tell."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from airflow_mltrain import backends
from airflow_mltrain.lifecycle.service import Service, ask
from airflow_mltrain.lifecycle.task_note import TaskNote, Where
from airflow_mltrain.lifecycle.timeline import JobEntry
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import Unavailable
from airflow_mltrain.model.naming import token_allows_retries, token_order
from airflow_mltrain.model.status import JobStatus
from airflow_mltrain.model.urls import parse_url

from .folder import Folder
from .storages import same_for_all_spellings

LONGEST_WAIT = 30 * 86400.0
"""For a retry, for which Airflow sets no limit."""

_NEVER_RETRIED = ("succeeded", "stopped")
_NO_FINAL_ENDING = (None, "unknown", "preempted")


class Task:
    """A `Train` has a folder in the storage of each target that has had a turn."""

    def __init__(self, key: str, folders: list[Folder]) -> None:
        self.key, self.folders = key, folders
        self.written = max(each.written for each in folders)
        self._jobs = [job for each in folders for job in each.jobs if job.backend]
        turns = [each.turn.of_generation.token for each in folders if each.turn]
        listed = [token for each in folders for token in each.generations]
        tokens = [*listed, *turns, *(job.generation for job in self._jobs)]
        self.generation = max(tokens, key=token_order, default="")
        """The latest."""

    @cached_property
    def note(self) -> TaskNote | None:
        """The latest. Of a `Train`'s copies, any that has retries left counts."""
        notes = [pair for each in self.folders for pair in each.notes.items()]
        notes.sort(key=lambda pair: (token_order(pair[0]), pair[1].has_retries_left))
        return notes[-1][1] if notes else None

    @cached_property
    def last_job(self) -> JobEntry | None:
        return max(self._jobs, key=lambda job: job.submitted, default=None)

    @cached_property
    def steering(self) -> Folder | None:
        """The folder with the turns of the latest generation."""
        for each in self.folders:
            if each.turn and each.turn.of_generation.token == self.generation:
                return each
        return None

    @property
    def has_succeeded(self) -> bool:
        if self.steering:
            return bool(self.steering.outcome and self.steering.outcome.result)
        reports = (report for each in self.folders for report in each.reports)
        return any(it.succeeded and it.generation == self.generation for it in reports)

    @property
    def has_ended(self) -> bool:
        """Whether Airflow is known to have seen its end, with no retry to come."""
        if any(self.generation in each.hits for each in self.folders):
            return not any(self.generation in each.notes for each in self.folders)
        if self.steering:
            outcome = self.steering.outcome
            is_final = bool(outcome and outcome.sequel == "stop") and not self._may_be_retried
            return self.has_succeeded or is_final
        if not (job := self.last_job):
            reports = (report for each in self.folders for report in each.reports)
            is_reported = any(it.generation == self.generation for it in reports)
            return is_reported and not self._may_be_retried
        is_final = job.ending not in _NO_FINAL_ENDING and not self._may_be_retried
        return job.generation == self.generation and (job.ending in _NEVER_RETRIED or is_final)

    @property
    def _may_be_retried(self) -> bool:
        if self.note and any(self.generation in each.notes for each in self.folders):
            return self.note.has_retries_left
        return token_allows_retries(self.generation)

    @property
    def doubt(self) -> str | None:
        """Why its records do not tell how it stands."""
        if doubt := next((each.doubt for each in self.folders if each.doubt), None):
            return doubt
        if self.note and self.note.home:
            home = parse_url("storage", self.note.home)
            seen = {same_for_all_spellings(each.url) for each in self.folders}
            if same_for_all_spellings(home) not in seen:
                return f"Its task may run elsewhere. Clean {home.parent} together with this."
        elif self.last_job and self.last_job.target and not any(it.turn for it in self.folders):
            return "Its task may run elsewhere. Clean the Train's own storage together with this."
        return None

    @property
    def where(self) -> Where | None:
        """Where its latest job is, if its records have the scope."""
        if self.steering and self.steering.turn and (handle := self.steering.turn.handle):
            return Where(handle.backend, handle.conn_id, handle.job.scope)
        return self.note.where if self.note else None

    def may_be_waiting(self) -> str | None:
        if self.has_ended or clock.now() > (until := self.written + LONGEST_WAIT):
            return None
        return (
            f"Its task may be running, or waiting for a retry. It stays until {clock.show(until)}."
        )


class Services:
    """Asks whether a task has a live job. `given` is for a folder that names no service."""

    def __init__(self, given: Service | None) -> None:
        self._given = given
        self._live: dict[str, dict[str, JobStatus]] = {}
        self._silent: dict[tuple[str, str], Unavailable] = {}

    def objection(self, task: Task) -> str | None:
        """It raises if the service cannot say."""
        if where := task.where:
            backend = where.backend, where.conn_id
            jobs = self._ask(
                backend, lambda: backends.for_jobs(*backend).find(where.scope, task.key)
            )
            live = next((each for each in jobs if each.state.is_live), None)
        else:
            job = task.last_job
            service = Service(job.backend, job.conn_id, job.where) if job else self._given
            if not service:
                is_known = any(each.turn for each in task.folders)
                return None if is_known else "It does not say where it ran. Give that connection."
            live = self._live_at(service).get(task.key)
        return f"Its job {live.job.identity.name} is {live.state}." if live else None

    def _live_at(self, service: Service) -> dict[str, JobStatus]:
        if (name := repr(service)) not in self._live:
            jobs = self._ask((service.backend, service.conn_id), service.list_jobs)
            self._live[name] = {it.job.identity.key: it for it in jobs if it.state.is_live}
        return self._live[name]

    def _ask(self, backend: tuple[str, str], call: Callable[[], Any]) -> list[JobStatus]:
        """A silence is sat out once, and not for each task."""
        if backend not in self._silent:
            try:
                return list(ask(call))
            except Unavailable as error:
                self._silent[backend] = error
        raise self._silent[backend].with_traceback(None)
