"""Gives each stand-in a shape that its argument takes: a URL, a list, a dict, or none at all."""

import contextlib
import copy
import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from airflow_mltrain import backends
from airflow_mltrain.config.connections import LOCAL, without_masked
from airflow_mltrain.model.errors import BadArgument
from airflow_mltrain.model.urls import Url
from airflow_mltrain.operators.base import Operator, Parser
from airflow_mltrain.operators.targets import Written, parsers_of
from airflow_mltrain.operators.train import Train

from .unknowns import GIVE_IT, Unknowns, starts_unknown, words_in

log = logging.getLogger(__name__)
T = TypeVar("T")

_ARGUMENT = re.compile(r"(?:(?:On )?targets\[(\d+)\](?: \(.*?\))?(?:, |\['))?(\w*)")


@dataclass
class _Open:
    """An argument that holds a stand-in, of the task or of one of its targets."""

    target: int | None
    name: str
    value: Any
    shapes: list[Any]
    """Those that have not been refused yet. The last is None."""

    @property
    def label(self) -> str:
        return self.name if self.target is None else f"targets[{self.target}][{self.name!r}]"

    @property
    def shown(self) -> str:
        return str(without_masked(self.value))


def fitted(operator: Operator, use: Callable[[Operator], T], unknowns: Unknowns) -> T:
    """Call `use` on the rendered operator, with the next shape whenever one is refused."""
    opens = list(_open_arguments(operator))
    while True:
        try:
            answer = use(_with_first_shapes(operator, opens))
            break
        except BadArgument as error:
            if not (blamed := _blamed(error, opens)):
                parts: list[Any] = [error.name, error.value, error.fault, error.fix]
                named: list[Any] = [unknowns.named(str(it)) if words_in(it) else it for it in parts]
                raise BadArgument(*named) from None
            if blamed.shapes.pop(0) is None:
                shown, fault = unknowns.named(blamed.shown), "is known only in a real run."
                raise BadArgument(blamed.label, shown, fault, GIVE_IT) from None
    for each in (each for each in opens if each.shapes[0] is None):
        shown = unknowns.named(each.shown)
        log.warning("%s=%s of %r is left out. %s", each.label, shown, operator.task_id, GIVE_IT)
    return answer


def targets_of(operator: Operator) -> list[Written]:
    """Give copies, and none unless the task has a list of them."""
    given = vars(operator)["targets"] if isinstance(operator, Train) else None
    listed: Sequence[Any] = given if isinstance(given, list | tuple) else [given]
    return list(map(dict, listed)) if all(isinstance(it, Mapping) for it in listed) else []


def _with_first_shapes(operator: Operator, opens: list[_Open]) -> Operator:
    attempt, targets = copy.copy(operator), targets_of(operator)
    for each in opens:
        if each.target is None:
            setattr(attempt, each.name, each.shapes[0])
        else:
            targets[each.target][each.name] = each.shapes[0]
    if targets:
        vars(attempt)["targets"] = targets
    return attempt


def _blamed(error: BadArgument, opens: list[_Open]) -> _Open | None:
    index, name = _ARGUMENT.findall(error.name)[0]
    quoted = set(words_in(error))
    suspects = [
        *(each for each in opens if (str(each.target), each.name) == (index, name)),
        *(each for each in opens if (each.target, each.name) == (None, name)),
        *(each for each in opens if error.name.startswith(f"{each.label}[")),
        *(each for each in opens if quoted & set(words_in(each.shapes[0]))),
    ]
    return next(iter(suspects), None)


def _open_arguments(operator: Operator) -> Iterator[_Open]:
    targets = targets_of(operator)
    clouds = [str(each.get("backend")).strip().lower() for each in targets]
    # A stage, a pool and a file system name no backend.
    of_the_task = clouds or [getattr(operator, "CLOUD", backends.clouds_with_pools()[0])]
    is_local = getattr(operator, "conn_id", None) == LOCAL
    for name, parse in operator.ARGUMENTS.items():
        if words_in(value := getattr(operator, name)) and not (name == "targets" and targets):
            schemes = [_scheme(cloud, name, is_local) for cloud in of_the_task]
            yield _Open(None, name, value, _shapes(name, value, parse, schemes))
    for index, (target, cloud) in enumerate(zip(targets, clouds, strict=True)):
        parsers = parsers_of(cloud) if cloud in backends.installed() else {}
        for name, value in target.items():
            if words_in(value):
                schemes = [_scheme(cloud, name, is_local)]
                yield _Open(index, name, value, _shapes(name, value, parsers.get(name), schemes))


def _scheme(backend: str, name: str, is_local: bool) -> str:
    cloud = backends.installed().get(backend)
    scheme = cloud.storage_scheme if cloud else "/"
    if name == "code":  # A path would have to exist, and every node can read the web.
        return "https://" if scheme == "/" else scheme
    return "/" if is_local else scheme


def _shapes(name: str, value: Any, parse: Parser | None, schemes: list[str]) -> list[Any]:
    shapes = [value]
    # Overrides would put the stand-in where the service expects a field of its own.
    if starts_unknown(value) and not name.endswith("overrides"):
        shapes += [[value], {value: value}]
    each_once = dict.fromkeys(schemes)
    return [*(_with_scheme(name, it, parse, scheme) for it in shapes for scheme in each_once), None]


def _with_scheme(name: str, value: Any, parse: Parser | None, scheme: str) -> Any:
    """A URL that starts with a stand-in would be taken for a path beside the DAG file."""

    def as_url(text: Any, parsed: Any) -> Any:
        if isinstance(text, dict) and isinstance(parsed, dict):
            return {key: as_url(each, parsed.get(key)) for key, each in text.items()}
        is_bare = starts_unknown(text) and isinstance(parsed, Url) and parsed.kind == "file"
        return scheme + text if is_bare else text

    with contextlib.suppress(BadArgument):
        return as_url(value, parse and parse(name, value))
    return value
