"""What all our operators share: flat, templated arguments that are checked as early as can be."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import UTC
from os.path import expanduser, normpath
from pathlib import Path
from typing import Any, ClassVar

from airflow.sdk import BaseOperator, Context

from airflow_mltrain.config import connections, settings
from airflow_mltrain.model import overrides
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.naming import Generation, TaskRef
from airflow_mltrain.model.urls import Url

from .failing import fails_fast
from .types import Parse

Parser = Callable[[str, Any], Any]
"""Takes an argument's name and value. It gives the value to use, or raises `BadArgument`."""

_TEMPLATE = re.compile(r"\{[{%]")
# A short query, like `raw=1`, is no signature, and starring it everywhere would garble the log.
_LONG_QUERY = re.compile(r"://[^\s?]*\?([^\s\"']{20,})")


class Operator(BaseOperator):
    ARGUMENTS: ClassVar[Mapping[str, Parser]] = {}
    """Each is a template field, and is None where it was not given.

    The constructor's parameters that have a type from `types.py` are added to it.
    """
    REQUIRED: ClassVar[tuple[str, ...]] = ()
    """Those for which None, as from an upstream task that returned nothing, is an error.

    Those of the constructor's are added that have no default, or one that is not None or False.
    """

    ui_color = "#d7ecff"

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        constructor = vars(cls).get("__init__")
        declared = {
            name: mark.parser
            for name, hint in getattr(constructor, "__annotations__", {}).items()
            for mark in getattr(hint, "__metadata__", ())
            if isinstance(mark, Parse)
        }
        defaults = getattr(constructor, "__kwdefaults__", None) or {}
        cls.ARGUMENTS = {**cls.ARGUMENTS, **declared}
        cls.REQUIRED = (*cls.REQUIRED, *(name for name in declared if defaults.get(name, True)))
        cls.template_fields = tuple(dict.fromkeys([*cls.ARGUMENTS, *cls.template_fields]))

    @classmethod
    def partial(cls, **kwargs: Any) -> Any:
        cls._check_literals(kwargs)
        return super().partial(**kwargs)

    def keep(self, given: Mapping[str, Any]) -> None:
        """Store those of a constructor's `locals()` that are arguments, and check the literals."""
        arguments = {name: given[name] for name in self.ARGUMENTS if name in given}
        self._check_literals(arguments)
        for name, value in arguments.items():
            setattr(self, name, value)

    @classmethod
    @fails_fast
    def _check_literals(cls, given: Mapping[str, Any]) -> None:
        for name, value in given.items():
            if name in cls.ARGUMENTS and value is not None and is_literal(value):
                cls.ARGUMENTS[name](name, value)

    def arguments(self) -> dict[str, Any]:
        """Parse the rendered arguments that were given. Paths start at the DAG file's folder."""
        parsed = {}
        for name, parse in self.ARGUMENTS.items():
            if (value := getattr(self, name)) is not None:
                parsed[name] = _anchored(parse(name, value), self.dag_folder)
            elif name in self.REQUIRED:
                fix = "If a task gives it, see what it returned."
                raise BadArgument(name, None, "is needed.", fix)
        return parsed

    def with_overrides(self) -> dict[str, Any]:
        """Give the `arguments`, with the content of the file that `overrides` may name."""
        given = self.arguments()
        if "overrides" in given:
            given["overrides"] = overrides.load("overrides", given["overrides"], self.dag_folder)
        return given

    @property
    def dag_folder(self) -> Path:
        dag = self.get_dag()
        return Path(dag.fileloc).absolute().parent if dag else Path.cwd()

    def render_template(self, content: Any, *args: Any, **kwargs: Any) -> Any:
        # Jinja would drop a last newline, rewrite `\r\n`, and take `${#list}` for a comment.
        is_plain = isinstance(content, str) and not _TEMPLATE.search(content)
        rendered = content if is_plain else super().render_template(content, *args, **kwargs)
        _mask_queries(rendered)
        return rendered

    def native_requests(self, context: Context) -> Json:
        """Give what this task would send, with no connection and no network."""
        raise NotImplementedError

    def placeholder(self, context: Context) -> Any:
        """Give a stand-in for this task's output, so that a later task can be rendered."""
        return f"<output of {self.task_id}>"


def task_ref(context: Context) -> TaskRef:
    task = context["ti"]
    map_index = -1 if task.map_index is None else task.map_index
    return TaskRef(settings.deployment(), task.dag_id, task.run_id, task.task_id, map_index)


def generation(context: Context) -> Generation:
    run, task = context["dag_run"], context["ti"]
    return Generation.of(
        run.start_date or run.run_after,
        getattr(run, "clear_number", 0) or 0,
        task.max_tries,
        context["task"].retries or 0,
        task.try_number,
    )


def run_order(context: Context) -> str:
    """Text that sorts as the runs do."""
    run = context["dag_run"]
    moment = getattr(run, "logical_date", None) or run.run_after
    return f"{moment.astimezone(UTC):%Y%m%dT%H%M%S%f}"


def is_literal(value: object) -> bool:
    if isinstance(value, str):
        return not _TEMPLATE.search(value)
    if isinstance(value, Mapping):
        return all(map(is_literal, value.values()))
    if isinstance(value, list | tuple | set):
        return all(map(is_literal, value))
    return isinstance(value, Path) or not (callable(value) or hasattr(value, "resolve"))


def _anchored(value: Any, folder: Path) -> Any:
    if isinstance(value, Url) and value.kind == "file":
        return replace(value, path=normpath(folder / value.path))
    if isinstance(value, Path):
        return folder / expanduser(value)  # `Path.expanduser` raises for an unknown user.
    if type(value) is dict:
        return {name: _anchored(each, folder) for name, each in value.items()}
    return value


def _mask_queries(value: object) -> None:
    if isinstance(value, str):
        for query in _LONG_QUERY.findall(value):
            connections.mask(query)
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            _mask_queries(each)


def is_last_try(context: Context) -> bool:
    return context["ti"].try_number > context["ti"].max_tries
