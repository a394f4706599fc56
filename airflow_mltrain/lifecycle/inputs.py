"""What the worker finds out about a job's inputs, just before that job can cost anything."""

import logging
from collections.abc import Sequence

from airflow_mltrain.launcher.protocol.plan import Staged
from airflow_mltrain.model.errors import BadArgument, Refused, Unavailable
from airflow_mltrain.model.inputs import InputOptions, argument_of
from airflow_mltrain.model.spec import JobSpec
from airflow_mltrain.model.urls import Url
from airflow_mltrain.storage.staging.progress import show_names
from airflow_mltrain.storage.staging.receipt import Receipt, staged_around
from airflow_mltrain.storage.staging.survey import NothingThere, survey

from .places import as_on_node, open_place

log = logging.getLogger(__name__)

_MOST_DESTINATIONS = 200


def staged_by_own_run(spec: JobSpec, receipts: Sequence[Receipt]) -> dict[str, list[Staged]]:
    found = {}
    for name, url in spec.inputs.items():
        if staged := staged_around(as_on_node(spec, url), receipts):
            found[name] = staged[:_MOST_DESTINATIONS]  # A plan must fit in a variable.
        if (count := sum(bool(each.manifest) for each in staged)) > _MOST_DESTINATIONS:
            log.warning(
                "%s holds %d destinations of this run. Only %d are checked for others' changes.",
                *(argument_of(name), count, _MOST_DESTINATIONS),
            )
    return found


def require_inputs(spec: JobSpec) -> None:
    """Refuse an `Input` that lacks something. What we cannot see, the launcher checks."""
    for name, options in spec.input_options.items():
        if not options.optional:
            _require(spec, argument_of(name), spec.inputs[name], options)


def _require(spec: JobSpec, argument: str, url: Url, options: InputOptions) -> None:
    try:
        if not (place := open_place(spec, url, options.conn_id)):
            return
        # Any one file will do, and there may be millions.
        if url.is_bucket and not options.selection and place.is_folder():
            return
        taken = [file.name or url.name for file in survey(argument, place, options.selection)]
    except NothingThere:
        raise
    except (Refused, Unavailable) as error:
        log.info("%s is left for the node to check. %s", argument, error)
        return
    if absent := options.selection.unmatched(taken):
        fault = f"has no file for include={show_names(absent)}."
        fix = "Wait for that data and clear the task, or give the Input optional=True."
        raise BadArgument(argument, url, fault, fix)
