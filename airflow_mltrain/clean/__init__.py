"""Finds what old tasks hold in storage and at their service, and removes it."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import timedelta
from functools import partial
from typing import Literal

from airflow_mltrain.backends.base import KeepsLeases
from airflow_mltrain.config import settings
from airflow_mltrain.config.connections import LOCAL
from airflow_mltrain.lifecycle.service import PROBLEMS, Service, ask
from airflow_mltrain.model import clock, units
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.formats import Json, answer
from airflow_mltrain.model.naming import fingerprint
from airflow_mltrain.model.urls import parse_url, played_locally
from airflow_mltrain.storage.credentials import choose_connection

from . import leases
from .parts import Kind
from .removal import Outcome, Removal
from .storages import Storage, open_storage, same_for_all_spellings
from .survey import Survey, Terms, Verdict

__all__ = ["Cleaning", "Holding", "clean"]

Place = str | os.PathLike[str]


@dataclass(frozen=True)
class Holding:
    kind: Kind | Literal["lease"]
    name: str
    """A URL, or a lease's name."""
    last_used: str
    outcome: Outcome
    detail: str = ""
    """Why it is kept, or could not be removed."""
    bytes: int = 0
    files: int = 0
    dag_id: str | None = None
    task_id: str | None = None
    run_id: str | None = None
    map_index: int | None = None

    def __str__(self) -> str:
        size = "" if self.kind == "lease" else f" ({units.show_size(self.bytes)})"
        return f"{self.kind} {self.name}{size}: {self.outcome}. {self.detail}".strip()


@dataclass(frozen=True)
class Cleaning:
    holdings: list[Holding] = field(default_factory=list)
    """The largest first."""
    errors: list[str] = field(default_factory=list)
    """What could not be read or removed."""
    skipped: list[str] = field(default_factory=list)
    """What was not looked at."""

    def to_json(self) -> Json:
        return answer("cleaning", asdict(self))


def clean(
    storage: Place | Sequence[Place] | None = None,
    *,
    older_than: str | timedelta = "30d",
    delete: bool = False,
    outputs: bool = False,
    adopt: bool = False,
    storage_conn_id: str | None = None,
    conn_id: str | None = None,
    **where: Mapping[str, str] | str | None,
) -> Cleaning:
    """List the snapshots, logs, code and outputs of old tasks, and the leases that have ended.

    It reads only connections and settings from Airflow, so it runs in a task too. One failure does
    not stop the rest: see `errors` in what it returns.

    :param storage: The `storage` of the tasks, or a list of all those of a `Train`'s targets.
        Defaults to `[mltrain] storage`.
    :param older_than: How long ago a task was last written to, like `"30d"`.
    :param delete: Whether to remove what it finds.
    :param outputs: Whether outputs may go too. Those that a later run would use still stay.
    :param adopt: Whether what names no deployment, as earlier releases left it, is this Airflow's.
    :param storage_conn_id: The connection for `storage`.
    :param conn_id: The service whose ended leases to look at. It is also asked about the tasks
        whose records do not say where they ran.
    :param where: As for `reap`.
    """
    delete, age = units.parse_flag("delete", delete), _parse_age(older_than)
    for name, value in where.items():
        if value and not conn_id:
            raise BadArgument(name, value, "has no meaning without a connection.", "Give one.")
    terms = Terms(
        cutoff=clock.now() - age,
        deployment=fingerprint(settings.deployment()),
        outputs=units.parse_flag("outputs", outputs),
        adopt=units.parse_flag("adopt", adopt),
        service=Service.behind(conn_id, **where) if conn_id else None,
    )
    storages = _open(storage, storage_conn_id or None, conn_id or None)
    survey = Survey(storages, terms)
    verdicts, errors = list(survey.verdicts()), list(survey.errors)
    removal, skipped = Removal(survey.pointers), list(_skipped(storages, survey, terms, age))
    if delete and (due := [each for each in verdicts if not each.why_kept]):
        survey = removal.remove(due, partial(Survey, storages, terms, survey.pointers))
        errors += survey.errors
    holdings = [_holding(each, removal) for each in verdicts]
    try:
        holdings.extend(_leases(terms, survey, delete))
    except PROBLEMS as error:
        errors.append(f"The leases cannot be listed: {error}")
    errors += [str(each) for each in holdings if each.outcome == "failed"]
    holdings.sort(key=lambda each: (-each.bytes, each.name))
    return Cleaning(holdings, list(dict.fromkeys(errors)), skipped)


