"""What all our operators share: flat, templated arguments that are checked as early as can be."""

import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from os.path import expanduser, normpath
from pathlib import Path, PosixPath
from typing import Any, ClassVar

from airflow.sdk import BaseOperator, Context

from airflow_mltrain.config import connections, settings
from airflow_mltrain.model import clock, overrides
from airflow_mltrain.model.errors import BadArgument, Refused
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.naming import Generation, TaskRef
from airflow_mltrain.model.urls import Url

from . import arguments, mistakes, tidying
from .declared import Declared, declared_by
from .declared import Parser as Parser
from .failing import fails_fast
from .tidying import is_literal as is_literal

_URL = re.compile(r"://\S+")
# A short query, like `raw=1`, is no signature, and starring it everywhere would garble the log.
_LONG_QUERY = re.compile(r"\?([^\"']{20,})")


class Operator(BaseOperator):
    ARGUMENTS: ClassVar[Mapping[str, Parser]] = {}
    """Each is a template field, and is None where it was not given.

    The constructor's parameters that have a type from `types.py` are added to it.
    """
    REQUIRED: ClassVar[tuple[str, ...]] = ()
    """Those for which None is an error.

    Those of the constructor's are added that have no default, or one that is not None or False.
    """
    FOREIGN_NAMES: ClassVar[Mapping[str, str]] = {}
    """From what a stock operator calls an argument, and so `default_args` may hold, to ours."""
    _DECLARED: ClassVar[Mapping[str, Declared]] = {}

    ui_color = "#d7ecff"

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        constructor = vars(cls).get("__init__")
        found = declared_by(constructor)
        defaults = getattr(constructor, "__kwdefaults__", None) or {}
        cls.ARGUMENTS = {**cls.ARGUMENTS, **{name: each[0] for name, each in found.items()}}
        cls._DECLARED = {**cls._DECLARED, **{name: each[1] for name, each in found.items()}}
        cls.REQUIRED = (*cls.REQUIRED, *(name for name in found if defaults.get(name, True)))
        cls.template_fields = tuple(dict.fromkeys([*cls.ARGUMENTS, *cls.template_fields]))

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._foreign = sorted(self.FOREIGN_NAMES.keys() & (kwargs.get("default_args") or {}))
        self._has_warned = False

    def __setattr__(self, name: str, value: Any) -> None:
        # Here, so that the constructor, rendering and a cluster policy all set tidy values.
        if name in self.ARGUMENTS:
            value = self._tidy(name, value, vars(self).get(name))
        super().__setattr__(name, value)

    @classmethod
    def partial(cls, **kwargs: Any) -> Any:
        return super().partial(**kwargs | cls.checked(kwargs))

    @classmethod
    def checked(cls, kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Tidy and check the arguments of a task that is not made until it is mapped."""
        given = {name: cls._tidy(name, kwargs[name]) for name in cls.ARGUMENTS if name in kwargs}
        cls._check_literals(given, given, kwargs.get("task_id"))
        return given

    def keep(self, given: Mapping[str, Any]) -> None:
        """Store those of a constructor's `locals()` that are arguments, and check the literals."""
        names = [name for name in self.ARGUMENTS if name in given]
        for name in names:
            vars(self).pop(name, None)
            setattr(self, name, given[name])
        self._check_literals(vars(self), names, self.task_id)

    @classmethod
    def check_together(cls, given: Mapping[str, Any]) -> None:
        """Refuse parsed arguments with which the task can never run. It reads no file.

        While the DAG is parsed it gets only the literals, and what it raises is a warning.
        """

    @classmethod
    @fails_fast
    def _tidy(cls, name: str, value: Any, before: Any = None) -> Any:
        declared = cls._DECLARED.get(name, Declared())
        if is_literal(before):
            return tidying.as_written(name, value, declared)
        tidy = tidying.as_rendered(name, value, declared, before)
        _mask_queries(tidy)  # As JSON text, a URL had `\u0026` for each `&`.
        return tidy

    @classmethod
    @fails_fast
    def _check_literals(cls, given: Mapping[str, Any], new: Collection[str], task: object) -> None:
        """Each class's constructor adds `new` ones, and a warning is not given twice."""
        parsed = {
            name: parse(name, given[name])
            for name, parse in cls.ARGUMENTS.items()
            if given.get(name) is not None and is_literal(given[name])
        }
        earlier = {name: value for name, value in parsed.items() if name not in new}
        if (problem := cls._problem_with(parsed)) and problem != cls._problem_with(earlier):
            warnings.warn(f"The task {task!r} will fail. {problem}", UserWarning, stacklevel=1)

    @classmethod
    def _problem_with(cls, parsed: Mapping[str, Any]) -> str | None:
        try:
            cls.check_together(parsed)
        except Refused as error:
            return str(error)
        return None

    def arguments(self) -> dict[str, Any]:
        """Parse the rendered arguments that were given. Paths start at the DAG file's folder."""
        parsed = {}
        for name, parse in self.ARGUMENTS.items():
            if (value := getattr(self, name)) is not None:
                parsed[name] = _anchored(parse(name, value), self.dag_folder)
            elif name in self.REQUIRED:
                fix = "If a template or a task gives it, see what that gave."
                raise BadArgument(name, None, "is needed.", fix)
        self.check_together(parsed)
        if not self._has_warned:
            self._has_warned = True
            self._warn_of_mistakes(parsed)
        return parsed

    def with_files(self, context: Context) -> dict[str, Any]:
        """Give the `arguments`, with the content of each JSON or YAML file that one names."""
        given = self.arguments()
        for name in self._parsed_by(arguments.dict_or_file, given):
            render = partial(self._render_file, context)
            given[name] = overrides.load(name, given[name], self.dag_folder, render)
        return given

    @property
    def dag_folder(self) -> Path:
        dag = self.get_dag()
        return Path(dag.fileloc).absolute().parent if dag else Path.cwd()

    def render_template(self, content: Any, *args: Any, **kwargs: Any) -> Any:
        # Jinja would drop a last newline, rewrite `\r\n`, and take `${#list}` for a comment.
        is_plain = isinstance(content, str) and not tidying.is_template(content)
        is_plain |= type(content) is PosixPath  # Airflow 3.1 would call its `resolve`.
        rendered = content if is_plain else super().render_template(content, *args, **kwargs)
        _mask_queries(rendered)
        return rendered

    def _render_file(self, context: Context, text: str) -> str:
        dag = self.get_dag()
        jinja = dag.get_template_env(force_sandboxed=True) if dag else self.get_template_env()
        rendered: str = jinja.from_string(text).render(context)
        _mask_queries(rendered)
        return rendered

    def _parsed_by(self, parser: Parser, given: Mapping[str, Any]) -> list[str]:
        return [name for name in given if self.ARGUMENTS[name] is parser]

    def _warn_of_mistakes(self, parsed: Mapping[str, Any]) -> None:
        ignored = {name: self.FOREIGN_NAMES[name] for name in self._foreign}
        mistakes.warn_of_foreign_names(ignored, parsed)
        for name in self._parsed_by(arguments.writable_url, parsed):
            mistakes.warn_of_place(name, parsed[name], self.dag_folder if self.get_dag() else None)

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


def task_states(own: Any, task_ids: Sequence[str]) -> dict[str, str | None]:
    """Of tasks in the run of the instance `own`. A mapped one is there as `TASK_INDEX`."""
    asked = {"dag_id": own.dag_id, "task_ids": list(task_ids), "run_ids": [own.run_id]}
    return dict(own.get_task_states(**asked).get(own.run_id, {})) if task_ids else {}


def run_order(context: Context) -> str:
    """Text that sorts as the runs do."""
    run = context["dag_run"]
    return clock.to_order(getattr(run, "logical_date", None) or run.run_after)


def _anchored(value: Any, folder: Path) -> Any:
    if isinstance(value, Url) and value.kind == "file":
        return replace(value, path=normpath(folder / value.path))
    if isinstance(value, Path):
        return folder / expanduser(value)  # `Path.expanduser` raises for an unknown user.
    if type(value) is dict:
        return {name: _anchored(each, folder) for name, each in value.items()}
    return value


def _mask_queries(value: object) -> None:
    left, seen = [value], set[int]()  # Its size has not been checked yet.
    while left:
        if isinstance(each := left.pop(), str):
            for query in _LONG_QUERY.findall("'".join(_URL.findall(each))):
                connections.mask(query)
        elif isinstance(each, dict | list) and id(each) not in seen:
            seen.add(id(each))
            left += each.values() if isinstance(each, dict) else each


def is_last_try(context: Context) -> bool:
    return context["ti"].try_number > context["ti"].max_tries
