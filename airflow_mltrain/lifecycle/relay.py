"""Copies a training's output into the task's log, as clean lines and in bounded amounts."""

import logging
from collections.abc import Callable, Iterator, Mapping

from msgspec import Struct

from airflow_mltrain.launcher.protocol.report import HIDDEN_PREFIXES, WARNING_PREFIX
from airflow_mltrain.model.terminal import only_colours
from airflow_mltrain.model.units import show_size

log = logging.getLogger("airflow_mltrain.training")

Hide = Callable[[bytes], bytes]
"""Stars secrets. Airflow does so in its log, but not in the lines that a relay stores."""

LONGEST_LINE = 16 * 1024
_TAIL_LINES = 20
_TAIL_WIDTH = 400
# Airflow adds a time, a level and a logger's name, so a short line costs more than its text.
_LINE_OVERHEAD = 100
_CUT = " … (the line is cut here)"


class Relay(Struct):
    limit: int
    used: int = 0
    unfinished: dict[str, str] = {}
    """By stream, the bytes of a line that has not ended, as Latin-1 so that JSON can hold them."""
    tail: list[str] = []

    @property
    def is_full(self) -> bool:
        return self.used >= self.limit

    def feed(self, streams: Mapping[str, bytes], hide: Hide = bytes) -> list[str]:
        """Log each whole line, and give back those that carry progress instead."""
        progress = []
        for stream, line in self.lines(streams, hide):
            if line.startswith(HIDDEN_PREFIXES):
                progress.append(line)
            else:
                level = logging.WARNING if line.startswith(WARNING_PREFIX) else logging.INFO
                self._show(f"[{stream}] {line}" if stream else line, level)
        return progress

    def flush(self) -> list[str]:
        return self.feed({stream: b"\n" for stream, rest in self.unfinished.items() if rest})

    def lines(self, streams: Mapping[str, bytes], hide: Hide = bytes) -> Iterator[tuple[str, str]]:
        """Give each line that is now whole, with its stream."""
        for stream, content in streams.items():
            begun = self.unfinished.get(stream, "").encode("latin-1")
            *lines, rest = hide(begun + content).split(b"\n")
            redrawn = b"\r" if rest.endswith(b"\r") else b""
            self.unfinished[stream] = (_last_drawn(rest) + redrawn).decode("latin-1")
            for line in map(_last_drawn, lines):
                text = only_colours(line[:LONGEST_LINE].decode(errors="replace"))
                yield stream, text + _CUT if len(line) > LONGEST_LINE else text

    def _show(self, line: str, level: int) -> None:
        self.tail.append(line[:_TAIL_WIDTH])
        del self.tail[:-_TAIL_LINES]
        if self.is_full:
            return
        log.log(level, "%s", line)
        self.used += len(line) + _LINE_OVERHEAD
        if self.is_full:
            log.warning(
                "The training's log is past [mltrain] max_log_size, %s, so the rest is left out "
                "here. The task's storage has all of it.",
                show_size(self.limit),
            )


def _last_drawn(line: bytes) -> bytes:
    """Keep what a terminal would show of a progress bar, and one byte more than we will log."""
    return line.rstrip(b"\r").rpartition(b"\r")[2][: LONGEST_LINE + 1]