def _parse_age(value: object) -> float:
    """A bare number might be meant as days, and `6m` as months."""
    if not isinstance(value, timedelta) and re.fullmatch(
        r"[-+\d.e_ ]*m?", str(value).strip(), re.I
    ):
        fix = "Write it like '30d', '12h' or '90min'."
        raise BadArgument("older_than", value, "has no unit that is certain.", fix)
    try:
        return units.parse_duration("older_than", value)
    except BadArgument as error:
        raise BadArgument(error.name, value, error.fault, "Write it like '30d'.") from None


def _open(
    given: Place | Sequence[Place] | None, storage_conn_id: str | None, conn_id: str | None
) -> list[Storage]:
    texts = [given] if isinstance(given, str | os.PathLike) else list(given or ())
    if not (texts := texts or list(filter(None, [settings.get("storage")]))):
        if conn_id not in (None, LOCAL):
            return []
        if not (runs := settings.local_root() / "runs").is_dir() and conn_id:
            return []
        if not runs.is_dir():
            raise BadArgument("storage", None, "is missing.", "Give it, or set [mltrain] storage.")
        texts = [runs]
    urls = [
        parse_url("storage", units.unwrapped(it) if isinstance(it, str) else it) for it in texts
    ]
    opened = []
    for url in {same_for_all_spellings(each): each for each in urls}.values():
        if conn_id == LOCAL:
            url = played_locally(url, settings.local_root())
        only = storage_conn_id if len(urls) == 1 else None
        chosen = choose_connection(url, only, storage_conn_id or conn_id) if url.is_bucket else None
        opened.append(open_storage(url, chosen))
    return opened


def _skipped(storages: list[Storage], survey: Survey, terms: Terms, age: float) -> Iterator[str]:
    if not storages:
        yield "No storage was looked at: give one, or set [mltrain] storage."
    elif not (survey.tasks or survey.errors):
        yield f"No task has a folder directly in {' or '.join(str(it.url) for it in storages)}."
    if recent := sum(each.written > terms.cutoff for each in survey.tasks.values()):
        yield f"{recent} task(s) of the last {units.show_duration(age)} are not listed."


def _holding(verdict: Verdict, removal: Removal) -> Holding:
    task, _, part, why_kept = verdict
    before: tuple[Outcome, str] = ("kept", why_kept) if why_kept else ("found", "")
    outcome, detail = removal.endings.get(verdict.url, before)
    names = ("dag_id", "task_id", "run_id", "map_index") if task.note else ()
    return Holding(
        kind=part.kind,
        name=verdict.url,
        last_used=clock.to_iso(task.written),
        outcome=outcome,
        detail=detail,
        bytes=sum(each.size for each in part.content.values()),
        files=len(part.content),
        **{name: getattr(task.note, name) for name in names},
    )


def _leases(terms: Terms, survey: Survey, delete: bool) -> Iterator[Holding]:
    if not (terms.service and isinstance(backend := terms.service.jobs, KeepsLeases)):
        return
    for lease in ask(partial(backend.ended_leases, terms.cutoff)):
        found = Holding("lease", lease.name, clock.to_iso(lease.ended), "found")
        why_kept = leases.why_kept(lease, terms, survey)
        try:
            if why_kept or not delete:
                yield replace(found, outcome="kept", detail=why_kept) if why_kept else found
            elif ask(partial(backend.delete_lease, lease)):
                yield replace(found, outcome="done")
            else:
                yield replace(found, outcome="kept", detail="Its run has taken a new lease.")
        except PROBLEMS as error:
            yield replace(found, outcome="failed", detail=str(error))
