"""Waits on a worker or in the triggerer, by the same steps."""

import contextlib
import json
import logging
from collections.abc import Iterator
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Unpack

from airflow.sdk import Context

from airflow_mltrain.config import settings
from airflow_mltrain.model import clock, units
from airflow_mltrain.model.errors import TimedOut
from airflow_mltrain.model.formats import Json

from . import arguments, types
from .base import Operator, is_last_try, is_literal
from .failing import exceptions, fails_fast

if TYPE_CHECKING:
    from airflow_mltrain.lifecycle.progress import Publisher
    from airflow_mltrain.lifecycle.waiting import Poller

log = logging.getLogger(__name__)

DEFAULT_POLL_INTERVAL = 10.0
# Airflow's own timeout tells no one, so it is only the fall-back for ours.
_AIRFLOWS_MARGIN = 120.0


class WaitingOperator(Operator):
    OWNS_THE_WORK: ClassVar[bool] = True
    """Whether stopping this task stops what it waits for."""

    deferrable: Any
    poll_interval: Any

    def __init__(
        self,
        *,
        deferrable: types.Flag = None,
        poll_interval: types.Duration = None,
        **kwargs: Unpack[types.AirflowArguments],
    ) -> None:
        super().__init__(**kwargs)
        if deferrable is None:
            deferrable = _default_deferrable()
        self.keep(locals())
        self._polling: Poller | None = None
        self._publisher: Publisher | None = None
        self._stays_on_worker = False

    def wait_for(self, answer: Any, context: Context) -> Any:
        """While `answer` is a `Wait`, poll it and ask `after_wait` for the next answer."""
        from airflow_mltrain.lifecycle.waiting import Poller
        from airflow_mltrain.model.waits import Wait

        while isinstance(answer, Wait):
            poller = Poller(answer, self.longest_interval(), self.deadline(context))
            with self._timeouts_as_airflows():
                value = self.poll_until_done(poller, context)
            answer = self.after_wait(value, context)
        self.publish(None, context)
        return answer

    def publish(self, progress: Json | None, context: Context) -> None:
        """Tell the Training page this, or else what it has missed."""
        from airflow_mltrain.lifecycle.progress import Publisher

        self._publisher = self._publisher or Publisher(context["ti"])
        self._publisher.send(progress)

    def after_wait(self, value: Any, context: Context) -> Any:
        """Give the task's return value, or another `Wait`."""
        return value

    def abandon(self, context: Context) -> None:
        """Stop the work without its `Wait`, which is lost when Airflow times a trigger out."""

    def wait_again(self, context: Context) -> Any:
        """Go on without the `Wait`, which is lost when a triggerer cannot load the trigger."""
        return self.execute(context)

    def longest_interval(self) -> float:
        return units.parse_duration("poll_interval", self.poll_interval or DEFAULT_POLL_INTERVAL)

    def deadline(self, context: Context) -> float | None:
        # Airflow holds a task to its `execution_timeout` only while it is on a worker.
        if self.execution_timeout is None:
            return None
        return context["ti"].start_date.timestamp() + self.execution_timeout.total_seconds()

    def timeout_error(self, message: str) -> BaseException:
        return exceptions.AirflowTaskTimeout(message)

    def poll_until_done(self, poller: "Poller", context: Context) -> Any:
        from airflow_mltrain.model.waits import Done

        self._polling = poller
        while True:
            try:
                answer = poller.poll()
            finally:
                self.publish(poller.wait.progress(), context)
            if isinstance(answer, Done):
                self._polling = None
                return answer.value
            self.pause(poller, answer, context)

    def pause(self, poller: "Poller", seconds: float, context: Context) -> None:
        misses_a_name = poller.outage.not_found_since is not None
        if misses_a_name:
            # Then the secrets backend fails everywhere, and the triggerer was not at fault.
            self._stays_on_worker = False
        if not self._defers() or self._stays_on_worker or misses_a_name:
            clock.sleep(seconds)
            return
        from airflow_mltrain.triggers import WaitTrigger

        left = poller.deadline and max(0.0, poller.deadline - clock.now()) + _AIRFLOWS_MARGIN
        self.defer(
            trigger=WaitTrigger(json.dumps(poller.to_json()), self.OWNS_THE_WORK),
            method_name="resume",
            timeout=timedelta(seconds=left) if left else None,
        )

    @fails_fast
    def resume(self, context: Context, event: str) -> Any:
        with self._timeouts_as_airflows():
            value = self._value_after(event, context)
        return self.wait_for(self.after_wait(value, context), context)

    def resume_execution(
        self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context
    ) -> Any:
        if next_method == "__fail__":
            if missing := _missing_module(next_kwargs):
                self._stay_on_worker(missing)
                return self.wait_again(context)
            timed_out = "timeout" in str((next_kwargs or {}).get("error")).lower()
            if timed_out or (is_last_try(context) and self.OWNS_THE_WORK):
                self.abandon(context)
        return super().resume_execution(next_method, next_kwargs, context)

    def on_kill(self) -> None:
        if self._polling and self.OWNS_THE_WORK:
            self._polling.abandon()
            if self._publisher:
                self._publisher.send(self._polling.wait.progress())

    def render_template(self, content: Any, context: Any, *args: Any, **kwargs: Any) -> Any:
        render = partial(super().render_template, content, context, *args, **kwargs)
        if not isinstance(content, str) or is_literal(content):
            return render()
        from airflow_mltrain.lifecycle.waiting import looked_up

        # Airflow renders again at every resume and retry, while the work may be running.
        return looked_up(render, was_found=_is_resuming(context))

    def _defers(self) -> bool:
        given = self.deferrable
        return _default_deferrable() if given is None else arguments.flag("deferrable", given)

    def _value_after(self, event: str, context: Context) -> Any:
        from airflow_mltrain.lifecycle.waiting import Poller
        from airflow_mltrain.triggers import HandedBack, outcome_of

        self.publish(json.loads(event).get("progress"), context)
        try:
            return outcome_of(event)
        except HandedBack as handed:
            self._stay_on_worker(str(handed))
            poller = Poller.from_json(handed.poller)
        return self.poll_until_done(poller, context)

    def _stay_on_worker(self, why: str) -> None:
        self._stays_on_worker = True
        log.warning(
            "The triggerer could not go on waiting, so this worker does. Unless the worker meets "
            "the same, give the triggerer its connections, files, packages and rights. It met: %s",
            why,
        )

    @contextlib.contextmanager
    def _timeouts_as_airflows(self) -> Iterator[None]:
        try:
            yield
        except TimedOut as error:
            raise self.timeout_error(str(error)) from None


def _default_deferrable() -> bool:
    return settings.airflow_flag("operators", "default_deferrable")


def _is_resuming(context: Context) -> bool:
    """Whether this try has been on a worker before, and so has rendered its templates."""
    from_server = getattr(context.get("ti"), "_ti_context_from_server", None)
    return bool(getattr(from_server, "next_method", None) or context.get("task_reschedule_count"))


def _missing_module(failure: dict[str, Any] | None) -> str | None:
    """A triggerer that lacks this package leaves only a traceback, and not the wait's state."""
    last = "".join((failure or {}).get("traceback") or ()).strip().rpartition("\n")[2]
    return last if last.startswith(("ModuleNotFoundError", "ImportError")) else None
