"""Which tasks can have a cache, and when an entry is a hit. It uses no network."""

import math
from collections.abc import Sequence

from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.naming import fingerprint
from airflow_mltrain.model.route import Route, Target
from airflow_mltrain.model.spec import JobSpec, TargetName
from airflow_mltrain.model.units import show_duration
from airflow_mltrain.model.urls import Url
from airflow_mltrain.model.work import THE_REST

from ..failover.sites import is_readable
from ..places import as_on_node
from .formats import Entry, Part, Parts, key_of

_TARGETS = "targets"
_MOST_CHANGES = 10


def route_of(spec: JobSpec) -> Route:
    """Give a training with one place to run the shape of a `Train`."""
    target = Target("", TargetName(0, spec.backend), spec)
    return Route(
        targets=(target,),
        record=as_on_node(spec, spec.records) if spec.records and is_readable(target) else None,
        storage_conn_id=spec.storage_conn_id,
        output_uri=spec.output_uri,
        checkpoint_uri=spec.checkpoint_uri,
    )


def require_cacheable(route: Route) -> None:
    first = route.first
    given = True if math.isinf(first.cache) else show_duration(first.cache)
    if not first.launcher:
        fault = "needs the launcher, which tells what a job trained on and where its output is."
        raise BadArgument("cache", given, fault, "Give a command, and no launcher=False.")
    if not route.record:
        fault = f"needs a storage that Airflow can open, and this task's is {first.storage}."
        raise BadArgument("cache", given, fault, "Give storage= a bucket.")
    if given is True and (unseen := _unseen(route)):
        fix = "Give the age up to which a result will do, like cache='7d'."
        raise BadArgument("cache", given, f"cannot see all that this task reads: {unseen}.", fix)


def _unseen(route: Route) -> str | None:
    specs = [each.spec for each in route.targets]
    if mounted := [place for spec in specs for place in spec.mounted]:
        return f"it can read {mounted[0]}"
    if route.checkpoint_uri:
        return "it resumes from checkpoint_uri"
    return None if all(spec.inputs for spec in specs) else "it has no inputs"


def of_all_targets(each_targets: Sequence[Parts]) -> Parts:
    """Neither their order counts, nor a target that trains what another does."""
    distinct = {key_of(parts): parts for parts in each_targets}
    if len(distinct) == 1:
        return each_targets[0]
    merged = {_TARGETS: Part(fingerprint(sorted(distinct)))}
    for name in dict.fromkeys(name for parts in each_targets for name in parts):
        values = {parts.get(name, Part("")) for parts in each_targets}
        digests = sorted(value.digest for value in values)
        merged[name] = values.pop() if len(values) == 1 else Part(fingerprint(digests))
    return merged


def changes(before: Parts, now: Parts) -> list[str]:
    """The parts that cover others are named only where nothing else explains the difference."""
    differing = [
        name
        for name in {**now, **before}
        if name not in before or name not in now or before[name].digest != now[name].digest
    ]
    names = [name for name in differing if name not in (THE_REST, _TARGETS)] or differing
    return [_change(name, before.get(name), now.get(name)) for name in names]


def _change(name: str, before: Part | None, now: Part | None) -> str:
    if not (before and now):
        return f"{name} (new)" if now else f"{name} (removed)"
    is_telling = before.shown and now.shown and before.shown != now.shown
    return f"{name} (from {before.shown} to {now.shown})" if is_telling else name


def why_no_entry(latest: Entry | None, parts: Parts) -> str:
    if latest is None:
        return "It holds no success of this task."
    if not (found := changes(latest.parts, parts)):
        return f"It has no usable entry of run {latest.run_id}. {latest.doubt}".rstrip()
    more = f" and {len(found) - _MOST_CHANGES} more" * (len(found) > _MOST_CHANGES)
    return f"Changed since run {latest.run_id}: {', '.join(found[:_MOST_CHANGES])}{more}."


def objection(entry: Entry, max_age: float, wanted_at: Url | None, now: float) -> str | None:
    """Say why the entry of the same work is no hit, whatever has become of its output."""
    same = f"Run {entry.run_id} did the same work"
    if entry.doubt:
        return f"Run {entry.run_id} set out to do the same work. {entry.doubt}"
    if (age := now - entry.finished / 1000) > max_age:
        return f"{same} {show_duration(age)} ago, and cache= allows {show_duration(max_age)}."
    if wanted_at and str(wanted_at) != (stored := entry.result["output_uri"]):
        return f"{same}, but its output is in {stored}, and output_uri= is {wanted_at}."
    return None
