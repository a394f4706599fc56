"""How a command ends."""

from enum import IntEnum

from airflow_mltrain.model.errors import BadArgument, Refused, TrainingFailed, Unavailable


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    BAD_ARGUMENT = 2
    NOT_FOUND = 3
    IN_USE = 4
    TRY_AGAIN = 5
    INTERRUPTED = 130
    BROKEN_PIPE = 141


MEANINGS = {
    Exit.OK: "done",
    Exit.FAILED: "the service refused, a check failed, or the job that was followed failed",
    Exit.BAD_ARGUMENT: "a bad argument, connection or DAG file",
    Exit.NOT_FOUND: "no such pool, job, DAG or task",
    Exit.IN_USE: "left alone: it is in use, someone else's, or you did not confirm",
    Exit.TRY_AGAIN: "the service did not answer, or had not finished by --timeout",
}


class Stop(Exception):
    """Ends the command with this code and message."""

    def __init__(self, code: Exit, message: str) -> None:
        super().__init__(message)
        self.code = code

    @classmethod
    def because_of(cls, error: Exception) -> "Stop":
        from airflow_mltrain.lifecycle.service import StillPending

        match error:
            case Stop():
                return error
            case BadArgument():
                return cls(Exit.BAD_ARGUMENT, str(error))
            case Unavailable():
                return cls(Exit.TRY_AGAIN, f"The service does not answer: {error}")
            case StillPending():
                return cls(Exit.TRY_AGAIN, f"{error} Run the command again to go on.")
            case Refused() | TrainingFailed():
                return cls(Exit.FAILED, str(error))
        return cls(Exit.FAILED, f"{type(error).__name__}: {error} (--verbose shows where)")
