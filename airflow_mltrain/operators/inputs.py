"""A training's `inputs`: what users write there, how it is read, and what its own run staged."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from airflow.sdk import Context, XComArg

from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.formats import Format
from airflow_mltrain.model.inputs import InputOptions
from airflow_mltrain.model.results import Result
from airflow_mltrain.model.urls import Url

from . import arguments
from .tidying import is_nothing

if TYPE_CHECKING:
    from airflow_mltrain.storage.staging.receipt import Receipt

INPUT, PREVIOUS_OUTPUT = "input", "previous_output"

Parsed = Url | dict[str, Any] | None
"""A place; the `url` and the options of an `Input`; or None for `PreviousOutput`."""

_OPTIONS = {
    "include": arguments.patterns,
    "exclude": arguments.patterns,
    "optional": arguments.flag,
    "copy": arguments.flag,
    "conn_id": arguments.conn_id,
}


def Input(
    url: str | os.PathLike[str] | Mapping[str, Any] | XComArg,
    include: str | Sequence[str] | XComArg | None = None,
    exclude: str | Sequence[str] | XComArg | None = None,
    optional: bool = False,
    copy: bool = True,
    conn_id: str | None = None,
) -> dict[str, Any]:
    """Pick files where they lie, with no staged copy.

    :param url: A path, a URL or an earlier training's result.
    :param include: Take only the files that match one of these `.gitignore` patterns. Each must
        match something. With a slash at the start, as in `"/day=2025-01-31/"`, only that part of
        the place is listed.
    :param exclude: Leave out the files that match one of these, even if they are included.
    :param optional: Let patterns match nothing. With no file at all, the variable is not set.
    :param copy: `False` puts the URL in the variable, for a script that streams with its own
        access.
    :param conn_id: The connection for this URL, in place of `storage_conn_id`.
    """
    url = os.fspath(url) if isinstance(url, os.PathLike) else url
    options = {"include": include, "exclude": exclude, "optional": optional, "copy": copy}
    lists = {name: list(each) for name, each in options.items() if isinstance(each, tuple)}
    return {"kind": INPUT, "version": 1, "url": url, **options, **lists, "conn_id": conn_id}


def PreviousOutput() -> dict[str, Any]:
    """The output of this task's newest success in an earlier run, for the same `map_key`.

    Earlier goes by logical date, or by `run_after` where there is none. If there is no such
    success, the variable is not set, and a list command goes without the item that names it.
    """
    return {"kind": PREVIOUS_OUTPUT, "version": 1}


def parse(name: str, value: object) -> dict[str, Parsed]:
    given, seen = arguments.mapping(name, value), set()
    if given.get("kind") in (INPUT, PREVIOUS_OUTPUT) and "version" in given:
        raise BadArgument(name, "…", "has no name for its input.", "Write {'data': Input(…)}.")
    for key in given:
        if not re.fullmatch(r"[A-Za-z0-9_]+", key) or key.upper() in seen:
            fault = "cannot end the name of a variable, MLTRAIN_INPUT_<NAME>, of its own."
            fix = "Use letters, digits and '_', and names that differ in more than their case."
            raise BadArgument(name, key, fault, fix)
        seen.add(key.upper())
    return {key: _one(f"{name}[{key!r}]", item) for key, item in given.items()}


def spec_fields(parsed: Mapping[str, Parsed]) -> dict[str, Any]:
    from airflow_mltrain.storage.patterns import select

    urls, options = {}, {}
    for name, each in parsed.items():
        if isinstance(each, dict):
            rest = dict(each)
            urls[name] = rest.pop("url")
            selection = select(rest.pop("include", None), rest.pop("exclude", None))
            options[name] = InputOptions(selection, **rest)
        elif each:
            urls[name] = each
    previous = tuple(name for name, each in parsed.items() if each is None)
    return {"inputs": urls, "input_options": options, "previous_outputs": previous}


def receipts(context: Context) -> list["Receipt"]:
    """Those of the `StageData` tasks upstream, in this run."""
    from airflow_mltrain.storage.staging.receipt import RECEIPT_KEY, Receipt

    task: Any = context["task"]
    upstream = task.get_flat_relatives(upstream=True) if task.get_dag() else ()
    # A mapped task is no instance of its operator's class.
    stages = [
        each.task_id
        for each in upstream
        if getattr(getattr(each, "operator_class", each), "LEAVES_RECEIPT", False)
    ]
    pulled = context["ti"].xcom_pull(task_ids=sorted(stages), key=RECEIPT_KEY) if stages else ()
    return [Receipt.from_json(RECEIPT_KEY, each) for each in pulled or () if each]


def _one(name: str, value: object) -> Parsed:
    if not (isinstance(value, Mapping) and value.get("kind") in (INPUT, PREVIOUS_OUTPUT)):
        return place(name, value)
    Format.check_version(name, value)
    if value["kind"] == PREVIOUS_OUTPUT:
        return None
    for unknown in sorted(value.keys() - {"kind", "version", "url", *_OPTIONS}):
        raise BadArgument(name, unknown, "is no argument of Input.", "Remove it.")
    url = place(name, value.get("url"))
    given = {key: value[key] for key in _OPTIONS if not is_nothing(value.get(key))}
    options = {key: _OPTIONS[key](f"{name}.{key}", each) for key, each in given.items()}
    if options.get("include") == []:
        fix = "Give a pattern for each part, or None for all files."
        raise BadArgument(f"{name}.include", [], "is empty, so it picks no file.", fix)
    for key in ("include", "exclude", "conn_id") if url.kind == "http" else ():
        if options.get(key):
            fault = "does not go with a file on the web."
            fix = "Leave it out. For a connection, copy the file with StageData."
            raise BadArgument(f"{name}.{key}", value[key], fault, fix)
    if url.query and not options.get("copy", True):
        fault = "has a query, which may be a signature that the log must not show."
        raise BadArgument(name, str(url), fault, "Pass the whole URL in secrets=.")
    return {"url": url, **options}


def place(name: str, value: object) -> Url:
    if isinstance(value, Mapping) and "output_uri" in value and "kind" not in value:
        Result.check_version(name, value)
        if value.get("state") == "stopped":
            fault = (
                f"is trial {value.get('map_index')}, which early_stop ended before it had a model."
            )
            fix = "Pass what best_trial chose, or only results whose state is 'succeeded'."
            raise BadArgument(name, "…", fault, fix)
        if not (value := value["output_uri"]):
            fix = "Give that storage=."
            raise BadArgument(name, value, "is from a training with no output.", fix)
    elif isinstance(value, Mapping) and value.get("kind") == "job":
        raise BadArgument(name, "…", "is a job that may still run.", "Pass WaitForTask's output.")
    return arguments.url(name, value)
