"""Merges the user's `overrides` into a custom job, short of undoing what keeps it safe."""

import re
from itertools import zip_longest
from typing import Any

from google.cloud.aiplatform_v1.types import CustomJob
from google.protobuf import json_format

from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.naming import LABEL_PREFIX
from airflow_mltrain.model.overrides import merge

from . import notes
from .jobs import Message

_POOLS = "workerPoolSpecs"


def as_message(job: Json) -> Message:
    return json_format.ParseDict(job, CustomJob.pb()())


def apply_overrides(job: Json, overrides: Json) -> Json:
    if not overrides:
        return job
    overrides = _in_camel_case(overrides)
    try:
        # A pool has no name, so the two lists are merged place by place.
        if changes := (overrides.get("jobSpec") or {}).get(_POOLS):
            pairs = zip_longest(job["jobSpec"][_POOLS], changes)
            overrides["jobSpec"][_POOLS] = [merge(old or {}, new or {}) for old, new in pairs]
        merged = merge(job, overrides)
        before, after = as_message(job), as_message(merged)
    except (AttributeError, TypeError, json_format.ParseError) as error:
        problem = str(error).partition("\n")[0]
        raise BadArgument("overrides", "…", f"does not fit a CustomJob: {problem}") from None
    if harm := _harm(before, after):
        raise BadArgument("overrides", "…", *harm)
    return merged


def _harm(before: Message, after: Message) -> tuple[str, str] | None:
    if _our_labels(before) != _our_labels(after) or notes.read(before) != notes.read(after):
        return "changes the labels or variables by which the job is found again.", "Leave those."
    limits = [job.job_spec.scheduling.timeout.seconds for job in (before, after)]
    if not 0 < limits[1] <= limits[0]:
        return "lifts the job's timeout.", "Raise max_runtime= or max_cost= instead."
    if _replica_counts(before) != _replica_counts(after):
        return "changes the number of replicas.", "Set nodes= or parameter_server_count= instead."
    return None


def _our_labels(job: Message) -> dict[str, str]:
    return {name: value for name, value in job.labels.items() if name.startswith(LABEL_PREFIX)}


def _replica_counts(job: Message) -> list[int]:
    return [pool.replica_count for pool in job.job_spec.worker_pool_specs]


def _in_camel_case(value: Any) -> Any:
    """The Python reference writes `job_spec` where the REST one writes `jobSpec`. Take both."""
    if isinstance(value, list):
        return [_in_camel_case(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        re.sub(r"_([a-z])", lambda found: found[1].upper(), name): (
            field if name == "labels" else _in_camel_case(field)
        )
        for name, field in value.items()
    }
