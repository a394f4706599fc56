"""`mltrain jobs`."""

import contextlib
from argparse import Namespace
from collections.abc import Iterator, Mapping
from dataclasses import replace

from airflow_mltrain.launcher.protocol.activity import job_key
from airflow_mltrain.launcher.protocol.report import HIDDEN_PREFIXES, Report
from airflow_mltrain.lifecycle.handle import JobHandle, StoredJob
from airflow_mltrain.lifecycle.record import TaskRecord
from airflow_mltrain.lifecycle.relay import Relay
from airflow_mltrain.lifecycle.service import Service, ask
from airflow_mltrain.lifecycle.timeline import JobEntry
from airflow_mltrain.lifecycle.verdict import Ending
from airflow_mltrain.model import clock
from airflow_mltrain.model.errors import BadArgument, Reason, Refused, Unavailable
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.status import Failure, JobStatus, State
from airflow_mltrain.model.units import show_duration

from .console import Console, table, timestamp
from .exits import Exit, Stop
from .services import service_for

_DETAIL_WIDTH = 70
_LAST_LINES_ALLOWANCE = 60.0
# The tasks that wait for their jobs draw on the same quota.
_SHARE_OF_LOG_READS = 0.25


def list_all(options: Namespace, console: Console) -> None:
    service = service_for(options)
    found = service.list_jobs()
    live = [status for status in found if status.state.is_live]
    ended = [status for status in found if not status.state.is_live]
    shown = [*live, *(_explained(service, status) for status in ended[: options.ended])]
    console.answer(list(map(_fields, shown)), table(list(map(_row, shown))))
    if (hidden := len(found) - len(shown)) and options.ended:
        console.note(f"Older jobs are left out. Add --ended {options.ended + hidden} for all.")
    elif not shown:
        console.note("There are no live jobs." if found else "There are no jobs.")


def logs(options: Namespace, console: Console) -> None:
    service = service_for(options)
    reader = LogReader(service, find(service, options.job))
    for stream, text in reader.lines(options.follow):
        if not text.startswith(HIDDEN_PREFIXES):
            console.line({"stream": stream, "text": text}, f"[{stream}] {text}" if stream else text)
    if (status := reader.status) is None:
        raise Stop(Exit.NOT_FOUND, f"The service no longer knows the job {options.job}.")
    if status.state is State.QUEUED:
        console.note(f"The job is queued. {status.detail}".rstrip())
    elif options.follow and status.state is State.FAILED:
        fields = _fields(_explained(service, status))
        how = "was stopped" if fields["state"] == "stopped" else f"failed: {fields['reason']}"
        raise Stop(Exit.FAILED, f"The job {how}: {fields['detail']}")


def cancel(options: Namespace, console: Console) -> None:
    service = service_for(options)
    found = find(service, options.job)
    if not found.state.is_live:
        console.answer(_fields(found), f"{options.job} had already {found.state}.")
        return
    last = service.stop_job(found.job, options.timeout)
    fields = _fields(last) if last else {**_fields(found), "state": "gone"}
    console.answer(fields, f"{options.job} has stopped: {fields['reason'] or fields['state']}.")


class LogReader:
    def __init__(self, service: Service, status: JobStatus) -> None:
        self.status: JobStatus | None = status
        self._service, self._job = service, status.job
        self._cursor: Json = {}

    def lines(self, follow: bool) -> Iterator[tuple[str, str]]:
        relay = Relay(limit=0)
        for streams in self._chunks(follow):
            yield from relay.lines(streams)
        yield from relay.lines({name: b"\n" for name, rest in relay.unfinished.items() if rest})

    def _chunks(self, follow: bool) -> Iterator[Mapping[str, bytes]]:
        pause = max(1.0, 60 / self._service.jobs.log_reads_per_minute / _SHARE_OF_LOG_READS)
        while follow and self.status and self.status.state.is_live:
            yield from self._so_far(ended=False)
            clock.sleep(pause)
            self.status = ask(lambda: self._service.jobs.status(self._job))
        yield from self._so_far(ended=not (self.status and self.status.state.is_live))

    def _so_far(self, ended: bool) -> Iterator[Mapping[str, bytes]]:
        """The last lines of a job that has ended may still be on their way."""
        progressed = clock.now()
        while True:
            chunk = ask(lambda: self._service.jobs.read_log(self._job, self._cursor, ended))
            self._cursor = chunk.cursor
            yield chunk.streams
            if not chunk.more:
                return
            if any(chunk.streams.values()):
                progressed = clock.now()
            elif clock.now() - progressed > _LAST_LINES_ALLOWANCE:
                raise Unavailable("The rest of the log has not arrived.")
            else:
                clock.sleep(max(1.0, (clock.now() - progressed) / 2))


def find(service: Service, name: str) -> JobStatus:
    found = [each for each in service.list_jobs() if name in (each.job.identity.name, each.job.id)]
    if not found:
        raise Stop(Exit.NOT_FOUND, f"There is no job {name!r}. See `mltrain jobs list`.")
    if len(found) > 1:
        ids = ", ".join(f"{each.job.id} ({each.state})" for each in found)
        raise BadArgument("job", name, "is the name of several jobs.", f"Give an id: {ids}.")
    return found[0]


def report_of(service: Service, status: JobStatus) -> Report | None:
    # Whoever may list jobs may still have no access to their storage.
    with contextlib.suppress(Refused, Unavailable):
        return service.jobs.report(status.job)
    return None


def entry_of(service: Service, status: JobStatus) -> JobEntry | None:
    identity = status.job.identity
    key = job_key(identity.generation.token, identity.name)
    listed = TaskRecord(lambda: service.jobs, status.job).jobs() or ()
    return next((each for each in listed if each.key == key), None)


def stop_of(entry: JobEntry | None) -> Failure | None:
    """Its service knows only that it was cancelled."""
    is_stopped = entry and entry.ending == Reason.STOPPED
    return Failure(Reason.STOPPED, "early_stop has ended this trial.") if is_stopped else None


def _explained(service: Service, status: JobStatus) -> JobStatus:
    """The service sees only an exit code, and the launcher's report says what it meant."""
    if status.state is not State.FAILED:
        return status
    job = StoredJob.of(status.job)
    handle = JobHandle(backend=service.backend, conn_id="", stored_job=job, task_id="")
    failure = Ending(handle, status, report_of(service, status)).failure
    if failure and failure.reason is Reason.CANCELLED:
        failure = stop_of(entry_of(service, status)) or failure
    return replace(status, failure=failure)


def _fields(status: JobStatus) -> Json:
    job, failure = status.job, status.failure
    is_stopped = failure and failure.reason is Reason.STOPPED
    return {
        "name": job.identity.name,
        "id": job.id,
        "state": "stopped" if is_stopped else status.state.value,
        "reason": failure.reason.value if failure else None,
        "detail": failure.message if failure else status.detail,
        "created": timestamp(status.created),
        "expires": timestamp(job.expires),
        "run_seconds": None if status.run_seconds is None else round(status.run_seconds, 1),
        "url": job.url,
    }


def _row(status: JobStatus) -> dict[str, object]:
    fields = _fields(status)
    detail = fields["detail"]
    return {
        **{name: fields[name] for name in ("name", "state", "reason", "created")},
        "ran": show_duration(status.run_seconds) if status.run_seconds else None,
        "detail": detail if len(detail) <= _DETAIL_WIDTH else f"{detail[:_DETAIL_WIDTH]}…",
    }
