"""What each target can reach, and what is left to the worker."""

import logging
from contextlib import suppress
from dataclasses import replace

from airflow_mltrain import backends
from airflow_mltrain.config.connections import LOCAL
from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.launcher.protocol.selection import Selection
from airflow_mltrain.launcher.protocol.staging import short_hash
from airflow_mltrain.model.errors import BadArgument, Refused, Unavailable
from airflow_mltrain.model.inputs import InputOptions, argument_of
from airflow_mltrain.model.route import Route, Target, naming
from airflow_mltrain.model.spec import JobSpec
from airflow_mltrain.model.urls import Url

from ...places import as_on_node
from ...submit import render
from ..sites import can_open, is_all_local, is_readable

log = logging.getLogger(__name__)


def fitted(route: Route) -> Route:
    """Refuse what a target cannot read, and leave to the worker what it cannot write.

    It uses no network.
    """
    return replace(route, targets=tuple(_fitted(route, each) for each in route.targets))


def checkpoint_copy(checkpoint_uri: Url) -> str:
    """Where, in a task's folder, a job keeps what the worker takes to and from that place."""
    return paths.checkpoints_for(short_hash(str(checkpoint_uri)))


def keeps_work(route: Route, target: Target) -> bool:
    """Whether a checkpoint that this target stores can get to the last one, and is resumed."""
    last = route.targets[-1]
    if last.spec.resume_mode == "never":
        return False
    if target.id == last.id or (_can_carry(route, target) and _can_carry(route, last)):
        return True
    own, other = target.spec, last.spec
    # A claim or a mount of one name is another place in another cluster.
    with suppress(Refused, Unavailable):
        return _checkpoints(own) == _checkpoints(other) and _scope(own) == _scope(other)
    return False


def say_what_stays_behind(route: Route) -> None:
    for target in route.targets if len(route.targets) > 1 else ():
        if not _can_carry(route, target):
            place = route.checkpoint_uri or target.spec.storage
            log.warning(
                "Airflow cannot open %s, where %s keeps its checkpoints. They follow the job only "
                "to a target that has that same place, and any other starts without them. To have "
                "them follow it everywhere, use a bucket.",
                *(place or "the node's disk", target.name),
            )


def _can_carry(route: Route, target: Target) -> bool:
    if url := route.checkpoint_uri:
        return is_all_local(route) or can_open(route, url)
    return is_readable(target)


def _checkpoints(spec: JobSpec) -> Url | None:
    return spec.checkpoint_uri or spec.records


def _scope(spec: JobSpec) -> object:
    return spec.backend, spec.conn_id, backends.for_jobs(spec.backend, spec.conn_id).scope(spec)


def _fitted(route: Route, target: Target) -> Target:
    spec = _with_connections(route, target.spec)
    with naming(target.name):
        while obstacle := _first_obstacle(route, spec):
            if obstacle.name not in ("output_uri", "checkpoint_uri"):
                raise _unreadable(spec, obstacle)
            spec = _through_the_worker(route, replace(target, spec=spec), obstacle)
        _check_previous_outputs(route, spec)
    return replace(target, spec=replace(spec, input_copies=_input_copies(route, target)))


def _input_copies(route: Route, target: Target) -> dict[str, tuple[str, str]]:
    """Only places that the list names side by side can be copies. A new place is new data."""
    copies = {}
    for name, url in target.spec.inputs.items():
        places = sorted({str(it.spec.inputs.get(name)) for it in route.targets})
        copies[name] = short_hash(repr(places)), "" if url.is_bucket else target.name.place
    return copies


def _through_the_worker(route: Route, target: Target, obstacle: BadArgument) -> JobSpec:
    spec, url = target.spec, getattr(target.spec, obstacle.name)
    if not can_open(route, url):
        fault = f"{obstacle.fault} Airflow cannot open it either."
        raise BadArgument(obstacle.name, url, fault, "Name a folder in a bucket.")
    if not (spec.records and is_readable(target)):
        fault = f"{obstacle.fault} Airflow would copy the files, and cannot open {spec.storage}."
        raise BadArgument(obstacle.name, url, fault, "Give that target a bucket as its storage=.")
    if obstacle.name == "output_uri":
        return replace(spec, output_uri=None)
    return replace(spec, checkpoint_uri=spec.records / checkpoint_copy(url))


def _first_obstacle(route: Route, spec: JobSpec) -> BadArgument | None:
    """Give the refusal of a place that the user named, and that the nodes cannot reach."""
    read = {argument_of(name): url for name, url in spec.inputs.items()}
    read |= {"code": spec.code} if isinstance(spec.code, Url) else {}
    written = {"output_uri": spec.output_uri, "checkpoint_uri": spec.checkpoint_uri}
    written = {name: url for name, url in written.items() if url and url == getattr(route, name)}
    places = {name: url for name, url in {**read, **written}.items() if url}
    for name, url in places.items():
        if as_on_node(spec, url) != url and not is_all_local(route):
            return BadArgument(name, url, "is only played by a folder on this machine.")
        if name in written and _needs_the_tasks_connection(route, spec, url):
            return BadArgument(name, url, "opens with a connection that its nodes do not get.")
    try:
        if places and spec.backend != LOCAL:
            render(spec)
    except Refused as error:
        # Any other refusal comes with the dry run that precedes the first turn.
        if isinstance(error, BadArgument) and error.name in places:
            return error
    return None


def _unreadable(spec: JobSpec, obstacle: BadArgument) -> BadArgument:
    names = {argument_of(name): name for name in spec.inputs}
    fix = "Pass the code as a folder beside the DAG file, which reaches every target."
    if name := names.get(obstacle.name):
        fix = (
            "Inputs are not copied between clouds. Copy it with StageData to a place that this "
            f"target reads, and name the copy in the target's inputs={{{name!r}: …}}."
        )
    return BadArgument(obstacle.name, obstacle.value, obstacle.fault, fix)


def _needs_the_tasks_connection(route: Route, spec: JobSpec, url: Url) -> bool:
    """A target that stores in another cloud has that cloud's connection in place of the task's."""
    kinds = [each and each.kind for each in (route.record, spec.storage)]
    is_replaced = route.storage_conn_id not in (None, spec.storage_conn_id)
    return is_replaced and url.is_bucket and kinds[0] == url.kind != kinds[1]


def _with_connections(route: Route, spec: JobSpec) -> JobSpec:
    options = dict(spec.input_options)
    if backends.describe(spec.backend).nodes_use_connections:
        for name, url in spec.inputs.items():
            own = options.get(name, InputOptions(Selection()))
            if not own.conn_id and _needs_the_tasks_connection(route, spec, url):
                options[name] = replace(own, conn_id=route.storage_conn_id)
    return replace(spec, input_options=options)


def _check_previous_outputs(route: Route, spec: JobSpec) -> None:
    """Any target may have had the last success, and any may be the one to read its output."""
    for argument in map(argument_of, spec.previous_outputs):
        if (records := spec.records and as_on_node(spec, spec.records)) != route.record:
            fault = (
                "needs every target to use the task's own storage, where its successes are "
                f"noted and kept. This one stores in {records and records.parent}."
            )
        elif spec.output_uri != route.output_uri:
            fault = f"may be in output_uri, {route.output_uri}, which this target cannot reach."
        else:
            continue
        fix = "Leave that target out, or name the earlier model as an input that each can read."
        raise BadArgument(argument, "PreviousOutput()", fault, fix)
