"""`@task.train`."""

from collections.abc import Callable
from typing import Any

from airflow.sdk.bases.decorator import _TaskDecorator
from airflow.sdk.definitions.mappedoperator import validate_mapping_kwargs

from airflow_mltrain.model import function

from .function import FIXED, TrainFunction


class _Decorated(_TaskDecorator[..., Any, TrainFunction]):
    """Under `.expand`, Airflow would look at no keyword until the task runs."""

    def __attrs_post_init__(self) -> None:
        # Also after each `.override` and `.partial`.
        paths = function.read(self.function).inputs
        super().__attrs_post_init__()  # type: ignore[no-untyped-call]
        # Under `.expand`, Airflow would keep only its own arguments of the task's `default_args`.
        defaults = self.kwargs.get("default_args") or {}
        names = defaults.keys() & TrainFunction.ARGUMENTS.keys() - FIXED.keys()
        given = {**{name: defaults[name] for name in names}, **self.kwargs}
        values = given.pop("op_kwargs", {})
        validate_mapping_kwargs(TrainFunction, "train", given)  # type: ignore[arg-type]
        TrainFunction.check_keywords(given)
        TrainFunction.check_values({name: values[name] for name in values.keys() - paths})
        self.kwargs.update(TrainFunction.checked(given))


def train_task(
    python_callable: Callable[..., Any] | None = None,
    *,
    multiple_outputs: bool = False,
    **kwargs: Any,
) -> Any:
    """Run a function as a training. It takes the arguments of `Train`, but for the command's.

    `multiple_outputs` is never inferred, since the task returns a training's result, of which the
    function's return is only the `value`.
    """

    def decorate(decorated: Callable[..., Any]) -> _Decorated:
        return _Decorated(
            function=decorated,
            operator_class=TrainFunction,
            multiple_outputs=multiple_outputs,
            kwargs=dict(kwargs),
        )

    return decorate if python_callable is None else decorate(python_callable)
