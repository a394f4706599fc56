"""The time, in one place, so that tests can move it. Call these through the module."""

import time
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime


def now() -> float:
    return time.time()


def sleep(seconds: float) -> None:
    time.sleep(seconds)


def show(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M:%S} UTC"


def to_iso(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%dT%H:%M:%SZ}"


def to_order(moment: datetime) -> str:
    """Text that sorts as the moments do. It is stored, to tell which of two runs is the later."""
    return f"{moment.astimezone(UTC):%Y%m%dT%H%M%S%f}"


def from_iso(text: str) -> float:
    """A time with no zone is in UTC, whatever this machine's zone is."""
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


class Skew:
    """How many `seconds` a service's clock is ahead of ours, going by its latest reply."""

    def __init__(self) -> None:
        self.seconds = 0.0

    def note(self, date_header: str | None) -> None:
        try:
            gap = parsedate_to_datetime(date_header or "").timestamp() - now()
        except ValueError:
            return
        # The header has whole seconds, and takes a moment to arrive.
        self.seconds = 0.0 if -2 < gap < 1 else gap
