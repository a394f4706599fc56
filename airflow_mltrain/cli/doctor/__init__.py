"""`mltrain doctor`."""

import os
import platform
import textwrap
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version
from itertools import chain

from airflow_mltrain.backends.base import Check
from airflow_mltrain.config import deployment, settings
from airflow_mltrain.config.connections import LOCAL
from airflow_mltrain.lifecycle.service import Service
from airflow_mltrain.model.formats import Json

from .. import services
from ..console import Console
from ..exits import Exit, Stop
from ..inside_airflow import without_secrets
from ..parser import OPTIONS_OF_A_RUN, OPTIONS_OF_A_TASK, backend_options

_MARGIN = " " * 19
_NEEDED_BY_A_JOB = ("connection", "credentials", "permissions", "storage")
_PACKAGES = (
    *("airflow-mltrain", "apache-airflow", "obstore"),
    *("azure-batch", "kubernetes", "google-cloud-aiplatform"),
)


def run(options: Namespace, console: Console) -> Exit:
    if not options.run:
        _refuse(options, OPTIONS_OF_A_RUN, "needs --run.")
    if options.dag_file:
        return _check_a_task(options, console)
    _refuse(options, OPTIONS_OF_A_TASK, "needs a DAG file and a task.")
    options.conn_id = options.conn_id or os.getenv("MLTRAIN_CONN_ID")
    if not options.conn_id:
        raise Stop(Exit.BAD_ARGUMENT, "Give --conn-id ID, or a DAG file and a task.")
    checks: list[Check] = []

    def tell(check: Check) -> None:
        checks.append(check := _redacted(check))
        if not console.wants_json:
            console.answer(None, _shown(check))

    for check in _checks(options):
        tell(check)
    if options.run:
        tell(_versions())
        if any(check.subject in _NEEDED_BY_A_JOB and not check.passed for check in checks):
            console.note("No job is started until those checks pass.")
        else:
            _run_a_job(options, console, tell)
    return _sum_up(list(map(asdict, checks)), console)


def _check_a_task(options: Namespace, console: Console) -> Exit:
    from .targets import findings

    if not options.task_id:
        raise Stop(Exit.BAD_ARGUMENT, "Give the id of a task after the DAG file.")
    own = ("conn_id", "storage", "storage_conn_id", *backend_options())
    _refuse(options, own, "has no meaning with a DAG file, whose task says where it runs.")
    _refuse(options, ["run"], "tries one connection. Give --conn-id in place of the DAG file.")
    found: list[Json] = []
    for name, checks in findings(options):
        target = without_secrets(name)
        if not console.wants_json:
            console.answer(None, f"\n{target}" if found else target)
        for check in map(_redacted, checks):
            found.append({"target": target, **asdict(check)})
            if not console.wants_json:
                console.answer(None, _shown(check))
    return _sum_up(found, console)


def _refuse(options: Namespace, names: Iterable[str], why: str) -> None:
    for name in names:
        if getattr(options, name):
            raise Stop(Exit.BAD_ARGUMENT, f"--{name.replace('_', '-')} {why}")


def _sum_up(checks: list[Json], console: Console) -> Exit:
    failed = sum(not check["passed"] for check in checks)
    summary = f"{failed} of {len(checks)} checks failed." if failed else "All checks passed."
    console.answer(checks, f"\n{summary}")
    return Exit.FAILED if failed else Exit.OK


def _run_a_job(options: Namespace, console: Console, tell: Callable[[Check], None]) -> None:
    from .tasks import Tasks
    from .trial import Trial

    trial = Trial(Tasks.of(_service(options), options), tell)
    console.note(without_secrets(f"\n{trial.offer()}"))
    if not options.yes:
        console.confirm("Run it?", "run it", "Nothing was started.")
    trial.run()


def _service(options: Namespace) -> Service:
    storage = {"storage": options.storage, "storage_conn_id": options.storage_conn_id}
    return Service.behind(options.conn_id, **services.where(options), **storage)


def _versions() -> Check:
    found = [f"Python {platform.python_version()}"]
    for name in _PACKAGES:
        with suppress(PackageNotFoundError):
            found.append(f"{name} {version(name)}")
    return Check("versions", True, f"{', '.join(found)}.")


def _checks(options: Namespace) -> Iterator[Check]:
    checks: list[Iterator[Check]] = []

    def connect() -> str:
        service = _service(options)
        checks.append(service.jobs.checks(service.where))
        return f"{service.conn_id!r} leads to the {service.backend} backend."

    yield Check.of("connection", connect)
    yield from chain(*checks)
    if checks and options.conn_id != LOCAL:
        yield _deployment()


def _deployment() -> Check:
    """It only warns, since an Airflow that is alone on its account needs no name."""
    if risk := deployment.risk():
        return Check("deployment", True, risk, deployment.FIX)
    return Check("deployment", True, f"This Airflow is {settings.deployment()!r} to its jobs.")


def _redacted(check: Check) -> Check:
    fix = check.fix and without_secrets(check.fix)
    return Check(check.subject, check.passed, without_secrets(check.detail), fix)


def _shown(check: Check) -> str:
    text = f"{check.detail}\nFix: {check.fix}" if check.fix else check.detail
    verdict = ("warn" if check.fix else "ok") if check.passed else "FAIL"
    start = f"{verdict:6}{check.subject} ".ljust(len(_MARGIN))
    return start + textwrap.indent(text, _MARGIN).lstrip()
