"""Describes what a task would train now: the settings of each target, and what is in its data."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from airflow_mltrain.config.connections import without_masked
from airflow_mltrain.model.errors import Refused, Unavailable
from airflow_mltrain.model.inputs import InputOptions, argument_of
from airflow_mltrain.model.naming import fingerprint
from airflow_mltrain.model.route import Route
from airflow_mltrain.model.spec import JobSpec
from airflow_mltrain.model.urls import Url
from airflow_mltrain.model.work import hyperparameter, settings_digest, settings_of

from ..handle import starred_hyperparameters
from ..places import as_on_node
from ..previous import chosen_output
from . import data
from .formats import Part, Parts, Work
from .rules import of_all_targets

_LONGEST_SHOWN = 200


class _Read(NamedTuple):
    argument: str
    url: Url | None
    options: InputOptions = data.WHOLE
    input: str = ""
    """Its name, unless it is code."""


def describe(route: Route) -> Work:
    """Raise `Refused` for data that cannot be identified."""
    specs, each_targets = [each.spec for each in route.targets], []
    seen: dict[object, data.Data] = {}
    shapes: dict[str, list[str]] = defaultdict(list)
    for spec in specs:
        parts = parts_of(spec)
        # The route's, since a target that cannot reach it is given a copy in the task's folder.
        if route.checkpoint_uri and spec.resume_mode != "never":
            start = str(route.checkpoint_uri)
            parts["checkpoint_uri"] = Part(fingerprint(start), start)
        for read in _reads(spec):
            place = read.url and (as_on_node(spec, read.url), read.url.query, repr(read.options))
            if place not in seen:
                seen[place] = _look(spec, read)
            found = seen[place]
            parts[f"the files of {read.argument}"] = Part(found.fingerprint, str(found))
            if read.input:
                shapes[read.input].append(found.shape)
        each_targets.append(parts)
    return Work(
        parts=of_all_targets(each_targets),
        settings=sorted(set(map(settings_digest, specs))),
        data=fingerprint(sorted({each.writes for each in seen.values()})),
        shapes=dict(shapes),
    )


def parts_of(spec: JobSpec) -> Parts:
    """Only a digest is kept of what may be secret, such as a variable."""
    settings = settings_of(spec)
    plain = ("image", "nodes", "gpus", "output_dir", "checkpoint_dir")
    shown = {n: settings[n] for n in (*plain, *map(argument_of, spec.inputs)) if n in settings}
    starred = starred_hyperparameters(spec.hyperparameters)
    shown |= {hyperparameter(name): json.dumps(value) for name, value in starred.items()}
    return {
        name: Part(fingerprint(value), without_masked(str(shown.get(name, "")))[:_LONGEST_SHOWN])
        for name, value in settings.items()
    }


def _reads(spec: JobSpec) -> Iterator[_Read]:
    for name, url in spec.inputs.items():
        yield _Read(argument_of(name), url, spec.input_options.get(name, data.WHOLE), name)
    for name in spec.previous_outputs:
        yield _Read(argument_of(name), chosen_output(spec, spec.generation), input=name)
    if isinstance(spec.code, Url):
        yield _Read("code", spec.code)
    for url in spec.further_code:
        yield _Read(str(url), url)


def _look(spec: JobSpec, read: _Read) -> data.Data:
    if not read.url:
        return data.ABSENT
    staged = spec.staged.get(read.input, ())
    try:
        return data.look(spec, read.argument, read.url, read.options, staged)
    except (Refused, Unavailable) as error:
        why = error.problem if isinstance(error, Refused) else error
        raise Refused(f"{read.argument} cannot be identified. {why}") from None
