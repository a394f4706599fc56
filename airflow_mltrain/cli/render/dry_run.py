"""Renders a task, with what the tasks before it would return."""

import copy
import itertools
import logging
import os
from collections.abc import Callable, Mapping
from typing import Any

from airflow.sdk import XComArg
from airflow.sdk.definitions._internal.expandinput import MappedArgument

from airflow_mltrain.config import connections
from airflow_mltrain.lifecycle.handle import starred_hyperparameters
from airflow_mltrain.model.errors import BadArgument, Refused
from airflow_mltrain.model.formats import Json
from airflow_mltrain.operators.base import Operator

from . import context as contexts
from .dag_file import is_ours
from .fitting import GIVE_IT, fitted
from .unknowns import Unknown, Unknowns, words_in

log = logging.getLogger(__name__)

_RETURN_VALUE = "return_value"
_MAY_HOLD_SECRETS: dict[str, Callable[[Json], Json]] = {
    "env": connections.without_masked,
    "hyperparameters": starred_hyperparameters,
}


class DryRun:
    def __init__(self, unknowns: Unknowns, conf: Json, outputs: Json) -> None:
        """`outputs` has, by task, the return values that the user gave."""
        self.unknowns, self.conf, self.given = unknowns, conf, outputs
        self.map_index = 0
        self._outputs: dict[tuple[str, int], Any] = {}

    def requests(self, task: Any, map_index: int) -> Json:
        if map_index and not _expand_input(task):
            raise BadArgument("map_index", map_index, "is for a mapped task.", "Leave it out.")
        self.map_index = map_index
        requests: Json = _Instance(self, task, map_index).ask("native_requests")
        return requests

    def output(self, task: Any, map_index: int) -> Any:
        if (key := (task.task_id, map_index)) not in self._outputs:
            # The first answer is for a template that pulls from its own task.
            self._outputs[key] = self.unknowns.new(f"output of {task.task_id}")
            if is_ours(task) and task.operator_class.placeholder is not Operator.placeholder:
                value = _Instance(self, task, map_index).ask("placeholder")
                if isinstance(value, dict) and "metrics" in value:
                    value["metrics"] = self._outputs[key]["metrics"]
                self._outputs[key] = value
        return self._outputs[key]


