"""Gives a task what other tasks return. Airflow's own way to do so needs a running worker."""

import copy
import inspect
import itertools
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from airflow.sdk import XComArg
from airflow.sdk.definitions._internal.expandinput import MappedArgument

from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.formats import Json
from airflow_mltrain.operators.base import Operator

from .unknowns import GIVE_IT, Unknown

log = logging.getLogger(__name__)

RETURN_VALUE = "return_value"


@dataclass(repr=False)
class _Resolved:
    """Airflow takes what `resolve` gives as it is, so an output is never read as a template."""

    reference: Any
    value: Any

    def resolve(self, context: object) -> Any:
        return self.value

    def __repr__(self) -> str:
        return repr(self.reference)


@dataclass
class Resolver:
    """It pulls through `context["ti"]`, and asks `unknown` for what it cannot work out."""

    task: Any
    context: Any
    unknown: Callable[[str], Any]
    changes: Mapping[str, Any]
    """Arguments that take the place of the task's own, mapped ones too."""
    least_items: int = 1
    """How long a list is taken to be that only a real run has."""

    def operator(self) -> Operator:
        """Give a copy of the task, or of its one mapped instance, that is ready to be rendered."""
        operator, mapped = self._unmapped() if self.task.is_mapped else (copy.copy(self.task), {})
        operator.keep(self.changes)
        # Last, since a check would refuse a stand-in that has not been given its shape yet.
        for name in mapped.keys() - self.changes.keys():
            setattr(operator, name, mapped[name])
        for name in operator.template_fields:
            written = getattr(operator, name)
            pinned = _replaced(written, lambda each: _Resolved(each, self._value_of(each)))
            if name in mapped.keys() - self.changes.keys():
                pinned = self._pinned_if_output(name, pinned)
            object.__setattr__(operator, name, pinned)
        return operator

    def expansion(self, expand_input: Any) -> list[Any]:
        given = _replaced(expand_input.value, self._value_of)
        if not isinstance(expand_input.value, Mapping):
            return self._items(given)
        combinations = itertools.product(*map(self._items, given.values()))
        return [dict(zip(given, values, strict=True)) for values in combinations]

    def _unmapped(self) -> tuple[Operator, Json]:
        """Give the instance without those of our arguments that are mapped, and their values."""
        kwargs = self._mapped_kwargs(mapped_over(self.task))
        if function := getattr(self.task, "python_callable", None):
            kwargs = {name: self._pinned_if_output(name, each) for name, each in kwargs.items()}
            return self.task.unmap({"op_kwargs": kwargs or self._stand_ins(function)}), {}
        ours = kwargs.keys() & self.task.operator_class.ARGUMENTS.keys()
        operator = self.task.unmap({**kwargs, **dict.fromkeys(ours)})
        return operator, {name: kwargs[name] for name in ours}

    def _pinned_if_output(self, name: str, item: Any) -> Any:
        """An item that the DAG spells out is a template, and one that a task returned is not."""
        over = mapped_over(self.task).value
        source = over[name] if isinstance(over, Mapping) else over
        return _Resolved(item, item) if isinstance(source, XComArg) else item

    def _stand_ins(self, function: Callable[..., Any]) -> Json:
        """For the arguments that it cannot do without, where only a real run has them."""
        return {
            name: self.unknown(name)
            for name, it in inspect.signature(function).parameters.items()
            if it.default is it.empty and it.kind is not it.VAR_KEYWORD
            if name not in self.task.partial_kwargs["op_kwargs"]
        }

    def _mapped_kwargs(self, expand_input: Any) -> Json:
        expansion, index = self.expansion(expand_input), self.context["ti"].map_index
        if index >= len(expansion):
            fix = f"is past the end: {self.task.task_id!r} has {len(expansion)} instances."
            raise BadArgument("map_index", index, fix)
        if isinstance(kwargs := expansion[index], Unknown):
            log.warning("The arguments from <%s> are left out. %s", kwargs._label, GIVE_IT)
            return {}
        return dict(kwargs)

    def _items(self, value: Any) -> list[Any]:
        if isinstance(value, Unknown):
            return [value[index] for index in range(self.least_items)]
        if hasattr(value, "resolve"):
            value = value.resolve(self.context)
        if not isinstance(value, list | tuple | dict):
            raise BadArgument("expand", value, "is not a list, so no task can be mapped over it.")
        return list(value.items() if isinstance(value, dict) else value)

    def _value_of(self, reference: Any) -> Any:
        if isinstance(reference, MappedArgument):
            kwargs = self._mapped_kwargs(reference._input)
            name = reference._key
            return kwargs[name] if name in kwargs else self.unknown(name)
        task, key = next(iter(reference.iter_references()))
        if not hasattr(reference, "key"):  # From `.map()`, `.zip()` or `.concat()`.
            return self.unknown(f"from the output of {task.task_id}")
        return self.context["ti"].xcom_pull(task.task_id, key=key)


def mapped_over(task: Any) -> Any:
    """What the task, or the group around it, is mapped over."""
    if task.is_mapped:
        return getattr(task, "op_kwargs_expand_input", task.expand_input)
    group = task.get_closest_mapped_task_group()
    return None if group is None else group._expand_input


def index_of(task: Any, map_index: int) -> int:
    """Airflow's index for the instance that was asked for."""
    if mapped_over(task):
        return map_index
    if map_index:
        raise BadArgument("map_index", map_index, "is for a mapped task.", "Leave it out.")
    return -1


def is_ours(task: Any) -> bool:
    return issubclass(getattr(task, "operator_class", type(task)), Operator)


def _replaced(value: Any, replace: Callable[[Any], Any]) -> Any:
    if isinstance(value, XComArg | MappedArgument):
        return replace(value)
    if type(value) is dict:
        return {key: _replaced(each, replace) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_replaced(each, replace) for each in value)
    return value
