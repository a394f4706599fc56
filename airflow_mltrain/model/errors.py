"""Everything that can go wrong, sorted by what a retry would do about it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import StrEnum

NEW_LEASE = "Clear the ProvisionPool task alone, and then the training with Downstream selected."
"""It works whether or not Airflow clears the pool's setup and teardown with a task."""


class Refused(Exception):
    """Something that no retry can fix, such as a missing permission."""

    def __init__(self, problem: str, fix: str | None = None) -> None:
        self.problem, self.fix = problem, fix

    def __str__(self) -> str:
        gap = "\n" if "\n" in str(self.problem) else " "
        return f"{self.problem}{gap}{self.fix}" if self.fix else str(self.problem)


class BadArgument(Refused, ValueError):
    """Reads as a sentence: `BadArgument("memory", "16 gigs", "is not a size.", "Write …")`."""

    def __init__(self, name: str, value: object, fault: str, fix: str | None = None) -> None:
        self.name, self.value, self.fault, _ = self.args = name, value, fault, fix
        shown = repr(value)
        super().__init__(f"{name}={shown if len(shown) <= 200 else shown[:200] + '…'} {fault}", fix)


@contextmanager
def needs(requirement: str | None, what: str = "This connection") -> Iterator[None]:
    """Say what to install when an SDK cannot be imported."""
    try:
        yield
    except ImportError as error:
        if not requirement or (error.name or "").startswith("airflow_mltrain."):
            raise
        problem = f"{what} needs a package that is not installed ({error})."
        raise Refused(problem, f"Run: pip install '{requirement}'") from None


class UnreadableJob(Refused):
    """A job under the task's key may be doing its work, and we cannot tell.

    A backend's `find` does not raise it, but gives that job with `JobIdentity.read`.
    """

    def __init__(self, job: str, state: str, problem: str) -> None:
        super().__init__(
            f"The job {job} ({state}) belongs to this task, and its labels cannot be read. "
            f"{problem} It is left alone, and no second job is started beside it.",
            "What to do: If a later release of airflow-mltrain made it, install that release on "
            "every worker and triggerer. Otherwise stop it with `mltrain jobs cancel`, and delete "
            "it from the service. Then clear the task.",
        )


class PoolInUse(Refused):
    """A pool can be changed only while it has no lease and no node."""


class Unavailable(Exception):
    """The service cannot answer now, and the call may or may not have taken effect."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Give the seconds that an HTTP reply asks us to wait, for `Unavailable`."""
    seconds = headers.get("Retry-After", "")
    return float(seconds) if seconds.isdecimal() else None


class SignInExpired(Unavailable):
    """The service no longer takes our token, so the connection must be read again."""


class AskAgain(Unavailable):
    """The service has answered, and the backend has learnt from that to ask in another way."""


class TimedOut(Exception):
    """The time that Airflow gave the task has passed."""


class AlreadyExists(Exception):
    """A job of this name is there, from another worker or from a call whose reply was lost."""


class Reason(StrEnum):
    """Why a training failed."""

    EXIT_CODE = "exit_code"
    OUT_OF_MEMORY = "out_of_memory"
    PREEMPTED = "preempted"
    NO_CAPACITY = "no_capacity"
    QUOTA = "quota"
    UNREACHABLE = "unreachable"
    IMAGE_PULL = "image_pull"
    SETUP_FAILED = "setup_failed"
    STORAGE = "storage"
    STALLED = "stalled"
    DEADLINE = "deadline"
    BUDGET = "budget"
    CANCELLED = "cancelled"
    LOST = "lost"
    STOPPED = "stopped"
    """By `early_stop`. It ends a job as the others do, and fails no task."""


class TrainingFailed(Exception):
    """A training, or the compute for it, failed.

    The message gives the reason, the service's own words, the end of the log and what to do.

    :ivar reason: One word, such as `"out_of_memory"`.
    :vartype reason: str
    :ivar retryable: Whether Airflow may retry the task.
    :vartype retryable: bool
    :ivar fix: What to do. The message ends with it.
    :vartype fix: str | None
    :ivar cost: What the task's jobs have cost since it was last cleared, if that is known.
    :vartype cost: float | None
    :ivar labels: The training's `labels`.
    :vartype labels: dict[str, str]
    :ivar log_tail: The last lines of the job's log, with secrets starred. It may be empty.
    :vartype log_tail: str
    """

    def __init__(
        self,
        reason: str,
        message: str,
        retryable: bool = True,
        fix: str | None = None,
        *,
        cost: float | None = None,
        labels: Mapping[str, str] | None = None,
        log_tail: str = "",
    ) -> None:
        super().__init__(reason, message, retryable)
        self.reason, self.message, self.retryable = Reason(reason), message, retryable
        self.fix, self.cost, self.labels, self.log_tail = fix, cost, dict(labels or {}), log_tail

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}" + (f"\nWhat to do: {self.fix}" if self.fix else "")


def causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