class _Instance:
    """One task instance. Airflow's own way to resolve its arguments needs a running worker."""

    def __init__(self, run: DryRun, task: Any, map_index: int) -> None:
        self._run, self._task = run, task
        self._index = map_index if _expand_input(task) else -1
        self._context = contexts.build(task, self._index, run.conf, run.unknowns, self._pull)

    def ask(self, method: str) -> Any:
        def use(operator: Operator) -> Any:
            return getattr(operator, method)({**self._context, "task": operator})

        return fitted(self._operator(), use, self._run.unknowns)

    def _operator(self) -> Operator:
        task = self._task
        operator: Operator = self._unmapped() if task.is_mapped else copy.copy(task)
        self._context["task"] = operator
        jinja = operator.get_template_env()
        for name in ("int", "float"):
            jinja.filters[name] = _passing_unknowns(jinja.filters[name])
        for name in operator.template_fields:
            value = self._resolved(written := getattr(operator, name))
            try:
                value = operator.render_template(value, self._context, jinja)
            except Refused:
                raise
            except Exception as error:
                problem = self._run.unknowns.named(str(error)).rstrip(".")
                raise BadArgument(name, written, f"cannot be rendered: {problem}.") from None
            setattr(operator, name, value)
        for name, star in _MAY_HOLD_SECRETS.items():
            if isinstance(given := getattr(operator, name, None), dict):
                setattr(operator, name, _without_secrets(given, star))
        return operator

    def _unmapped(self) -> Any:
        kwargs = self._mapped_kwargs(self._task.expand_input)
        # The constructor would refuse a stand-in that has not been given its shape yet.
        ours = kwargs.keys() & self._task.operator_class.ARGUMENTS.keys()
        operator = self._task.unmap({**kwargs, **dict.fromkeys(ours)})
        for name in ours:
            setattr(operator, name, kwargs[name])
        return operator

    def _mapped_kwargs(self, expand_input: Any) -> Json:
        expansion = self._expansion(expand_input)
        if self._index >= len(expansion):
            fix = f"is past the end: {self._task.task_id!r} has {len(expansion)} instances."
            raise BadArgument("map_index", self._index, fix)
        if isinstance(kwargs := expansion[self._index], Unknown):
            shown = self._run.unknowns.named(kwargs)
            log.warning("The arguments from %s are left out. %s", shown, GIVE_IT)
            return {}
        return dict(kwargs)

    def _expansion(self, expand_input: Any) -> list[Any]:
        given = self._resolved(expand_input.value)
        if not isinstance(expand_input.value, Mapping):
            return self._items(given)
        combinations = itertools.product(*map(self._items, given.values()))
        return [dict(zip(given, values, strict=True)) for values in combinations]

    def _items(self, value: Any) -> list[Any]:
        if isinstance(value, Unknown):
            return [value[index] for index in range(self._run.map_index + 1)]
        if not isinstance(value, list | tuple | dict):
            raise BadArgument("expand", value, "is not a list, so no task can be mapped over it.")
        return list(value.items() if isinstance(value, dict) else value)

    def _resolved(self, value: Any) -> Any:
        if isinstance(value, XComArg):
            return self._xcom(value)
        if isinstance(value, MappedArgument):
            kwargs = self._mapped_kwargs(value._input)
            return kwargs.get(value._key, self._run.unknowns.new(value._key))
        if type(value) is dict:
            return {key: self._resolved(each) for key, each in value.items()}
        if type(value) in (list, tuple):
            return [self._resolved(each) for each in value]
        if hasattr(value, "resolve") and not isinstance(value, os.PathLike):
            return value.resolve(self._context)
        return value

    def _xcom(self, reference: Any) -> Any:
        task, key = next(iter(reference.iter_references()))
        if not hasattr(reference, "key"):  # From `.map()`, `.zip()` or `.concat()`.
            return self._run.unknowns.new(f"from the output of {task.task_id}")
        return self._pull(task.task_id, key=key)

    def _pull(self, task_ids: Any = None, *_: Any, key: str = _RETURN_VALUE, **__: Any) -> Any:
        if isinstance(task_ids, list | tuple | set):
            return [self._pull(task_id, key=key) for task_id in task_ids]
        run, task = self._run, self._task.dag.task_dict.get(task_ids)
        unknown = run.unknowns.new(f"output of {task_ids}")

        def part(output: Any) -> Any:
            if key == _RETURN_VALUE:
                return output
            return output[key] if isinstance(output, dict) and key in output else unknown[key]

        if task_ids in run.given or task is None or not is_ours(task):
            return part(run.given.get(task_ids, unknown))
        expand_input = _expand_input(task)
        if not expand_input:
            return part(run.output(task, -1))
        if expand_input is _expand_input(self._task):
            return part(run.output(task, self._index))
        count = len(self._expansion(expand_input))
        return [part(run.output(task, index)) for index in range(count)]


def _expand_input(task: Any) -> Any:
    """What the task, or the group around it, is mapped over."""
    if task.is_mapped:
        return task.expand_input
    group = task.get_closest_mapped_task_group()
    return None if group is None else group._expand_input


def _passing_unknowns(convert: Callable[..., Any]) -> Callable[..., Any]:
    """Jinja's filters would make a stand-in 0, which looks like a real value."""
    return lambda value, *rest, **named: (
        value if isinstance(value, Unknown) else convert(value, *rest, **named)
    )


def _without_secrets(given: Json, star: Callable[[Json], Json]) -> Json:
    """Star what Airflow would in its rendered fields: a value under a name like `API_TOKEN`."""
    starred = star(given)
    return {name: each if words_in(each) else starred[name] for name, each in given.items()}
