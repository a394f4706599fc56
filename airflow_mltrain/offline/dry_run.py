"""Renders a task, with what the tasks before it would return."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from types import SimpleNamespace
from typing import Any, TypeVar

from airflow_mltrain.config import connections
from airflow_mltrain.lifecycle.handle import starred_hyperparameters
from airflow_mltrain.model.errors import BadArgument, Refused
from airflow_mltrain.model.formats import Json
from airflow_mltrain.operators.base import Operator
from airflow_mltrain.operators.function import TrainFunction

from . import context as contexts
from .fitting import fitted, targets_of
from .resolving import RETURN_VALUE, Resolver, index_of, is_ours, mapped_over
from .unknowns import Lookup, Unknowns, words_in

T = TypeVar("T")

_CREDENTIAL_FIELD = re.compile(r"(password|accountKey|sasKey)$", re.IGNORECASE)
_MAY_HOLD_SECRETS: dict[str, Callable[[Json], Json]] = {
    "env": connections.without_masked,
    "hyperparameters": starred_hyperparameters,
    "op_kwargs": starred_hyperparameters,
}


@dataclass
class DryRun:
    unknowns: Unknowns
    conf: Mapping[str, Any]
    given: Mapping[str, Any]
    """By task, the return values that the user gave."""
    map_index: int = 0
    logical_date: datetime = field(default_factory=contexts.today)
    run_id: str = "dry_run"
    _outputs: dict[tuple[str, int], Any] = field(default_factory=dict)

    def requests(self, task: Any, **changes: Any) -> Json:
        """Give them with a label for each unknown value, and with no secret."""
        requests = self.ask(task, lambda it, context: it.native_requests(context), **changes)
        shown: Json = self._presentable(requests)
        return shown

    def ask(self, task: Any, question: Callable[[Any, Any], T], /, **changes: Any) -> T:
        """`question` gets the rendered operator and its context."""
        return _Instance(self, task, index_of(task, self.map_index), changes).ask(question)

    def output(self, task: Any, map_index: int) -> Any:
        if (key := (task.task_id, map_index)) not in self._outputs:
            # The first answer is for a template that pulls from its own task.
            self._outputs[key] = self.unknowns.new(f"output of {task.task_id}")
            if is_ours(task) and task.operator_class.placeholder is not Operator.placeholder:
                instance = _Instance(self, task, map_index, {})
                value = instance.ask(lambda it, context: it.placeholder(context))
                if isinstance(value, dict) and "metrics" in value:
                    value["metrics"] = self._outputs[key]["metrics"]
                    if issubclass(task.operator_class, TrainFunction):
                        value["value"] = self._outputs[key]["value"]
                self._outputs[key] = value
        return self._outputs[key]

    def _presentable(self, value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {self.unknowns.named(k): self._presentable(each, k) for k, each in value.items()}
        if isinstance(value, list | tuple):
            return [self._presentable(each, key) for each in value]
        if not isinstance(value, str):
            return value
        text = self.unknowns.named(connections.without_masked(value))
        # `overrides` may put a credential of the user's own into the request.
        return "***" if _CREDENTIAL_FIELD.search(key) and not re.fullmatch("<.*>", text) else text


class _Instance:
    """The first try of one task instance."""

    def __init__(self, run: DryRun, task: Any, map_index: int, changes: Json) -> None:
        self._run, self._task, self._index = run, task, map_index
        self._context = self._first_context()
        self._resolver = Resolver(task, self._context, run.unknowns.new, changes, run.map_index + 1)

    def ask(self, question: Callable[[Any, Any], T]) -> T:
        def use(operator: Operator) -> T:
            return question(operator, {**self._context, "task": operator})

        return fitted(self._operator(), use, self._run.unknowns)

    def _first_context(self) -> Any:
        task, unknowns = self._task, self._run.unknowns
        run = contexts.dag_run(
            task.dag_id, self._run.run_id, self._run.logical_date, self._run.conf
        )
        instance = SimpleNamespace(
            dag_id=task.dag_id,
            run_id=run.run_id,
            task_id=task.task_id,
            map_index=self._index,
            start_date=run.start_date,
            try_number=1,
            max_tries=task.retries or 0,
            xcom_pull=self._pull,
        )
        context = contexts.build(task, instance, run, unknowns.new)
        for name, param in contexts.declared_params(task).items():
            if param.schema.get("format") == "password":
                context["params"][name] = unknowns.new(f"param:{name}")
        return context | {
            **{name: unknowns.new(name) for name in contexts.OF_EARLIER_RUNS},
            "conn": Lookup(unknowns.connection),
            "var": {
                "value": Lookup(unknowns.variable),
                "json": Lookup(partial(unknowns.variable, deserialize_json=True)),
            },
        }

    def _operator(self) -> Operator:
        operator = self._context["task"] = self._resolver.operator()
        jinja = operator.get_template_env()
        for name in ("int", "float"):
            jinja.filters[name] = self._run.unknowns.passing(jinja.filters[name])
        for name in operator.template_fields:
            written = getattr(operator, name)
            try:
                value = operator.render_template(written, self._context, jinja)
            except Refused:
                raise
            except Exception as error:
                problem = self._run.unknowns.named(str(error)).rstrip(".")
                raise BadArgument(name, written, f"cannot be rendered: {problem}.") from None
            setattr(operator, name, value)
        for name, value in _starred(vars(operator)).items():
            setattr(operator, name, value)
        if targets := targets_of(operator):
            vars(operator)["targets"] = [each | _starred(each) for each in targets]
        return operator

    def _pull(self, task_ids: Any = None, *_: Any, key: str = RETURN_VALUE, **__: Any) -> Any:
        if isinstance(task_ids, list | tuple | set):
            return [self._pull(task_id, key=key) for task_id in task_ids]
        run, dag = self._run, self._task.get_dag()
        task = dag and dag.task_dict.get(task_ids)
        unknown = run.unknowns.new(f"output of {task_ids}")

        def part(output: Any) -> Any:
            if key == RETURN_VALUE:
                return output
            return output[key] if isinstance(output, dict) and key in output else unknown[key]

        if task_ids in run.given or task is None or not is_ours(task):
            return part(run.given.get(task_ids, unknown))
        expand_input = mapped_over(task)
        if not expand_input:
            return part(run.output(task, -1))
        if expand_input is mapped_over(self._task):
            return part(run.output(task, self._index))
        count = len(self._resolver.expansion(expand_input))
        return [part(run.output(task, index)) for index in range(count)]


def _starred(arguments: Json) -> Json:
    return {
        name: _without_secrets(arguments[name], star)
        for name, star in _MAY_HOLD_SECRETS.items()
        if isinstance(arguments.get(name), dict)
    }


def _without_secrets(given: Json, star: Callable[[Json], Json]) -> Json:
    """Star what Airflow would in its rendered fields: a value under a name like `API_TOKEN`."""
    starred = star(given)
    return {name: each if words_in(each) else starred[name] for name, each in given.items()}
