"""The task that `@task.train` makes: a `Train` whose command calls a function."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, ClassVar

from airflow.sdk import Context
from airflow.sdk.bases.decorator import get_unique_task_id

from airflow_mltrain.model import function, hyperparameters
from airflow_mltrain.model.errors import BadArgument

from . import types
from .failing import fails_fast
from .tidying import is_literal, is_nothing
from .train import Train

FIXED: dict[str, Any] = {
    "command": ("python", f"${function.VARIABLE}"),
    **dict.fromkeys(("hyperparameters", "flag_format", "launcher")),
}
"""Also in the place of what `default_args` holds for the DAG's other trainings."""
_AS_ARGUMENTS = (
    "Pass values as the function's arguments, which the result shows as hyperparameters."
)
_INSTEAD = {
    "command": "The function is what runs. For a command, use Train.",
    "hyperparameters": _AS_ARGUMENTS,
    "flag_format": _AS_ARGUMENTS,
    "launcher": "The launcher is what calls the function. Leave it out.",
}


class TrainFunction(Train):
    """Of the function's arguments, those annotated `Path` are in `inputs`.

    :param op_kwargs: The others.
    """

    custom_operator_name = "@task.train"
    template_fields_renderers: ClassVar[dict[str, str]] = {
        **Train.template_fields_renderers,
        "op_kwargs": "json",
    }

    inputs: Any
    op_kwargs: Any

    def __init__(
        self,
        *,
        python_callable: Callable[..., Any],
        task_id: str,
        op_args: Sequence[Any] = (),
        op_kwargs: Annotated[types.Dict, types.Parse(hyperparameters.parse_arguments)] = None,
        **kwargs: Any,
    ) -> None:
        self.check_keywords(kwargs)
        if not getattr(self, "_BaseOperator__from_mapped", False):
            task_id = get_unique_task_id(task_id, kwargs.get("dag"), kwargs.get("task_group"))
        super().__init__(task_id=task_id, **kwargs | FIXED)
        self.python_callable = python_callable
        self._function = function.read(python_callable)
        self.keep({"op_kwargs": self._bound(op_args, op_kwargs or {})})

    @classmethod
    @fails_fast
    def check_keywords(cls, given: Mapping[str, Any]) -> None:
        for name, fix in _INSTEAD.items():
            if given.get(name) is not None and (name, given[name]) != ("launcher", True):
                raise BadArgument(name, "…", "is no argument of @task.train.", fix)

    def keep(self, given: Mapping[str, Any]) -> None:
        """`op_kwargs` adds to those that the task has, so that a test can change only one."""
        if "op_kwargs" in given:
            values = dict(given["op_kwargs"])
            paths = {name: values.pop(name) for name in self._function.inputs if name in values}
            given = {**given, "op_kwargs": vars(self).get("op_kwargs", {}) | values}
            if paths:
                given["inputs"] = self._present(
                    {**(given.get("inputs", self.inputs) or {}), **paths}
                )
            self.check_values(values)
        super().keep(given)

    @staticmethod
    @fails_fast
    def check_values(values: Mapping[str, Any]) -> None:
        literals = {name: each for name, each in values.items() if is_literal(each)}
        hyperparameters.parse_arguments("op_kwargs", literals)

    def arguments(self) -> dict[str, Any]:
        if isinstance(self.inputs, Mapping):
            self.inputs = self._present(self.inputs)
        return {**super().arguments(), "function": self._function}

    def post_execute(self, context: Context, result: Any = None) -> None:
        """`task(...)["value"]` reads the XCom of that key, and not a field of the result."""
        if self.do_xcom_push and self._result:  # Airflow passes no `result`.
            context["ti"].xcom_push("value", self._result.get("value"))

    def _present(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        may_lack = self._function.inputs.get
        return {name: it for name, it in inputs.items() if not (may_lack(name) and is_nothing(it))}

    @fails_fast
    def _bound(self, positional: Sequence[Any], named: Any) -> dict[str, Any]:
        """Give them by name. A default is left to the node, unless it names an input."""
        signature, paths = inspect.signature(self.python_callable), self._function.inputs
        try:
            bound = signature.bind(*positional, **named)
        except TypeError as error:
            fix = (
                "Pass what its parameters name. For Airflow's context, pass a template: '{{ ds }}'."
            )
            fault = f"cannot be called so: {error}."
            raise BadArgument("function", self._function.name, fault, fix) from None
        if paths and not isinstance(self.inputs, Mapping | None):
            fault = "is not written as a dict, so the function's inputs cannot be added to it."
            raise BadArgument("inputs", "…", fault, "Write it like {'name': ...}.")
        for name in paths.keys() & (self.inputs or {}).keys() if paths else ():
            fault = "is a parameter of the function too."
            raise BadArgument("inputs", name, fault, "Pass it only as the function's argument.")
        defaults = {name: signature.parameters[name].default for name in paths}
        given = {name: it for name, it in defaults.items() if it is not None}
        given |= dict(zip(signature.parameters, bound.args[: len(positional)], strict=False))
        return given | dict(named)


# First, so that the others can be templates of it, like map_key="{{ task.op_kwargs.store }}".
TrainFunction.template_fields = tuple(dict.fromkeys(["op_kwargs", *TrainFunction.template_fields]))
