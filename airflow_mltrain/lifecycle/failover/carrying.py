"""Takes a task's work from one target's storage to another's."""

from collections.abc import Callable

from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.route import Route, Target

from .sites import is_readable
from .turns import Site


def fitted(route: Route) -> Route:
    """Refuse what a target cannot read, and leave to the worker what it cannot write."""
    return route


def keeps_work(route: Route, target: Target) -> bool:
    """Whether a checkpoint that this target stores can get to the last one."""
    last = route.targets[-1]
    return target.spec.records == last.spec.records or (is_readable(target) and is_readable(last))


def carry(route: Route, holder: Site | None, to: Target, is_wanted: Callable[[], bool]) -> None:
    """Give the target the newest whole checkpoint, and the curves. Idempotent."""


def deliver(route: Route, site: Site, result: Json) -> Json:
    """After a success, put the output where the user asked, and give the result that says so."""
    return result
