"""`mltrain jobs shell`."""

import signal
import subprocess
from argparse import Namespace

from airflow_mltrain.backends.base import OpensShells, WayIn
from airflow_mltrain.lifecycle.service import Service, ask
from airflow_mltrain.model.errors import BadArgument, Refused
from airflow_mltrain.model.status import JobStatus, State

from .console import Console
from .exits import Exit, Stop
from .jobs import find
from .services import service_for


def shell(options: Namespace, console: Console) -> int:
    service = service_for(options)
    way = _way_in(service, find(service, options.job), options.rank)
    if way.here and not console.wants_json:
        return _run([*way.here, *(["sh", "-c", options.text] if options.text else [])], console)
    if options.text:
        fault = "runs only for a job on this machine, and not with --json."
        raise BadArgument("-c", options.text, fault, "Leave it out, to see the way in.")
    console.answer({"steps": way.steps, "needs": way.needs}, "\n".join(way.steps))
    if way.needs and not console.wants_json:
        console.note(f"That needs {way.needs}")
    return Exit.OK


def _way_in(service: Service, status: JobStatus, rank: int) -> WayIn:
    name = status.job.identity.name
    if not status.state.is_live:
        fix = "keep_on_failure= holds the nodes of a job that fails."
        raise Stop(Exit.NOT_FOUND, f"{name} has {status.state}, and has no node any more. {fix}")
    if status.state is State.QUEUED:
        raise Stop(
            Exit.TRY_AGAIN, f"{name} is queued, and has no node yet. {status.detail}".strip()
        )

    def look() -> WayIn | None:
        if not isinstance(backend := service.jobs, OpensShells):
            raise Refused(f"{service.description.title} has no way into a job.")
        return backend.way_in(status.job, rank)

    if (way := ask(look)) is None:
        fix = "Ranks count from 0. If the job is just starting, try again."
        raise Stop(Exit.NOT_FOUND, f"No node runs rank {rank} of {name} now. {fix}")
    return way


def _run(command: list[str], console: Console) -> int:
    # Ctrl-C is the shell's. A handler, unlike SIG_IGN, is not inherited.
    before = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        code = subprocess.call(command, stdout=console.stdout)
    finally:
        signal.signal(signal.SIGINT, before)
    return code if code >= 0 else 128 - code
