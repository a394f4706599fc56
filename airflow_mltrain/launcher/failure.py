"""Why a start of a job did not succeed."""

from __future__ import annotations

import errno
from dataclasses import dataclass
from typing import Callable

PREEMPTED_STATUS = 143
"""The launcher exits with this only if it is worth starting it again as it is."""
OUT_OF_TIME_STATUS = 124


@dataclass(eq=False)
class Failure(Exception):
    """`reason` is a word of `TrainingFailed.reason`, and `status` the launcher's own exit code."""

    reason: str
    message: str
    retryable: bool = True
    exit_code: int | None = None
    status: int = 1
    rank: int | None = None
    log_tail: str | None = None
    advice: str | None = None

    def __str__(self) -> str:
        return self.message

    def describe(self, own_rank: int) -> str:
        is_own = self.rank is None or self.rank == own_rank
        return self.message if is_own else f"Rank {self.rank}: {self.message}"


def preempted(message: str, rank: int | None = None) -> Failure:
    return Failure("preempted", message, status=PREEMPTED_STATUS, rank=rank)


def as_failure(error: Exception) -> Failure:
    """Give a reason to an error that nobody expected, so that even that gets reported."""
    if isinstance(error, Failure):
        return error
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        return Failure("storage", f"Disk full: {error}")
    if isinstance(error, OSError):
        return Failure("storage", f"The launcher could not use a file: {error}")
    import traceback

    trace = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    return Failure("setup_failed", f"The launcher itself failed. Please report this.\n{trace}")


def failure_of(step: Callable[[], object]) -> Failure | None:
    try:
        step()
    except Exception as error:
        return as_failure(error)
    return None
