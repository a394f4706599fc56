"""A program that tries `metric_patterns` on lines. It imports nothing of the launcher.

A pattern that backtracks keeps the interpreter's lock, until a signal reaches the main thread.
So it runs apart. Its input is the patterns and then batches of lines, and it answers each batch.
"""

from __future__ import annotations

import json
import os
import re
import signal
import sys
from contextlib import suppress

SECONDS_FOR_A_BATCH = 0.5
_MOST_TIMEOUTS = 3
_NICENESS = 10
_CONTROL = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0e-\x1f]")
# With what `(\S+)` takes along, as in `'0.52',` or `97%`.
_NUMBER = re.compile(
    r"""[\s'"(\[]*([-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?))[^\w]*""",
    re.IGNORECASE | re.ASCII,
)


class _TooSlow(Exception):
    pass


class Matcher:
    def __init__(self, patterns: dict[str, str]) -> None:
        self.problems: dict[str, str] = {}
        self._patterns: dict[str, re.Pattern[str]] = {}
        self._timeouts = dict.fromkeys(patterns, 0)
        for name, pattern in patterns.items():
            try:
                self._patterns[name] = re.compile(pattern)
            except re.error as error:
                self.problems[name] = f"does not compile in the node's Python: {error}."

    def rows(self, lines: list[str]) -> dict[int, dict[str, float]]:
        lines = [_CONTROL.sub("", line) for line in lines]
        rows: dict[int, dict[str, float]] = {}
        for name in list(self._patterns):
            try:
                signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS_FOR_A_BATCH)
                for index, found in enumerate(map(self._patterns[name].search, lines)):
                    if found and found[1] and (value := self._number(name, found[1])) is not None:
                        rows.setdefault(index, {})[name] = value
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            except _TooSlow:
                self._note_timeout(name)
        return rows

    def _number(self, name: str, text: str) -> float | None:
        if len(text) < 100 and (number := _NUMBER.fullmatch(text)):
            return int(number[1]) if number[1].isdigit() else float(number[1])
        self.problems.setdefault(name, f"took {text[:40]!r} from a line, which is not a number.")
        return None

    def _note_timeout(self, name: str) -> None:
        self._timeouts[name] += 1
        self.problems[name] = (
            "backtracks, so some of its values are missing. Remove a repeat inside a repeat, like "
            "`(a+)+`, or a `.*` at its start."
        )
        if self._timeouts[name] >= _MOST_TIMEOUTS:
            del self._patterns[name]


def _interrupt(*_: object) -> None:
    raise _TooSlow


def main() -> None:
    with suppress(OSError):
        os.nice(_NICENESS)
    # It ends with its input, so that what a stopped command prints last still counts.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGVTALRM, _interrupt)
    matcher = Matcher(json.loads(sys.stdin.readline()))
    for batch in sys.stdin:
        rows = matcher.rows(json.loads(batch))
        print(json.dumps([sorted(rows.items()), matcher.problems]), flush=True)


if __name__ == "__main__":
    main()
