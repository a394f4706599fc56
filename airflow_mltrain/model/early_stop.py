"""The argument `early_stop`."""

from dataclasses import dataclass

from .errors import BadArgument


@dataclass(frozen=True)
class EarlyStop:
    metric: str


def parse(name: str, value: object) -> EarlyStop:
    if not isinstance(value, str):
        raise BadArgument(name, value, "is not a metric's name.")
    return EarlyStop(value)
