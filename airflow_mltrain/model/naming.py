"""Derives a job's name and labels from its task, so that nothing has to be remembered."""

import base64
import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import astuple, dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Self

LABEL_PREFIX = "mltrain-"
VERSION_LABEL = "mltrain-version"
KEY_LABEL = "mltrain-key"
LABELS_VERSION = "1"

_EPOCH = datetime.fromtimestamp(0, UTC)
_READABLE_LENGTH = 24
KEY = r"[a-z][a-z0-9-]*-[a-z2-7]{16}"
GENERATION = r"\d{8}-\d{6}-\d{6}-\d+-\d+"
"""Patterns for the name of a task's folder, and of a generation's in that."""
_JOB_NAME = re.compile(rf"(?P<key>{KEY})-(?P<sequence>[0-9]+)")


def fingerprint(*values: object) -> str:
    """Hash JSON values into 16 lower-case letters and digits."""
    digest = hashlib.sha256(json.dumps(values, sort_keys=True).encode()).digest()
    return base64.b32encode(digest[:10]).decode().lower()


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")


@dataclass(frozen=True)
class TaskRef:
    """One task instance of one Airflow."""

    deployment: str
    dag_id: str
    run_id: str
    task_id: str
    map_index: int = -1

    @property
    def run(self) -> str:
        return f"{self.dag_id}/{self.run_id}"

    def series(self, map_key: str | None) -> str:
        """Like `key`, and the same in every run."""
        item = replace(self, run_id=map_key or "", map_index=-1 if map_key else self.map_index)
        return item.key

    @property
    def key(self) -> str:
        """At most 41 of `[a-z0-9-]`, starting with a letter: legal on every service."""
        task = _slug(self.task_id)[-_READABLE_LENGTH // 2 :]
        dag = _slug(self.dag_id)[: _READABLE_LENGTH - len(task) - 1]
        readable = _slug(f"{dag}-{task}").lstrip("0123456789-") or "job"
        return f"{readable}-{fingerprint(*astuple(self))}"


@dataclass(frozen=True)
class Generation:
    """Where a try stands in its task's history. It tells a retry from a clear.

    A retry keeps `max_tries`, and a clear sets it to the last try's number plus `retries`.
    """

    run_started: int
    """In microseconds. It changes when a finished run is cleared, or deleted and made again."""
    clear_number: int = 0
    max_tries: int = 0
    retries: int = 0
    try_number: int = 1

    @classmethod
    def of(cls, run_started: datetime, *counts: int) -> Self:
        return cls(round(run_started.timestamp() * 1_000_000), *counts)

    @classmethod
    def from_label(cls, label: str) -> Self:
        return cls(*map(int, label.split("-")))

    @property
    def label(self) -> str:
        return "-".join(map(str, astuple(self)))

    @property
    def token(self) -> str:
        """The generation's folder in storage. Retries agree on it even if the job is forgotten."""
        started = _EPOCH + timedelta(microseconds=self.run_started)
        return f"{started:%Y%m%d-%H%M%S-%f}-{self.max_tries}-{self._last_cleared_try}"

    @property
    def has_retries_left(self) -> bool:
        return self.try_number <= self.max_tries

    @property
    def is_retry(self) -> bool:
        return self.try_number > self._last_cleared_try + 1

    @property
    def _last_cleared_try(self) -> int:
        return max(0, self.max_tries - self.retries)

    def precedes(self, other: "Generation") -> bool:
        """Whether a person cleared the task, or made its run again, between this and `other`."""
        if self.run_started != other.run_started:
            return self.run_started < other.run_started
        if self.try_number >= other.try_number:
            return False
        # Lowering `retries` can hide a clear from `max_tries`, but not from the run's own count.
        return self.max_tries != other.max_tries or (
            self.clear_number != other.clear_number and self.try_number <= other._last_cleared_try
        )


@dataclass(frozen=True)
class History:
    """What the earlier jobs of a generation used up."""

    attempts: int = 0
    billed_seconds: int = 0
    preemptions: int = 0
    """Since Airflow's latest try began."""
    run_seconds: int = 0
    """Since Airflow's latest try began."""


@dataclass(frozen=True)
class JobIdentity:
    key: str
    sequence: int
    generation: Generation
    digest: str
    history: History = field(default_factory=History)
    unreadable: str | None = None
    """Why the job's labels cannot be read. Only its key and sequence then mean anything."""

    @property
    def name(self) -> str:
        return f"{self.key}-{self.sequence}"

    @property
    def training_id(self) -> str:
        """The same for every job of the generation. It starts with the run's start, in UTC."""
        token = self.generation.token
        return f"{token[:15]}-{fingerprint(self.key, token)[:8]}"

    def to_labels(self) -> dict[str, str]:
        """Each name and value is at most 63 of `[a-z0-9-]`."""
        return {
            VERSION_LABEL: LABELS_VERSION,
            KEY_LABEL: self.key,
            "mltrain-sequence": str(self.sequence),
            "mltrain-generation": self.generation.label,
            "mltrain-digest": self.digest,
            "mltrain-history": "-".join(map(str, astuple(self.history))),
        }

    @classmethod
    def from_labels(cls, labels: Mapping[str, str]) -> Self:
        """Labels that are not ours, or are from a later release, are a `ValueError`."""
        if (version := labels.get(VERSION_LABEL)) != LABELS_VERSION:
            raise ValueError(
                f"Its label {VERSION_LABEL} is {version!r}, and this release of airflow-mltrain "
                f"reads {LABELS_VERSION!r}."
            )
        try:
            return cls(
                key=labels[KEY_LABEL],
                sequence=int(labels["mltrain-sequence"]),
                generation=Generation.from_label(labels["mltrain-generation"]),
                digest=labels["mltrain-digest"],
                history=History(*map(int, labels["mltrain-history"].split("-"))),
            )
        except KeyError as error:
            raise ValueError(f"Its label {error.args[0]} is missing.") from None
        except (AttributeError, TypeError, ValueError) as error:
            raise ValueError(f"Its labels are damaged: {error}.") from None

    @classmethod
    def read(cls, name: str, labels: Mapping[str, str]) -> Self:
        """Identify a job of ours that a service shows. It never fails: see `unreadable`.

        A backend gives such a job like any other, since one that it left out would run twice.
        """
        named = _JOB_NAME.fullmatch(name)
        try:
            identity = cls.from_labels(labels)
        except ValueError as error:
            problem = str(error)
        else:
            if not named or identity.name == name:
                return identity
            problem = f"Its labels are those of another job, {identity.name}."
        key = named["key"] if named else labels.get(KEY_LABEL, name)
        return cls(
            key, int(named["sequence"]) if named else 0, Generation(0), "", History(), problem
        )


def is_job_name(name: str) -> bool:
    return _JOB_NAME.fullmatch(name) is not None


def is_ours(name: str, labels: Mapping[str, str]) -> bool:
    """False for a copy that someone made under another name, with only some of our labels."""
    is_later = KEY_LABEL in labels and labels.get(VERSION_LABEL) not in (None, LABELS_VERSION)
    return is_later or is_job_name(name) or not JobIdentity.read(name, labels).unreadable


def generations_in(names: Iterable[str]) -> set[str]:
    """The tokens of those that have a file, among the names of the files in a task's folder."""
    return {found[1] for name in names if (found := re.match(f"({GENERATION})/", name))}


def token_order(token: str) -> tuple[int, ...]:
    """Sorts the tokens of generations from the earliest. What is no token comes before them."""
    with suppress(ValueError):
        return tuple(map(int, token.split("-")))
    return ()


def token_allows_retries(token: str) -> bool:
    """Whether the generation began with a retry to spare. What is no token may have."""
    if not (numbers := token_order(token)):
        return True
    *_, max_tries, last_cleared_try = numbers
    return max_tries > last_cleared_try
