"""What the cache keeps in storage."""

from msgspec import Struct

from airflow_mltrain.launcher.protocol.activity import Rung
from airflow_mltrain.model.formats import Format, Json
from airflow_mltrain.model.naming import fingerprint


class Part(Struct, frozen=True):
    """One thing that can change the model, such as the code or a variable."""

    digest: str
    shown: str = ""
    """Its value, where that is short and can hold no secret."""


Parts = dict[str, Part]
"""By the name that the user knows, like `env['SEED']`."""


def key_of(parts: Parts) -> str:
    return fingerprint({name: part.digest for name, part in parts.items()})


class Work(Format, frozen=True, kw_only=True):
    """`work.json`: what a generation set out to train, as seen before its first job."""

    parts: Parts
    settings: list[str]
    """Of each target. The launcher reports those of the job that succeeded."""
    data: str
    """Differs once a file was written, even with what it held before."""
    shapes: dict[str, list[str]]
    """By input, for each place that a target reads it from. The launcher reports one."""
    doubt: str = ""
    """Why its model may be of other work."""


class Entry(Format, frozen=True, kw_only=True):
    """A success. It lies in the cache under its key, and as `latest.json` until the next."""

    parts: Parts
    run_id: str
    task: str
    """Its folder in storage."""
    generation: str
    finished: int
    """In milliseconds, as in the index of successes."""
    result: Json
    output: str = ""
    """The fingerprint of the files at the result's `output_uri`."""
    files: int = 0
    patterns: dict[str, str] = {}
    """The fingerprint of each of its `metric_patterns`."""
    curves: Json = {}
    rungs: dict[str, list[Rung]] = {}
    reports: int = 0
    """These two are its activity's, by which `early_stop` compares other trials with a hit."""
    doubt: str = ""
    """Why it is never a hit. It still tells the next run what has changed."""


class Hit(Format, frozen=True, kw_only=True):
    """`hit.json`: a task gave out an earlier run's output, which is therefore in use."""

    time: float
    task: str
    """The folder of the task that trained."""
    output_uri: str | None
