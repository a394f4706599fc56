"""What the log and the page say between two jobs."""

import logging
from datetime import timedelta

from airflow_mltrain.launcher.protocol import paths
from airflow_mltrain.model import clock
from airflow_mltrain.model.route import Route
from airflow_mltrain.model.spec import TargetName
from airflow_mltrain.model.status import Failure
from airflow_mltrain.model.terminal import only_colours
from airflow_mltrain.model.units import show_duration

from .placement import Go, Terms, open_offers
from .turns import Standing, Turn

log = logging.getLogger(__name__)


def warn_of_deadline(route: Route, execution_timeout: timedelta | None) -> None:
    """Of what undoes it, as `default_args` that were written for other tasks do."""
    due, work, sure = route.finish_within, route.expected_runtime or 0.0, route.targets[-1]
    if not due or len(route.targets) == 1:
        return
    if sure.spec.wants_spot:
        log.warning("%s is the sure target, and can be preempted. Give it spot=False.", sure.name)
    if execution_timeout and (timeout := execution_timeout.total_seconds()) < due:
        log.warning(
            "execution_timeout, %s, is less than finish_within, so a try can be stopped while it "
            "is on time. Raise it, or pass None.",
            show_duration(timeout),
        )
    terms = Terms(offers=(), finish_within=due, expected_runtime=work)
    if route.max_queue_time and route.max_queue_time < due - work - terms.margin:
        log.warning(
            "max_queue_time, %s, ends a try that finds no room before the sure target's turn. "
            "Pass None to wait for that.",
            show_duration(route.max_queue_time),
        )


def tell_of_the_end(target: TargetName, failure: Failure, gives_way: bool) -> None:
    what = "gives way" if gives_way else "has lost the job"
    log.warning("%s %s. %s: %s", target, what, failure.reason, only_colours(failure.message))


def tell_last_lines(turn: Turn, log_tail: str) -> None:
    assert turn.handle
    name, folder = turn.handle.job.identity.name, turn.site and turn.site.record
    lines = [f"The last lines of job {name}:", *(f"  | {it}" for it in log_tail.split("\n"))]
    if folder:
        lines.append(f"Its whole log is in {folder}/{paths.logs(name)}")
    log.info("%s", only_colours("\n".join(lines)))


def tell_of_the_next(route: Route, terms: Terms, standing: Standing, go: Go) -> None:
    target, now = route.find(go.offer.id), clock.now()
    assert target
    is_sure = go.offer == terms.sure
    start = f"Turning to the sure target, {target.name}" if is_sure else f"Trying {target.name}"
    parts = [f"{start}, for up to {show_duration(go.try_for)}." if go.try_for else f"{start}."]
    if too_dear := _too_dear(route, terms, standing, now):
        parts.append(f"max_cost leaves too little for {', '.join(too_dear)}.")
    if left := _what_is_left(terms, standing, now):
        parts.append(f"Left: {', '.join(left)}.")
    if go.leave_at:
        sure, when = route.targets[-1].name, clock.show(go.leave_at)
        parts.append(f"Unless more is saved by then, the job turns to {sure} at {when}.")
    log.info("%s", " ".join(parts))
    if (late := now - terms.late_at(standing)) > 0:
        log.warning(
            "finish_within can no longer be met. The training goes on, and should end %s after %s.",
            *(show_duration(late), clock.show(terms.due(standing))),
        )


def lateness(route: Route, standing: Standing, ended: float) -> list[str]:
    """For the result's warnings."""
    late = ended - standing.began - (route.finish_within or float("inf"))
    return [f"The training ended {show_duration(late)} after finish_within."] if late > 0 else []


def _too_dear(route: Route, terms: Terms, standing: Standing, now: float) -> list[str]:
    offers, _, leave_at = open_offers(terms, standing, now)
    if terms.sure and not leave_at and now < terms.late_at(standing) - terms.margin:
        offers = [terms.sure]  # Its turn has come early, since it alone can be paid for.
    open_ids = {each.id for each in (*offers, terms.sure) if each}
    return [str(each.name) for each in route.targets if each.id not in open_ids]


def _what_is_left(terms: Terms, standing: Standing, now: float) -> list[str]:
    left = []
    if terms.expected_runtime:
        left.append(f"{show_duration(terms.work_left(standing))} of training")
    if terms.finish_within:
        left.append(f"{show_duration(max(0.0, terms.due(standing) - now))} until the deadline")
    elif len(terms.offers) > 1:
        waiting = max(0.0, standing.waiting_since + terms.queue_limit - now)
        left.append(f"{show_duration(waiting)} of max_queue_time")
    if terms.max_cost:
        left.append(f"{terms.money_left(standing):.2f} of max_cost")
    return left
