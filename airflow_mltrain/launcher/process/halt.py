"""Knows whether the job must stop: for a signal, a limit, or another rank's failure."""

from __future__ import annotations

import signal
import time
from typing import Callable, TypeVar

from ..failure import OUT_OF_TIME_STATUS, Failure, preempted
from ..protocol.plan import Plan
from ..threads import start_abandonable
from .birth import age_of

T = TypeVar("T")


def wait_until(condition: Callable[[], object], timeout: float = float("inf")) -> bool:
    """Poll quickly at first, so that a short wait stays short."""
    give_up, pause = time.monotonic() + timeout, 0.001
    while not condition():
        if time.monotonic() >= give_up:
            return False
        time.sleep(pause)
        pause = min(pause * 1.2, 0.05)
    return True


class Halt:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._deadline = min(filter(None, (plan.deadline, plan.ends_by)), default=float("inf"))
        self._cause: Failure | None = None
        self._clock_started: float | None = None
        if plan.start_folder:
            self._clock_started = time.monotonic() - age_of(plan.start_folder)
        self._earlier_seconds = 0.0
        self.is_signalled = False

    def catch_signals(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._on_signal)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])

    def _on_signal(self, number: int, _frame: object) -> None:
        self.is_signalled = True
        self.request(preempted(f"The job was stopped from outside, by {signal_name(number)}."))

    def start_clock(self, earlier_seconds: float) -> None:
        self._earlier_seconds = earlier_seconds
        if self._clock_started is None:
            self._clock_started = time.monotonic()

    @property
    def seconds(self) -> float:
        """How long this start has run."""
        return 0.0 if self._clock_started is None else time.monotonic() - self._clock_started

    @property
    def seconds_left(self) -> float:
        """Until the first of the job's limits."""
        left = self._plan.max_runtime - self._earlier_seconds - self.seconds
        return min(left, self._deadline - time.time())

    @property
    def is_pressed(self) -> bool:
        """Whether a service is about to end the launcher too."""
        cause = self.cause()
        # A command under `timeout` exits with the same status.
        is_a_limit = bool(cause and cause.status == OUT_OF_TIME_STATUS and cause.exit_code is None)
        return self.is_signalled or self.seconds_left <= 0 or is_a_limit

    def request(self, cause: Failure) -> None:
        """The first cause stands."""
        self._cause = self._cause or cause

    def cause(self) -> Failure | None:
        plan = self._plan
        if time.time() >= self._deadline:
            when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(self._deadline))
            self._run_out(plan.deadline_reason, f"at its deadline, {when}", plan.deadline_advice)
        elif self._earlier_seconds + self.seconds >= plan.max_runtime:
            self._run_out(plan.limit_reason, f"at its limit of {plan.max_runtime:g} s of running")
        return self._cause

    def _run_out(self, reason: str, when: str, advice: str | None = None) -> None:
        message = f"The job was stopped {when}."
        retryable = reason != "budget"
        self.request(Failure(reason, message, retryable, status=OUT_OF_TIME_STATUS, advice=advice))

    def check(self) -> None:
        cause = self.cause()
        if cause:
            raise cause

    def wait_until(self, condition: Callable[[], object], timeout: float = float("inf")) -> bool:
        """Like `wait_until`, but raise the cause as soon as there is one."""
        is_met = wait_until(lambda: self.cause() or condition(), timeout)
        self.check()
        return is_met

    def run(self, work: Callable[[], T]) -> T:
        """Do work that may block for ever, and abandon it if the job must stop."""
        results: list[T] = []
        errors: list[Exception] = []

        def attempt() -> None:
            try:
                results.append(work())
            except Exception as error:
                errors.append(error)

        self.check()
        abandon = start_abandonable(attempt)
        try:
            self.wait_until(lambda: results or errors)
        except Failure:
            abandon()
            raise
        if errors:
            raise errors[0]
        return results[0]


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
