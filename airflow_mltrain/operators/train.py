"""`Train`."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Unpack

from airflow.sdk import Context

from airflow_mltrain.config.connections import LOCAL
from airflow_mltrain.model import clock, gpus
from airflow_mltrain.model.errors import BadArgument, TrainingFailed
from airflow_mltrain.model.formats import Json
from airflow_mltrain.model.spec import JobSpec
from airflow_mltrain.model.units import show_duration

from . import arguments, map_keys, sweeps, types
from .failing import fails_fast
from .links import publish_links, publish_links_of
from .target_defaults import warn_of_foreign_names, with_defaults
from .targets import check_written
from .targets import parse as parse_targets
from .training import TrainingOperator
from .types import Parse

if TYPE_CHECKING:
    from airflow_mltrain.lifecycle.failover.steering import Steering
    from airflow_mltrain.lifecycle.lineage import Sources
    from airflow_mltrain.lifecycle.waiting import Poller
    from airflow_mltrain.model.route import Route


class Train(TrainingOperator):
    """Trains on the first of several targets that has room, and moves when it loses its nodes.

    It takes every training argument but `wait`. `conn_id="local"` runs it on this machine,
    whatever its targets. Any other `conn_id` is the default for the targets of its backend.

    :param targets: Where it may run, in order: a list of what `airflow_mltrain.targets` gives.
    :param gpu_type: Such as `"A100"` or `"L4"`, in one spelling for every backend.
    :param spot: Whether to use nodes that cost less and can be taken back.
    :param finish_within: A deadline, counted from the first try after the last clear. The last
        target is then held back until only it can still be on time.
    :param expected_runtime: How long the training takes if nothing disturbs it.
    """

    template_fields_renderers: ClassVar[dict[str, str]] = {
        **TrainingOperator.template_fields_renderers,
        "targets": "json",
    }

    targets: Any

    def __init__(
        self,
        *,
        targets: Annotated[types.Items | types.Dict, Parse(parse_targets, holds_dicts=True)] = None,
        gpu_type: Annotated[types.Given, Parse(gpus.parse_type)] = None,
        spot: types.Flag = None,
        finish_within: types.Duration = None,
        expected_runtime: types.Duration = None,
        **kwargs: Unpack[types.TrainingArguments],
    ) -> None:
        self._check_as_written(targets, kwargs.get("wait", True))
        kwargs["wait"] = True
        super().__init__(**kwargs)
        self.keep(locals())
        self._shared = dict(kwargs.get("default_args") or {})
        self._route: Route | None = None
        self._is_killed = False

    @classmethod
    def checked(cls, kwargs: Mapping[str, Any]) -> dict[str, Any]:
        cls._check_as_written(kwargs.get("targets"), kwargs.get("wait", True))
        return super().checked({**kwargs, "wait": True})

    @staticmethod
    @fails_fast
    def _check_as_written(targets: object, wait: object) -> None:
        check_written("targets", targets)
        if not arguments.flag("wait", wait):
            fault = "is no argument of Train, which moves the job while it waits."
            raise BadArgument("wait", wait, fault, "To free the worker, pass deferrable=True.")

    @classmethod
    def check_together(cls, given: Mapping[str, Any]) -> None:
        super().check_together(given)
        expected, most = given.get("expected_runtime", 0), given.get("max_runtime", float("inf"))
        if expected > most:
            fault = f"is above max_runtime, {show_duration(most)}."
            raise BadArgument("expected_runtime", show_duration(expected), fault, "Raise that.")

    @fails_fast
    def execute(self, context: Context) -> Any:
        from airflow_mltrain.lifecycle.failover.carrying import say_what_stays_behind
        from airflow_mltrain.lifecycle.failover.offers import requests_of
        from airflow_mltrain.lifecycle.failover.whereabouts import stop_hidden_jobs

        from .notices import log_notices

        with self._showing_refusals(context, has_run=context["ti"].try_number > 1):
            route = self.route(context)
            for target in route.targets:
                requests_of(target)
            self._check_tracking(context)
            if route.record:
                log_notices(*(each.spec for each in route.targets))
                say_what_stays_behind(route)
                map_keys.claim_for(route.first, context)
                sweeps.join(route.first, context, route)
            stop_hidden_jobs(route, context.get("task_state_store"))
            if route.record and (cached := self._from_the_cache(context)):
                return cached
        if not route.record:
            return super().execute(context)
        return self.wait_for(self._next(context), context)

    def after_wait(self, value: Json, context: Context) -> Any:
        if not self._route_again(context).record:
            return super().after_wait(value, context)
        error = self.conclude(value, context) if "outcome" in value else None
        # The next deferral takes the triggerer's lines out of the log.
        lost_lines = error.log_tail if error and self._defers() else ""
        self._steering(context).take(value, error, lost_lines)
        return self._next(context)

    def pause(self, poller: "Poller", seconds: float, context: Context) -> None:
        from airflow_mltrain.lifecycle.failover.waits import LeaseEnd

        # Each deferral empties the triggerer's file of the task's log, which has the job's lines.
        if isinstance(poller.wait, LeaseEnd):
            clock.sleep(seconds)
        else:
            super().pause(poller, seconds, context)

    @fails_fast
    def wait_again(self, context: Context) -> Any:
        if not self._route_again(context).record:
            return super().wait_again(context)
        return self.wait_for(self._next(context), context)

    def on_kill(self) -> None:
        self._is_killed = True
        if self._polling or not (self._route and self._route.record):
            super().on_kill()
        else:
            _abandon(self._route)
            self._end_killed_run()

    def abandon(self, context: Context) -> None:
        if (route := self._route_again(context)).record:
            _abandon(route)
        else:
            super().abandon(context)

    def native_requests(self, context: Context) -> Json:
        from airflow_mltrain.lifecycle.failover.offers import requests_of

        route = self.route(context, is_dry_run=True)
        self._cacheable(context)
        sweeps.check(route.first, context, route)
        return {str(each.name): requests_of(each) for each in route.targets}

    def placeholder(self, context: Context) -> Json:
        self.route(context, is_dry_run=True)
        return {**super().placeholder(context), "target": 0}

    def job_spec(self, context: Context) -> JobSpec:
        """That of the first target."""
        return self.route(context).first

    def route(self, context: Context, is_dry_run: bool = False) -> "Route":
        from airflow_mltrain.lifecycle.failover.telling import warn_of_deadline

        from .route import build

        if self._route is None:
            self._take_defaults(context)
            self._route = build(self, context, is_dry_run)
            self._spec = self._route.first
            warn_of_deadline(self._route, self.execution_timeout)
        return self._route

    def _as_a_route(self, context: Context) -> "Route":
        return self.route(context)

    def _route_again(self, context: Context) -> "Route":
        """Each resume makes it anew, and the log has what there is to say of the arguments."""
        with _only_errors_logged():
            return self.route(context)

    def _take_defaults(self, context: Context) -> None:
        if "targets" not in (given := self.arguments()):
            return
        shared = {} if given.get("conn_id") == LOCAL else self._shared
        offered = {key: shared[key] for key in shared.keys() - self.ARGUMENTS.keys()}
        render = partial(self.render_template, context=context)
        self.targets = with_defaults(given["targets"], self.targets, offered, render)
        warn_of_foreign_names(self.targets, given, offered)

    def _sources(self, task_instance: Any) -> "Sources":
        """A target may have inputs of its own, and only the result tells which one ran."""
        from airflow_mltrain.lifecycle.lineage import Sources

        targets = self._route.targets if self._route else ()
        ran = (it for it in targets if self._result and it.name.index == self._result["target"])
        target = next(ran, None)
        return Sources.of_job(target.spec) if target else super()._sources(task_instance)

    def _steering(self, context: Context) -> "Steering":
        from airflow_mltrain.lifecycle.failover.steering import Steering

        route = self._on_own_stages(self.route(context), context)
        return Steering(
            route.with_specs(lambda spec: self._joining_the_run(spec, context)),
            context["ti"].start_date.timestamp(),
            show=lambda progress: self.publish(progress, context),
            is_killed=lambda: self._is_killed,
        )

    def _next(self, context: Context) -> Any:
        """Give the next wait, or the task's result."""
        from airflow_mltrain.lifecycle.failover.steering import Finished
        from airflow_mltrain.lifecycle.tally import count_giving_up
        from airflow_mltrain.lifecycle.watch import JobWatch

        with self._showing_refusals(context, has_run=True), self._reporting(context):
            try:
                answer = self._steering(context).next()
            except TrainingFailed as error:
                count_giving_up(self.job_spec(context), error.reason)
                raise
        if isinstance(answer, JobWatch):
            publish_links(answer.handle, context)
        if not isinstance(answer, Finished):
            return answer
        ending, progress = answer
        if progress:
            publish_links_of(progress, context)
            self.publish(progress, context)
        if isinstance(ending, TrainingFailed):
            ending.labels = self._job_labels()
            raise ending
        return self._succeed(ending, context)


@contextmanager
def _only_errors_logged() -> Iterator[None]:
    logger = logging.getLogger("airflow_mltrain")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def _abandon(route: "Route") -> None:
    from airflow_mltrain.lifecycle.failover.steering import abandon

    abandon(route)
